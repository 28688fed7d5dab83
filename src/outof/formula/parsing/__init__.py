"""A formula's text to its terms. Nothing here sees the data."""
