"""Inference from a maximum-likelihood fit: standard errors, tests, intervals and model comparison."""
