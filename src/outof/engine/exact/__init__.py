"""The maximum of the exact likelihood. `choice.py` is the place to start reading."""
