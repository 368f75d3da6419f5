"""The parent side: invite jobs, admit them and control them as children."""
