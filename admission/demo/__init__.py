"""`remote-child demo`: the real commands, service, relay and workers, around a simulated GitHub."""
