"""Design + Likelihood -> Estimates."""
