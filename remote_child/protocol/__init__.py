"""The remote-child/v1 protocol, with no I/O."""

LABEL = b"remote-child/v1"
VERSIONS = (1,)
