"""`remote-child-worker`: admit, then run and supervise a program that knows nothing of the protocol."""
