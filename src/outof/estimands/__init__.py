"""What is wanted of a model, said once for a fit and a posterior: predictions, means and contrasts."""
