"""Translate pyINLA's call into a formula with priors. What is left out takes pyINLA's default."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from outof.data.frames import column_names
from outof.errors import OutofError, check_choice, listed
from outof.families import FAMILIES
from outof.posterior.bayesian_model import Conventions
from outof.priors import PC, Fixed, Flat, LogGamma, Normal, Prior

_MODELS = {"iid": "(1 | {})", "ar1": "ar1({})", "rw1": "rw1({})", "rw2": "rw2({})"}
_NORMALS = ("normal", "gaussian")


class _Hyper(NamedTuple):
    """What pyINLA allows for one kind of hyperparameter."""

    priors: tuple[str, ...]  # the first is the default
    default_parameters: tuple[float, float]
    from_internal: Callable[[Any], Any]  # its value, from INLA's internal scale


_HYPERS = {
    "prec": _Hyper(("loggamma", "pc.prec"), (1, 5e-5), lambda log_precision: np.exp(-log_precision / 2)),
    "correlation": _Hyper(_NORMALS, (0, 0.15), lambda internal: np.tanh(internal / 2)),
}
# Everything is computed on first use, so these switch nothing.
_COMPUTE = ("dic", "waic", "cpo", "mlik", "config", "return.marginals", "return.marginals.predictor")


@dataclass(frozen=True)
class Translation:
    formula: str
    link: str | None
    priors: dict[str, Prior]
    conventions: Conventions


def translate(model: object, family: str, data: object, control: object) -> Translation:
    check_choice("family", family, [name for name in FAMILIES if FAMILIES[name].bounded])
    spec = _entries("model", model, ("response", "fixed", "random"), "response")
    settings = _entries("control", control, ("fixed", "family", "compute", "predictor"))
    _entries('control["compute"]', settings.get("compute"), _COMPUTE)
    _entries('control["predictor"]', settings.get("predictor"), ("compute", "link"))
    likelihood = _entries('control["family"]', settings.get("family"), ("hyper", "link"))
    columns = column_names(data)
    terms = [
        _quoted(term) if term in columns else str(term)
        for term in _items('model["fixed"]', spec.get("fixed"))
    ]
    priors = _family_priors(likelihood.get("hyper"), family)
    priors |= _fixed_priors(settings.get("fixed"), terms)
    centred, scaled = dict[str, bool](), dict[str, bool]()
    for term in _items('model["random"]', spec.get("random")):
        entries = _entries('model["random"]', term, ("id", "model", "constr", "scale.model", "hyper"), "id")
        name, kind = entries["id"], entries.get("model", "iid")
        check_choice("model", kind, _MODELS)
        terms.append(_MODELS[kind].format(_quoted(name)))
        if name in centred:
            raise OutofError(
                f'model["random"] has the id {name!r} twice. Copy the column for the second term.'
            )
        if entries.get("scale.model") and not kind.startswith("rw"):
            raise OutofError(f"scale.model is for rw1 and rw2, and {name!r} is {kind}. Remove it.")
        centred[name] = bool(entries.get("constr", kind.startswith("rw")))
        scaled[name] = bool(entries.get("scale.model"))
        priors |= _term_priors(entries.get("hyper"), name, kind)
    formula = f"{_quoted(spec['response'])} ~ {' + '.join(terms) or '1'}".replace("+ -1", "- 1")
    return Translation(formula, likelihood.get("link"), priors, Conventions(centred, scaled))


def _entries(
    place: str, given: object, allowed: Collection[str], required: str | None = None
) -> dict[str, Any]:
    """A dict's entries, with underscores in its keys as dots."""
    if not isinstance(given, Mapping | None):
        raise OutofError(f"{place} holds {given!r}. Give a dict with keys among: {listed(allowed)}.")
    for key in given or ():
        if str(key).replace("_", ".") not in allowed:
            raise OutofError(
                f"{place} has the key {key!r}, which is not supported. Choose from: {listed(allowed)}."
            )
    entries = {str(key).replace("_", "."): value for key, value in (given or {}).items()}
    if required and not isinstance(entries.get(required), str):
        raise OutofError(f"{place} needs {required!r}, the name of a column.")
    return entries


def _items(place: str, given: object) -> list[Any]:
    if not isinstance(given, list | tuple | None):
        raise OutofError(f"{place} is {given!r}. Give a list.")
    return list(given or ())


