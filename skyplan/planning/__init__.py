"""Spec, state and observation in; plan out. Nothing here does I/O."""
