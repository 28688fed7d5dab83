"""Ways to integrate the latent vector out of the likelihood."""
