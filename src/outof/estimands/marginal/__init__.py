"""Marginal means, slopes and their contrasts, on a reference grid."""
