"""Running a service for others: what an operator is shown, and backups."""
