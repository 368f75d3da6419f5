"""The page: a loopback server that shows one parent's children to a browser, and passes on a few orders."""
