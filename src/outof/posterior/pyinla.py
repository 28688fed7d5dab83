"""Translate pyINLA's call into a formula with priors. What is left out takes pyINLA's default."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from outof.data.frames import as_frame, column_names
from outof.errors import OutofError, check_choice, listed
from outof.families import FAMILIES
from outof.formula.build import by_row
from outof.options import Options
from outof.posterior.bayesian_model import Conventions
from outof.priors import PC, Fixed, Flat, LogGamma, Normal, Prior

_MODELS = {"iid": "(1 | {})", "ar1": "ar1({})", "rw1": "rw1({})", "rw2": "rw2({})"}
_NORMALS = ("normal", "gaussian")


class _Hyper(NamedTuple):
    """What pyINLA allows for one kind of hyperparameter."""

    key: str  # in `priors=`
    spellings: tuple[str, ...]  # of its id
    priors: tuple[str, ...]  # the first is the default
    default_parameters: tuple[float, float]
    initial: float  # on INLA's internal scale
    from_internal: Callable[[Any], Any]


_PRECISION = _Hyper("sd:{}", ("prec",), ("loggamma", "pc.prec"), (1, 5e-5), 4, lambda log: np.exp(-log / 2))
_CORRELATION = _Hyper("cor:{}", ("rho",), _NORMALS, (0, 0.15), 2, lambda internal: np.tanh(internal / 2))
_RHO = _Hyper("rho", ("rho", "overdispersion"), _NORMALS, (0, 0.4), 0, expit)
_NU = _Hyper("nu", ("nu",), _NORMALS, (0, 0.25), 0, np.exp)
_ZEROS = _Hyper("zi", ("prob",), _NORMALS, (-1, 0.2), -1, expit)
# By pyINLA's name: our family, and its hyperparameters in INLA's order.
_FAMILIES = {
    "binomial": ("binomial", ()),
    "betabinomial": ("betabinomial", (_RHO,)),
    "zeroinflatedbinomial1": ("binomial", (_ZEROS,)),
    "zeroinflatedbetabinomial1": ("betabinomial", (_RHO, _ZEROS)),
    **dict.fromkeys(("cmb", *FAMILIES["cmb"].aliases), ("cmb", (_NU,))),
}
_OFFSET = "(offset)"  # the column that holds one given as an array
# Everything is computed on first use, so these switch nothing.
_COMPUTE = ("dic", "waic", "cpo", "mlik", "config", "return.marginals", "return.marginals.predictor")


@dataclass(frozen=True)
class Translation:
    options: Options
    data: object
    priors: dict[str, Prior]
    conventions: Conventions


def translate(
    model: object, family: str, data: object, trials: object, offset: object, control: object
) -> Translation:
    """The call as options, priors and conventions. The data gain a column if the offset is an array."""
    if re.fullmatch(r"zeroinflated(beta)?binomial[02]", str(family)):
        raise OutofError(
            f"family={family!r} is not supported. Use {family[:-1] + '1'!r}, in which a zero may be "
            "an extra one or an ordinary one."
        )
    check_choice("family", family, _FAMILIES)
    our_family, hypers = _FAMILIES[family]
    spec = _entries("model", model, ("response", "fixed", "random", "offset"), "response")
    settings = _entries("control", control, ("fixed", "family", "compute", "predictor"))
    _entries('control["compute"]', settings.get("compute"), _COMPUTE)
    _entries('control["predictor"]', settings.get("predictor"), ("compute", "link"))
    likelihood = _entries('control["family"]', settings.get("family"), ("hyper", "link", "control.link"))
    columns = column_names(data)
    terms = [
        _quoted(term) if term in columns else str(term)
        for term in _items('model["fixed"]', spec.get("fixed"))
    ]
    priors = _hyper_priors('control["family"]["hyper"]', likelihood.get("hyper"), hypers)
    priors |= _fixed_priors(settings.get("fixed"), terms)
    for number, given in enumerate(each for each in (spec.get("offset"), offset) if each is not None):
        if not isinstance(given, str):
            frame, name = as_frame(data), _OFFSET + "'" * number
            data, given = frame.assign(**{name: by_row("offset", given, frame).array}), name
        terms.append(f"offset({_quoted(given)})")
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
        own = (_PRECISION, _CORRELATION) if kind == "ar1" else (_PRECISION,)
        keyed = tuple(hyper._replace(key=hyper.key.format(name)) for hyper in own)
        priors |= _hyper_priors(f"hyper of {name!r}", entries.get("hyper"), keyed)
    formula = f"{_quoted(spec['response'])} ~ {' + '.join(terms) or '1'}".replace("+ -1", "- 1")
    options = Options(
        formula, our_family, trials, _link(likelihood), ziformula="~ 1" if _ZEROS in hypers else "~ 0"
    )
    return Translation(options, data, priors, Conventions(centred, scaled))


def _link(likelihood: Mapping[str, Any]) -> str | None:
    place = 'control["family"]["control.link"]'
    links = {likelihood.get("link"), _entries(place, likelihood.get("control.link"), ("model",)).get("model")}
    if len(named := links - {None, "default"}) > 1:
        raise OutofError(f'control["family"] names two links, {listed(sorted(map(str, named)))}. Keep one.')
    return next(iter(named), None)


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
    """The slopes' "mean" and "prec" are each a number, or a dict by name whose "default" is for the rest."""
    place = 'control["fixed"]'
    entries = _entries(place, given, ("mean", "prec", "mean.intercept", "prec.intercept"))

    def by_name(key: str, default: float) -> dict[str, float]:
        stated = entries.get(key, default)
        named = stated if isinstance(stated, Mapping) else {"default": stated}
        return {"default": default} | {
            name: _number(f'{place}["{key}"]', value) for name, value in named.items()
        }

    def prior(means: Mapping[str, float], precisions: Mapping[str, float], name: str = "default") -> Prior:
        mean, precision = (values.get(name, values["default"]) for values in (means, precisions))
        return Normal(mean, precision=precision) if precision else Flat()

    slopes, priors = (by_name("mean", 0.0), by_name("prec", 0.001)), {}
    if not {"0", "-1"} & set(terms):
        priors["intercept"] = prior(by_name("mean.intercept", 0.0), by_name("prec.intercept", 0.0))
    if set(terms) - {"0", "-1", "1"}:
        priors["fixed"] = prior(*slopes)
    names = (name for name in slopes[0] | slopes[1] if name != "default")
    return priors | {f"coef:{_coefficient(str(name), terms)}": prior(*slopes, name) for name in names}


