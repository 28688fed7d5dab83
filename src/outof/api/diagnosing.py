"""Checking a fit."""

from outof.inference.fitted import Fitted


class DiagnosticMethods:
    """The methods of `Fit` that show whether the model fits."""

    model: Fitted
