"""The team server: it keeps projects, and runs the same commands for them. It needs the extra `server`."""