def _coefficient(name: str, terms: list[str]) -> str:
    """pyINLA calls a level's coefficient group_B, and we call it group[B]."""
    if _quoted(name) in terms:
        return _quoted(name)
    factors = [term for term in terms if name.startswith(f"{term}_")]
    return f"{(factor := max(factors, key=len))}[{name[len(factor) + 1 :]}]" if factors else name


def _hypers(place: str, given: object, names: dict[str, str]) -> dict[str, object]:
    """A dict by name, or a list whose items have an "id" or stand in order. `names` maps each spelling."""
    if isinstance(given, Mapping):
        return {names[key]: value for key, value in _entries(place, given, names).items()}
    found: dict[str, object] = {}
    for position, item in enumerate(_items(place, given), 1):
        key = item.get("id", f"theta{position}") if isinstance(item, Mapping) else f"theta{position}"
        found |= _hypers(place, {key: item}, names)
    return found


def _hyper_priors(place: str, given: object, hypers: tuple[_Hyper, ...]) -> dict[str, Prior]:
    if given and not hypers:
        raise OutofError(f"This family has no hyperparameter. Remove {place}.")
    names = {"theta": hypers[0].key} if hypers else {}
    for position, hyper in enumerate(hypers, 1):
        names |= dict.fromkeys([*hyper.spellings, f"theta{position}"], hyper.key)
    stated = _hypers(place, given, names)
    return {hyper.key: _prior(place, stated.get(hyper.key), hyper) for hyper in hypers}


def _prior(place: str, given: object, hyper: _Hyper) -> Prior:
    """`initial` matters only with `fixed`, since the result does not depend on where the search starts."""
    entries = _entries(place, given, ("id", "prior", "param", "initial", "fixed"))
    names = hyper.priors
    if entries.get("fixed"):
        initial = _number(f'"initial" in the fixed {place}', entries.get("initial", hyper.initial))
        return Fixed(float(hyper.from_internal(initial)))
    name = entries.get("prior", names[0])
    if name not in names:
        raise OutofError(
            f"{place} has the prior {name!r}, which is not supported. Choose from: {listed(names)}."
        )
    parameters = entries.get("param", (1, 0.01) if name == "pc.prec" else hyper.default_parameters)
    if np.shape(parameters) != (2,):
        raise OutofError(f'"param" in {place} is {parameters!r}. Give two numbers.')
    first, second = (_number(f'"param" in {place}', value) for value in parameters)
    if name in _NORMALS:
        return Normal(first, precision=second)
    return PC(first, second) if name == "pc.prec" else LogGamma(first, second)
