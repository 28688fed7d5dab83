"""From a design and a likelihood to estimates. `fit.py` is the place to start reading."""
