"""Carries a plan out: order, journal, failover and events."""
