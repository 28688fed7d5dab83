"""Marginal means."""

from outof.inference.fitted import Fitted


class MarginalMethods:
    """The methods of `Fit` that give marginal means."""

    model: Fitted
