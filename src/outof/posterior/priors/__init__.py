"""From the user's priors to densities in the coordinates that are integrated over."""
