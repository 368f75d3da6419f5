"""What the parent side, the worker and the relay share."""

__version__ = "0.2.0"
