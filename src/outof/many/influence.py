"""Which cell types have a result that hangs on one donor, found by leaving donors out in turn."""

import numpy as np
from scipy import special

from outof.arrays import FloatArray, IntArray
from outof.data.matching import name_of
from outof.formula.columns import spread
from outof.many.analysis import Analysis
from outof.many.job import batch_size, screen_counts
from outof.many.method.fits import Hypothesis, OutcomeBatch
from outof.many.method.limits import test
from outof.many.running import for_each_outcome

_NOBODY = -1
_SUSPECTS = 4  # the donors left out in turn for each result: those furthest from the rest
_OUTLYING_FOLD = 6.0  # a share this many times any other donor's stands apart in any plot,
_SOME_CELLS = 20  # and from this many cells it is no accident of sampling
# Losing any donor weakens a small study. So a result hangs on a donor only if, without that donor, the effect
# falls below a share of its size, or the p-value grows by a factor, to a value that is held within a range.
_KEPT_EFFECT = 2 / 3
_P_VALUE_GROWTH, _LOST_P_VALUES = 100, (0.1, 0.5)
_MOST_LEVERAGE = 0.99  # keeps the left-out residual finite where a sample is fitted exactly


def donors_of(analysis: Analysis) -> tuple[IntArray, list[str]]:
    """Each sample's donor, where the formula has one; or else the sample itself.

    A fixed factor stands for donors if it makes pairs, or has at most one sample a level at each setting.
    """
    plan, names = analysis.job.plan, analysis.source.samples.names
    if blocks := plan.blocks:
        settings = plan.settings.of_samples
        # Along a covariate whose values are mostly distinct, any batch would pass for repeated measures.
        settings_recur = 2 * len(set(settings)) <= len(names)
        is_once_each = len(set(zip(blocks.codes, settings, strict=True))) == len(names)
        if blocks.random or np.bincount(blocks.codes).max() == 2 or (settings_recur and is_once_each):
            return blocks.codes, list(blocks.labels)
    return np.arange(len(names)), [*map(name_of, names)]


def decisive_donors(analysis: Analysis, batch: OutcomeBatch) -> list[str]:
    """For each type, the donor on whom its result hangs, if there is one."""
    codes, labels = donors_of(analysis)
    donors = np.full(len(analysis.table), _NOBODY)
    for y, n, position in zip(batch.successes, batch.trials, batch.positions, strict=True):
        donors[position] = _outlying_donor(*(np.bincount(codes, part).astype(float) for part in (y, n)))
    is_open = (donors == _NOBODY) & (analysis.table["p_value"].to_numpy() < 1 - analysis.job.level)
    if len(found := batch.take(is_open[batch.positions])):
        size = max(batch_size(analysis.job.plan) // _SUSPECTS, 1)
        (donors[found.positions],) = for_each_outcome(
            lambda part: (_influential_donors(analysis, found.take(part), codes),), len(found), size
        )
    return ["" if donor == _NOBODY else labels[donor] for donor in donors]


def _outlying_donor(successes: FloatArray, trials: FloatArray) -> int:
    """The donor whose share is many times any other's, and so sets the type's mean and dispersion."""
    shares = (successes + 0.5) / (trials + 1) * (successes > 0)
    second, first = np.argsort(shares)[-2:]
    stands_apart = successes[first] >= _SOME_CELLS and shares[first] > _OUTLYING_FOLD * shares[second]
    return int(first) if stands_apart else _NOBODY


def _influential_donors(analysis: Analysis, batch: OutcomeBatch, codes: IntArray) -> FloatArray:
    """For each significant result, the donor without whom it is not significant, and is far weaker."""
    job = analysis.job
    suspects = [
        _suspects(y, n, codes, job.plan.main) for y, n in zip(batch.successes, batch.trials, strict=True)
    ]
    rows, donors = np.repeat(np.arange(len(batch)), [*map(len, suspects)]), np.concatenate(suspects)
    kept, copies = codes != donors[:, None], batch.take(rows)
    counts = copies.successes * kept, copies.trials * kept
    rest, usable, _ = screen_counts(*counts, copies.positions, job.family.max_trials)
    estimates, whole = job.estimates(rest), job.estimates(batch)
    p_values = np.nan_to_num(spread(test(estimates, None).p_value, usable), nan=1.0)
    effects = whole.tested[rows]
    shrunk = (spread(estimates.tested, usable, 0.0) * effects).sum(axis=1) < _KEPT_EFFECT * (effects**2).sum(
        axis=1
    )
    before = analysis.table["p_value"].to_numpy()[copies.positions]
    lost = p_values > np.clip(_P_VALUE_GROWTH * before, *_LOST_P_VALUES)
    found = np.full(len(batch), float(_NOBODY))
    decisive = np.flatnonzero((p_values >= 1 - job.level) & (shrunk | lost))
    for row in decisive[np.argsort(p_values[decisive], kind="stable")]:
        found[rows[row]] = donors[row]
    return found


def _suspects(successes: FloatArray, trials: FloatArray, codes: IntArray, main: Hypothesis) -> IntArray:
    """The donors with the largest residuals, on the scale of the proportions and of their logits in turn."""
    shares, model = (successes + 0.5) / (trials + 1), main.design
    ranks = []
    for values in (shares, special.logit(shares) - model.offset):
        values = values - values.mean()
        if len(model.blocks):
            values = values - (np.bincount(model.blocks, values) / np.bincount(model.blocks))[model.blocks]
        residuals = values - model.matrix @ (values @ model.matrix) / len(values)
        leverages = np.minimum((model.matrix**2).sum(axis=1) / len(values), _MOST_LEVERAGE)
        residuals /= 1 - leverages  # as if left out
        ranks.append(np.argsort(-np.bincount(codes, residuals**2), kind="stable")[:_SUSPECTS])
    return np.unique(ranks)
