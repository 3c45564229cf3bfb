"""Models of the spec, the state, the plan and the status. Nothing here does I/O."""
