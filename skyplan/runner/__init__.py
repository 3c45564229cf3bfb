"""Carries out one request of a team server, in a process of its own."""
