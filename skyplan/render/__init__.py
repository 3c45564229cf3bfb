"""Plans, status and progress for people and programs."""
