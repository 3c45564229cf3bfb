"""Runs a workspace's `local` nodes behind a wall of their own, which has none of the runners' credentials."""
