"""Counts from stated parameters, and the power of a study."""
