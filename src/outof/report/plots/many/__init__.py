"""Plots of many outcomes: their samples, their effects and their dispersions."""
