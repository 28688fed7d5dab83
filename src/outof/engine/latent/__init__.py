"""The random effects as one latent vector, and its normal approximation."""
