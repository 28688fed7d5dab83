"""Functions of the estimates: tests, intervals, predictions, marginal means, comparison."""
