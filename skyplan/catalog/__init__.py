"""Prices and offers."""
