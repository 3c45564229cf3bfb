"""Commands for a project whose `backend` is a team server."""
