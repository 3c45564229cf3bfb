"""The state: one SQLite file a project, on this machine or in a bucket."""
