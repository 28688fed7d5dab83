"""Whether a model fits: residuals, and checks of its distribution, its mean and its influential rows."""
