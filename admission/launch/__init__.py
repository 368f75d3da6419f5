"""Starting jobs for queued tasks. However one starts, it comes in through the same admission."""
