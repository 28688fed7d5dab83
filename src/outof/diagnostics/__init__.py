"""Whether a model fits: residuals, checks, simulation."""
