"""Bayesian fits: priors, integration over hyperparameters, marginals, and the pyINLA translation."""
