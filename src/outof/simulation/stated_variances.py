"""From stated standard deviations and correlations of random effects to the engine's θ."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from outof.arrays import FloatArray
from outof.errors import OutofError, listed, suggestion
from outof.inference.fitted import Fitted
from outof.inference.random_effects import PlacedTerm, placed_terms


def numbers(argument: str, given: Any, count: int) -> FloatArray:
    try:
        values = np.array(given, float).ravel()
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if len(values) != count or not np.isfinite(values).all():
        raise OutofError(
            f"{argument} is {given!r}. Give {'one number' if count == 1 else f'{count} numbers'}."
        )
    return values


def stated_theta(known: Fitted, sd: Any, corr: Any) -> FloatArray:
    """A group that is not mentioned keeps the θ that `known` has for it."""
    groups: dict[str, list[PlacedTerm]] = {}
    for term in placed_terms(known):
        groups.setdefault(term.written.group, []).append(term)
    sds, correlations = _by_group("sd", sd, list(groups)), _by_group("corr", corr, list(groups))
    parameters = known.estimates.parameters.copy()
    for group, terms in groups.items():
        widths = [term.held.structure.slots for term in terms]
        unknown = np.isnan(parameters[terms[0].parameters]).any()
        if group not in sds and unknown:
            raise OutofError(
                f"The random effects of {group} need a standard deviation, as in sd={{{group!r}: 0.5}}."
            )
        if group in correlations and not any(map(_has_correlation, terms)):
            raise OutofError(f"The random effects of {group} have no correlation. Leave it out of corr.")
        if group not in sds and group not in correlations:
            continue
        given = numbers(f"sd of {group}", sds[group], sum(widths)) if group in sds else None
        if given is not None and (given < 0).any():
            raise OutofError(f"sd of {group} is {sds[group]!r}. A standard deviation cannot be negative.")
        for term, stop in zip(terms, np.cumsum(widths), strict=True):
            own, correlation = _present(term, parameters)
            own = own if given is None else given[stop - len(own) : stop]
            if group in correlations and _has_correlation(term):
                correlation = _correlations(term, correlations[group])
            elif unknown and term.written.times is not None:
                raise OutofError(
                    f"The series of {group} needs its correlation, as in corr={{{group!r}: 0.7}}."
                )
            parameters[term.parameters] = _theta(term, own, correlation)
    return parameters[known.estimates.model.theta]


def _by_group(argument: str, given: Any, groups: list[str]) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not groups:
        raise OutofError(
            f"{argument}= is for random effects, and the model has none. Add one, as in (1 | donor)."
        )
    if not isinstance(given, Mapping):
        if len(groups) > 1:
            raise OutofError(
                f"{argument}= must be a dict, since the model has several groupings: {listed(groups)}."
            )
        return {groups[0]: given}
    for name in given:
        if name not in groups:
            raise OutofError(
                f"{argument} names {name!r}, which is no grouping. {suggestion(str(name), groups)}"
            )
    return given


def _has_correlation(term: PlacedTerm) -> bool:
    return bool(term.held.structure.size > term.held.structure.slots)


def _present(term: PlacedTerm, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Standard deviations, and correlations (of neighbours, in a series); those not known are 0."""
    covariance, slots = term.covariance(parameters), term.held.structure.slots
    sds = np.sqrt(covariance.diagonal())
    with np.errstate(invalid="ignore"):
        correlation = np.nan_to_num(covariance / np.outer(sds, sds))
    np.fill_diagonal(correlation, 1)
    return sds[:slots], correlation[: max(slots, 2), : max(slots, 2)]


def _correlations(term: PlacedTerm, given: Any) -> FloatArray:
    """One number for every pair or, in an unstructured term, a matrix."""
    size, argument = max(term.held.structure.slots, 2), f"corr of {term.written.group}"
    if np.ndim(given) == 2 and term.written.structure == "us":
        matrix = numbers(argument, given, size**2).reshape(size, size)
    else:
        matrix = np.where(np.eye(size), 1, numbers(argument, given, 1)[0])
    if (
        not np.allclose([matrix.T, np.where(np.eye(size), 1, matrix)], matrix)
        or np.linalg.eigvalsh(matrix)[0] < -1e-9
    ):
        raise OutofError(f"{argument} is {given!r}, which no {size} effects can have. Give values nearer 0.")
    return matrix


def _theta(term: PlacedTerm, sds: FloatArray, correlation: FloatArray) -> FloatArray:
    structure, transform = term.held.structure, term.held.transform
    scaled = sds / transform.diagonal()
    if not _has_correlation(term):
        return np.asarray(scaled)
    if term.written.structure == "ar1":
        return np.append(scaled, np.arcsin(np.clip(correlation[0, 1], -1, 1)))
    if term.written.structure == "cs":
        share = (correlation[0, 1] * (structure.width - 1) + 1) / structure.width
        return np.append(np.sqrt(scaled), np.arcsin(np.sqrt(np.clip(share, 0, 1))))
    variances, axes = np.linalg.eigh(correlation)
    root = np.linalg.solve(transform, sds[:, None] * axes * np.sqrt(np.maximum(variances, 0)))
    # A triangular root, which a Cholesky factorisation would refuse for a singular covariance.
    return np.asarray(np.linalg.qr(root.T).R.T[np.tri(structure.width, dtype=bool)])