def _quoted(name: str) -> str:
    if "`" in name:
        raise OutofError(f"The column {name!r} has a backtick in its name. Rename it.")
    return name if name.isidentifier() and not name.startswith("_") else f"`{name}`"


def _number(place: str, value: object) -> float:
    if isinstance(value, bool) or not (isinstance(value, Real) and np.isfinite(float(value))):
        raise OutofError(f"{place} is {value!r}. Give one finite number.")
    return float(value)


def _fixed_priors(given: object, terms: list[str]) -> dict[str, Prior]:
    place, priors = 'control["fixed"]', dict[str, Prior]()
    entries = _entries(place, given, ("mean", "prec", "mean.intercept", "prec.intercept"))
    present = {"intercept": not {"0", "-1"} & set(terms), "fixed": bool(set(terms) - {"0", "-1", "1"})}
    for key, suffix, default in (("intercept", ".intercept", 0.0), ("fixed", "", 0.001)):
        mean = _number(f'{place}["mean{suffix}"]', entries.get(f"mean{suffix}", 0.0))
        precision = _number(f'{place}["prec{suffix}"]', entries.get(f"prec{suffix}", default))
        if present[key]:
            priors[key] = Normal(mean, precision=precision) if precision else Flat()
    return priors


def _hypers(place: str, given: object, names: dict[str, str]) -> dict[str, object]:
    """A dict by name, or a list whose items have an "id" or stand in order. `names` maps each spelling."""
    if isinstance(given, Mapping):
        return {names[key]: value for key, value in _entries(place, given, names).items()}
    found: dict[str, object] = {}
    for position, item in enumerate(_items(place, given), 1):
        key = item.get("id", f"theta{position}") if isinstance(item, Mapping) else f"theta{position}"
        found |= _hypers(place, {key: item}, names)
    return found


def _family_priors(given: object, family: str) -> dict[str, Prior]:
    place, dispersion = 'control["family"]["hyper"]', FAMILIES[family].dispersions.get("log")
    if not dispersion:
        if given:
            raise OutofError(f"family={family!r} has no hyperparameter. Remove {place}.")
        return {}
    name, prior = dispersion.parameter, dispersion.prior
    assert isinstance(prior, Normal)
    sign = 1 if dispersion.scale.rising else -1
    hyper = _Hyper(_NORMALS, (prior.mean, prior.sd**-2), lambda value: dispersion.scale.inverse(sign * value))
    spellings = dict.fromkeys([name, "theta", "theta1"], name)
    if name == "rho":
        spellings["overdispersion"] = name
    return {name: _prior(place, _hypers(place, given, spellings).get(name), hyper)}


def _term_priors(given: object, name: str, kind: str) -> dict[str, Prior]:
    place, spellings = f"hyper of {name!r}", dict.fromkeys(["prec", "theta", "theta1"], "prec")
    if kind == "ar1":
        spellings |= dict.fromkeys(["rho", "theta2"], "correlation")
    hypers, keys = _hypers(place, given, spellings), {"prec": f"sd:{name}", "correlation": f"cor:{name}"}
    return {
        keys[parameter]: _prior(place, hypers.get(parameter), _HYPERS[parameter])
        for parameter in dict.fromkeys(spellings.values())
    }


def _prior(place: str, given: object, hyper: _Hyper) -> Prior:
    """`initial` matters only with `fixed`, since the result does not depend on where the search starts."""
    entries = _entries(place, given, ("id", "prior", "param", "initial", "fixed"))
    names, default, natural = hyper
    if entries.get("fixed"):
        return Fixed(float(natural(_number(f'"initial" in the fixed {place}', entries.get("initial")))))
    name = entries.get("prior", names[0])
    if name not in names:
        raise OutofError(
            f"{place} has the prior {name!r}, which is not supported. Choose from: {listed(names)}."
        )
    parameters = entries.get("param", (1, 0.01) if name == "pc.prec" else default)
    if np.shape(parameters) != (2,):
        raise OutofError(f'"param" in {place} is {parameters!r}. Give two numbers.')
    first, second = (_number(f'"param" in {place}', value) for value in parameters)
    if name in _NORMALS:
        return Normal(first, precision=second)
    return PC(first, second) if name == "pc.prec" else LogGamma(first, second)
