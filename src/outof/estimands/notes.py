"""The sentences under a table of marginal means or contrasts."""

from collections.abc import Iterator

import numpy as np

from outof.arrays import BoolArray
from outof.errors import listed
from outof.estimands.averaging import WEIGHTS
from outof.estimands.means import MOST_PROFILES, Cells, is_per_trial
from outof.formula.factors import label_of
from outof.formula.parsing import columns_of
from outof.inference.tests.contrasts import Contrasts
from outof.inference.tests.multiplicity import ADJUSTMENTS
from outof.inference.wald import Inferred


def notes_on_means(cells: Cells, inferred: Inferred, level: float) -> list[str]:
    """`inferred` is on the link scale."""
    notes = [f"Scale: {scale(cells)}.", *_setting(cells), _intervals(cells, level, "none")]
    if (diverging := np.isinf(inferred.estimate)).any():
        notes.append(
            "An estimate at the end of its range, as for a cell whose counts are all 0 or all n, has no "
            "standard error, and a one-sided limit from the profile likelihood."
        )
        if cells.grid.averaged and cells.request.component == "cond":
            notes.append(
                "One such cell takes any average on the link scale with it; "
                'component="response" averages the proportions instead.'
            )
    return [*notes, *_gaps(cells, inferred, diverging)]


def notes_on_contrasts(
    cells: Cells, found: Contrasts, effect: str | None, adjust: str, level: float
) -> list[str]:
    if effect is None:
        kind = f"differences in {scale(cells)}"
    elif effect == "difference":
        kind = f"differences of {_quantity(cells)}"
    elif effect == "odds_ratio":
        kind = f"odds ratios between {_quantity(cells)}, tested on the log scale"
    else:
        kind = f"ratios of {_quantity(cells)}, tested on the log scale"
    adjustment, (least, most) = ADJUSTMENTS[adjust], (min(found.family_sizes), max(found.family_sizes))
    within = f" within each {' and '.join(cells.grid.by)}" if cells.grid.by else ""
    if most < 2:
        adjustment = f"none, since there is one test{within}"
    elif adjust != "none":
        adjustment += f", for {'up to ' * (least < most)}{most:,} tests{within}"
    notes = [f"Scale: {kind}.", *_setting(cells), _intervals(cells, level, adjustment)]
    if found.at_limit.any():
        notes.append(
            "A contrast with a mean at the end of its range has no standard error. Its test is by likelihood "
            "ratio, and its limits come from the profile likelihood."
        )
    return [*notes, *_gaps(cells, found.inferred, found.at_limit)]


def scale(cells: Cells) -> str:
    request, likelihood = cells.request, cells.fitted.likelihood
    link = {"cond": likelihood.link.name, "disp": likelihood.displink.name, "zi": "logit"}[request.part]
    text = _quantity(cells)
    if not cells.on_response_scale and link != "identity":
        text = f"the {link} of {text}"
    return f"slopes, per unit of {request.trend}, of {text}" if request.trend else text


def _quantity(cells: Cells) -> str:
    request, likelihood = cells.request, cells.fitted.likelihood
    if request.part == "zi":
        return "probabilities of an extra zero"
    if request.part == "disp":
        name = "phi = 1/rho - 1" if likelihood.family.dispersion == "rho" else likelihood.family.dispersion
        return f"the dispersion {name}"
    are_proportions = likelihood.family.bounded or (cells.on_response_scale and is_per_trial(cells.fitted))
    text = "proportions" if are_proportions else "mean counts"
    if likelihood.zero_inflated:
        text += " with the extra zeros" if request.component == "response" else " without the extra zeros"
    return text


def _setting(cells: Cells) -> Iterator[str]:
    grid, request, fitted = cells.grid, cells.request, cells.fitted
    if not fitted.estimates.converged:
        yield "The fit did not converge: do not rely on these numbers."
    if grid.averaged:
        where = "response" if request.component == "response" else "link"
        yield f"Averaged over {listed(grid.averaged, 20)} on the {where} scale, {WEIGHTS[request.weights]}."
    else:
        yield "Averaged over no other variable."
    held = {name: own[0] for name, own in grid.values.items() if len(own) == 1 and name not in grid.shown}
    if held:
        values = (f"{value:.6g}" if isinstance(value, float) else label_of(value) for value in held.values())
        yield f"Held at {listed(map('{} = {}'.format, held, values), 20)}."
    if any(fitted.design.parts[name].random for name in request.components(fitted.design)):
        yield "Random effects are " + ("integrated out." if request.random == "average" else "set to zero.")
    for term in fitted.design.recipe.components[request.part].formula.fixed.terms:
        names = columns_of(*term)
        hidden, shown = ([name for name in names if name in own] for own in (grid.averaged, grid.compared))
        if hidden and shown and request.trend in (None, *names):
            yield f"The effect of {shown[0]} depends on {hidden[0]}, which this average hides."
            break


def _intervals(cells: Cells, level: float, adjustment: str) -> str:
    reference = cells.fitted.reference.description
    return f"Intervals are {100 * level:g}%. Adjustment: {adjustment}. Reference: {reference}."


def _gaps(cells: Cells, inferred: Inferred, at_limit: BoolArray) -> Iterator[str]:
    if at_limit.sum() > MOST_PROFILES and np.isnan([inferred.lower, inferred.upper])[:, at_limit].any():
        yield f"More than {MOST_PROFILES} rows need a profile, so none has one. Choose fewer, with at=."
    if missing := int(np.isnan(inferred.estimate).sum()):
        yield (
            f"Not estimable (NaN): {missing:,} of {len(inferred.estimate):,} rows, which the data do not "
            "determine. A cell that they need is empty, or cells at the end of their range cancel."
            + ' weights="flat" averages over only the cells that have data.'
            * (bool(cells.grid.averaged) and cells.request.weights != "flat")
        )
