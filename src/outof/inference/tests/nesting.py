"""How one model lies within another, as far as their designs show."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from outof.arrays import FloatArray
from outof.errors import OutofError
from outof.families import Dispersion
from outof.formula import FORMULAS
from outof.inference.fitted import Fitted
from outof.inference.tests.anova import Space
from outof.terms import RandomDesign


@dataclass(frozen=True)
class Nesting:
    gradient: FloatArray  # of the larger fit's coefficients that the smaller sets to a value
    on_boundary: int  # how many variances, ρs or chances of an extra zero the smaller holds at zero


def nesting(smaller: Fitted, larger: Fitted, names: tuple[str, str]) -> Nesting:
    if reason := next(_differences(smaller, larger), None):
        raise OutofError(
            f"{names[0]!r} is not nested in {names[1]!r}: {reason}. A likelihood-ratio test needs one model "
            "to be a special case of the other; use outof.compare to rank them by AIC."
        )
    gradients, on_boundary = [], _added_variances(smaller, larger)
    for component, described in larger.likelihood.components.items():
        space = Space(larger, component)
        if component in smaller.likelihood.components:
            functions = space.beyond(space.coordinates(Space(smaller, component).basis))
        elif isinstance(described, Dispersion) and described.allows_underdispersion:
            functions = np.eye(len(space.basis))
        else:
            on_boundary += 1
            continue
        gradients.append(space.linear(functions).gradient)
    return Nesting(np.vstack(gradients), on_boundary)


def _differences(smaller: Fitted, larger: Fitted) -> Iterator[str]:
    inner, outer = smaller.likelihood, larger.likelihood
    if inner.family != outer.family and (inner.dispersion or not outer.family.bounded):
        yield f"the {inner.family.title} is no case of the {outer.family.title}"
    if inner.link != outer.link:
        yield "their links differ"
    for component, part in smaller.design.parts.items():
        if component not in larger.design.parts:
            yield f"only the first has a {FORMULAS[component]}"
        own, space = Space(smaller, component).basis, Space(larger, component)
        columns = np.vstack([own, part.offset - larger.design.parts[component].offset])
        if np.abs(columns - space.coordinates(columns).T @ space.basis).max() > 1e-6 * (
            1 + np.abs(columns).max()
        ):
            yield f"its {FORMULAS[component]} has a term or an offset that the other's lacks"
        if (
            component == "disp"
            and inner.displink != outer.displink
            and np.ptp(own, axis=1).max(initial=0) > 1e-9
        ):
            yield "their dispersion links differ"
        for term in part.random:
            if not _covers(larger.design.parts[component].random, term):
                yield f"the other lacks its random effects of {term.group}"
    if smaller.n_params >= larger.n_params:
        yield f"both have {larger.n_params} parameters"


def _same_groups(first: RandomDesign, second: RandomDesign) -> bool:
    size = first.codes.max() + 1
    return bool(size == second.codes.max() + 1 == len(np.unique(first.codes * size + second.codes)))


def _covers(terms: tuple[RandomDesign, ...], term: RandomDesign) -> bool:
    """A term with several effects a group can hold any term that is nested in that group."""
    around = [
        own
        for own in terms
        if len(np.unique(own.codes * (term.codes.max() + 1) + term.codes)) == len(term.levels)
    ]
    if any(len(own.names) > 1 and (own.series or not _same_groups(own, term)) for own in around):
        return True
    if not (alike := [own.values for own in around if _same_groups(own, term)]):
        return False
    values = np.hstack(alike)
    left = term.values - values @ np.linalg.lstsq(values, term.values)[0]
    return bool(np.abs(left).max() < 1e-6 * np.abs(term.values).max())


def _added_variances(smaller: Fitted, larger: Fitted) -> int:
    """Correlated effects count once, which errs on the safe side."""
    before, after = (fitted.estimates.model.terms for fitted in (smaller, larger))
    count = 0
    for term in after:
        old, new = (
            [
                own
                for own in terms
                if own.component == term.component and _same_groups(own.design, term.design)
            ]
            for terms in (before, after)
        )
        if term is new[0]:
            added = max(sum(own.slots for own in new) - sum(own.slots for own in old), 0)
            count += added if all(own.size == own.slots for own in new) else min(added, 1)
    return min(count, sum(own.size for own in after) - sum(own.size for own in before)) if count else 0
