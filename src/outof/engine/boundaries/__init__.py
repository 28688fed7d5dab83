"""Estimates at a limit: separation, no overdispersion, a variance of zero."""
