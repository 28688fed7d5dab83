"""Penalised smooths: their splines, their form as a mixed model, and how a formula asks for them."""
