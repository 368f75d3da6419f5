"""The service as a process: its two listeners, and its start and stop."""
