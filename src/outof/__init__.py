"""Regression for y out of n: binomial, beta-binomial and Conway-Maxwell-binomial mixed models."""

from importlib import import_module
from typing import Any

from outof.errors import OutofError as OutofError
from outof.errors import OutofWarning as OutofWarning

__version__ = "0.1.0"

# Names load on first use, so that `outof --help` imports no numerical library.
_HOMES = {
    "Fit": "outof.api.result",
    "Means": "outof.api.means",
    "Posterior": "outof.api.posterior",
    "abundance": "outof.api.many",
    "bayes": "outof.api.bayes",
    "compare": "outof.api.comparing",
    "compare_families": "outof.api.comparing",
    "dispersion_index": "outof.api.screening",
    "fit": "outof.api.fitting",
    "fit_many": "outof.api.many",
    "inla": "outof.api.bayes",
    "lrt": "outof.api.comparing",
    "power": "outof.api.planning",
    "read_table": "outof.tables",
    "sensitivity": "outof.api.screening",
    "simulate": "outof.api.planning",
}
_MODULES = ("datasets", "distributions", "priors")
__all__ = ["OutofError", "OutofWarning", *_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"outof.{name}")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'outof' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
