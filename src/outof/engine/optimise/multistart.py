"""Other places to start from, where the likelihood may have more than one peak.

There are two known causes. Rows with small and with large n can each favour their own dispersion. And in
few rows, the dispersion, extra zeros and each random term can explain the same spread.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from outof.arrays import FloatArray, IntArray
from outof.engine.model import Model
from outof.engine.optimise.starts import nearest_coefficients, uniform_theta
from outof.engine.optimise.trust_region import Optimum

_FEW_ROWS = 100
_SCANNED_ROWS = 1000
_MOST_CELLS = 50
_SCATTERED = 4  # starts around the first, for a model with few rows a parameter
_WORTH_A_CLIMB = 8.0  # refitting the other parameters may gain this much log-likelihood


def other_starts(
    model: Model, optimum: Optimum, first_start: FloatArray, best_fixed: Callable[[Model], FloatArray]
) -> Iterator[FloatArray]:
    """`best_fixed` finds the maximum of a model without random effects."""
    if "disp" in model.likelihood.components and model.spans[1].stop > model.spans[1].start:
        yield from _other_dispersion_peaks(model, optimum)
    if not optimum.converged or _is_weak(model, optimum):
        yield from _other_explanations(model, first_start)
        if model.field and not len(model.field.coefficient_index) and len(model.predictors) > 1:
            yield np.append(best_fixed(replace(model, field=None)), uniform_theta(model, 0.0))
        if len(model.counts) < 5 * model.size and model.size > model.spans[0].stop + 1:
            yield from first_start + np.random.default_rng(0).normal(size=(_SCATTERED, model.size))


def _other_dispersion_peaks(model: Model, optimum: Optimum) -> Iterator[FloatArray]:
    """Scan the dispersion of each cell with all else held, and start from each peak but the present one."""
    point, trials = optimum.point, model.counts.trials
    if not (np.isfinite(point.value) and trials.max() > 5 * trials.min()):
        return
    ratios = np.append([0.05, 0.3, 1.02, 1.3], 2 * 3.0 ** np.arange(np.log(trials.max()) / np.log(3)))
    grid = np.unique(model.likelihood.dispersion_for(ratios, trials.max()))
    stride = -(-len(trials) // _SCANNED_ROWS)
    rows, cells = np.arange(0, len(trials), stride), _cells(model.predictors[1].columns)
    predictors = np.tile(point.predictors[:, rows], len(grid))
    predictors[1] = np.repeat(grid, len(rows))
    scan = model.likelihood.on(model.counts.take(np.tile(rows, len(grid))))(predictors, 0)
    changes = scan.reshape(len(grid), -1) - point.rows[0, rows]
    present = model.fixed(point.parameters)[1]
    for cell in np.unique(cells[rows]):
        profile = np.concatenate([[-np.inf], changes[:, cells[rows] == cell].sum(axis=1), [-np.inf]])
        peaks = (
            (profile[1:-1] >= profile[:-2])
            & (profile[1:-1] > profile[2:])
            & (profile[1:-1] > -_WORTH_A_CLIMB)
        )
        own = np.searchsorted(grid, present[cells == cell].mean())
        peaks[max(own - 1, 0) : own + 1] = False
        for value in grid[peaks]:
            parameters = point.parameters.copy()
            parameters[model.spans[1]] = nearest_coefficients(
                model, 1, np.where(cells == cell, value, present)
            )
            yield parameters


def _cells(columns: FloatArray) -> IntArray:
    """Each row's cell, if every cell has a dispersion of its own; else one cell for all."""
    if 1 < len(columns) <= _MOST_CELLS:
        fingerprints = np.round(np.sqrt(np.arange(2.0, 2 + len(columns))) @ columns, 8)
        if len(distinct := np.unique(fingerprints)) == len(columns):
            return np.asarray(np.searchsorted(distinct, fingerprints))
    return np.zeros(columns.shape[1], np.intp)


def _is_weak(model: Model, optimum: Optimum) -> bool:
    """Whether the data leave the spread's explanation open."""
    rows, means, theta = len(model.counts), model.spans[0].stop, model.theta
    intricate = model.likelihood.zero_inflated or theta.stop - theta.start > 1
    if model.size == means or rows > max(_FEW_ROWS * (5 if intricate else 1), 3 * model.size):
        return False
    bends, axes = np.linalg.eigh(optimum.information)
    errors = np.sqrt(axes**2 @ (1 / np.maximum(bends, 1e-6)))
    if model.size == means + 1 and not model.likelihood.zero_inflated:  # a lone source has no competitor
        return bool(rows < 3 * means or (errors[-1] > 1 and not model.field))
    unsure = (errors[means : theta.start] > 0.4).any()
    if rows < 3 * model.size or (unsure and (model.likelihood.zero_inflated or theta.start - means > 1)):
        return True
    if not (model.field and (errors[theta] > 0.4 * np.abs(optimum.point.parameters[theta])).any()):
        return False
    return bool(unsure or model.field.theta_size > 1 or model.field.size < 30)


def _other_explanations(model: Model, first_start: FloatArray) -> Iterator[FloatArray]:
    """Each source of spread alone, all of them, and none."""
    sources = list(_sources(model))
    choices = [[other == alone for other in range(len(sources))] for alone in range(len(sources))]
    choices += [[False] * len(sources)] + [[True] * len(sources)] * (len(sources) > 1)
    for choice in choices:
        parameters = first_start.copy()
        for (span, off, on), chosen in zip(sources, choice, strict=True):
            parameters[span] = on if chosen else off
        yield parameters


def _sources(model: Model) -> Iterator[tuple[slice, FloatArray, FloatArray]]:
    """Each source's parameters, with values at which it explains next to nothing and a great deal."""
    likelihood = model.likelihood
    trials = np.nan_to_num(model.counts.trials, nan=100.0)
    for owner, component in list(enumerate(likelihood.components))[1:]:
        off, on = -6.0, -0.5
        if component == "disp":
            off = float(likelihood.dispersion_for(0.4, trials.max()))
            off = min(off, float(likelihood.dispersion_for(1.02, trials.max())) + 1)
            on = float(likelihood.dispersion_for(1 + 0.3 * np.median(trials), max(np.median(trials), 2)))
        yield (
            model.spans[owner],
            nearest_coefficients(model, owner, off),
            nearest_coefficients(model, owner, on),
        )
    for term in model.terms:
        little, much = (term.start(np.full(term.slots, sd)) for sd in (0.003, 1.0))
        yield model.theta_span(term), little, much
