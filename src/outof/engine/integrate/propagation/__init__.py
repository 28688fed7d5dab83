"""Expectation propagation: a closer normal approximation of the latent field than Laplace's."""
