"""Forwards sealed frames between a job and its parent, and can read none of them."""
