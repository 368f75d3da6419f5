"""The job side: become a child, and start nothing before ADMITTED."""
