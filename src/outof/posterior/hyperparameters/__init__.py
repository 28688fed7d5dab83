"""Integration over the hyperparameters."""
