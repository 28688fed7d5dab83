"""Which cell types have a result that hangs on one donor, found by leaving donors out in turn."""

import numpy as np
from scipy import special

from outof.arrays import FloatArray, IntArray
from outof.data.matching import name_of
from outof.formula.columns import spread
from outof.many.analysis import Analysis
from outof.many.job import screen_counts
from outof.many.kernel.loops import OutcomeBatch
from outof.many.plan import Hypothesis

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


def decisive_donors(analysis: Analysis, batch: OutcomeBatch, positions: IntArray) -> list[str]:
    """For each type, the donor on whom its result hangs, if there is one."""
    names, p_values = [""] * len(analysis.table), analysis.table["p_value"].to_numpy()
    codes, labels = donors_of(analysis)
    for y, n, position in zip(batch.successes, batch.trials, positions, strict=True):
        donor = _outlying_donor(*(np.bincount(codes, part).astype(float) for part in (y, n)))
        if donor is None and p_values[position] < 1 - analysis.job.level:
            donor = _influential_donor(analysis, y, n, codes, position)
        names[position] = "" if donor is None else labels[donor]
    return names


def _outlying_donor(successes: FloatArray, trials: FloatArray) -> int | None:
    """The donor whose share is many times any other's, and so sets the type's mean and dispersion."""
    shares = (successes + 0.5) / (trials + 1) * (successes > 0)
    second, first = np.argsort(shares)[-2:]
    stands_apart = successes[first] >= _SOME_CELLS and shares[first] > _OUTLYING_FOLD * shares[second]
    return int(first) if stands_apart else None


def _influential_donor(
    analysis: Analysis, successes: FloatArray, trials: FloatArray, codes: IntArray, position: int
) -> int | None:
    """The donor without whom the result is not significant, and is far weaker."""
    job, main = analysis.job, analysis.job.plan.main
    suspects = _suspects(successes, trials, codes, main)
    kept = codes != suspects[:, None]
    rest, usable, _ = screen_counts(successes * kept, trials * kept, job.family.max_trials)
    tests = job.test(main, rest, np.full(usable.sum(), position), null=np.zeros(main.model.n_tested))
    p_values = np.nan_to_num(spread(tests.p_value, usable), nan=1.0)
    columns = main.model.matrix.shape[1]
    whole = np.linalg.solve(main.to_contrasts, analysis.effects[position])
    along = tests.coefficients[:, columns - main.model.n_tested : columns] @ whole
    shrunk = spread(along, usable, 0.0) < _KEPT_EFFECT * (whole @ whole)
    lost = p_values > np.clip(_P_VALUE_GROWTH * analysis.table["p_value"].iloc[position], *_LOST_P_VALUES)
    decisive = (p_values >= 1 - job.level) & (shrunk | lost)
    return int(suspects[np.where(decisive, p_values, -1).argmax()]) if decisive.any() else None


def _suspects(successes: FloatArray, trials: FloatArray, codes: IntArray, main: Hypothesis) -> IntArray:
    """The donors with the largest residuals, on the scale of the proportions and of their logits in turn."""
    shares, model = (successes + 0.5) / (trials + 1), main.model
    ranks = []
    for values in (shares, special.logit(shares) - model.offset):
        values = values - values.mean()
        if model.n_blocks and not model.random:
            values = values - (np.bincount(model.blocks, values) / np.bincount(model.blocks))[model.blocks]
        residuals = values - model.matrix @ (values @ model.matrix) / len(values)
        leverages = np.minimum((model.matrix**2).sum(axis=1) / len(values), _MOST_LEVERAGE)
        residuals /= 1 - leverages  # as if left out
        ranks.append(np.argsort(-np.bincount(codes, residuals**2), kind="stable")[:_SUSPECTS])
    return np.unique(ranks)
