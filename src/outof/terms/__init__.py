"""Random terms."""
