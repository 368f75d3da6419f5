"""A parent's calls, written once for a root on a laptop and for a child that delegates."""
