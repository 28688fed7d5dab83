"""Intervals that need more than a standard error."""
