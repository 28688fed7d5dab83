"""The two passes: learn the prior from a bounded sample of the outcomes, then fit them all."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from outof.arrays import FloatArray, IntArray
from outof.data.counts.matrix import CountMatrix
from outof.data.matching import name_of
from outof.errors import OutofError, check_choice, listed
from outof.families import FAMILIES, Family
from outof.inference.tests.multiplicity import false_discovery_rates
from outof.many.dispersion import DISPERSION_MODELS
from outof.many.job import FLAGS, FittingJob, ResultArrays, batch_size, screen_counts
from outof.many.kernel.loops import OutcomeBatch
from outof.many.plan import AnalysisPlan, make_plan
from outof.many.question import Question
from outof.many.running import map_outcomes, progress_of
from outof.many.sharing import learn_priors, sample_positions
from outof.many.variability import check_variability
from outof.validation import check_level

_RULE = "Counts must be whole numbers from 0 to n, and n at most {:,.0f}."
_MOST_NAMED = 5  # outcomes in the sentence of a flag


@dataclass(frozen=True)
class AnalysisOptions:
    formula: str
    question: Question
    family: str
    variability: bool
    level: float
    progress: bool

    def __post_init__(self) -> None:
        check_choice("family", self.family, [*DISPERSION_MODELS, *FAMILIES["cmb"].aliases])
        check_choice("variability", self.variability, [False, True])
        check_level(self.level)


@dataclass(frozen=True)
class Analysis:
    source: CountMatrix
    job: FittingJob
    table: pd.DataFrame
    contrasts: pd.DataFrame
    mean: FloatArray  # each outcome's mean proportion
    fitted: FloatArray  # proportions, (outcomes, the tested term's groups or values)
    effects: FloatArray  # (outcomes, degrees of freedom), finite even under separation
    flags: dict[str, str]
    notes: tuple[str, ...] = ()
    reference: tuple[str, ...] = ()  # the types that the others were tested against


def analyse(source: CountMatrix, options: AnalysisOptions) -> Analysis:
    family = FAMILIES[options.family]
    dispersion = DISPERSION_MODELS[family.name]
    plan = make_plan(
        options.formula,
        source.samples,
        options.question,
        dispersion_follows_mean=dispersion.follows_mean,
    )
    if options.variability:
        check_variability(plan)
    size = batch_size(plan, dispersion)
    sampled = _sample_outcomes(source, family)
    priors = learn_priors(plan.main.model, dispersion, *sampled, size, options.progress)
    job = FittingJob(plan, family, dispersion, priors, float(options.level), options.variability)
    with progress_of("Fitting", len(source.outcomes), options.progress) as advance:
        batches = map_outcomes(job, source, size, advance)
    found = {name: np.concatenate([batch.pop(name) for batch in batches]) for name in list(batches[0])}
    table = _main_table(found, source.outcomes, job)
    contrasts = _contrast_table(found, table, plan)
    flags = _flag_sentences(found, source, family)
    mean, fitted, effects = found["mean"], found["fitted"], found["effects"]
    return Analysis(source, job, table, contrasts, mean, fitted, effects, flags, plan.notes)


def _sample_outcomes(source: CountMatrix, family: Family) -> tuple[OutcomeBatch, IntArray]:
    """Those that the prior is learnt from, and their positions."""
    positions = sample_positions(len(source.outcomes))
    batch, usable, found = screen_counts(*source.take(positions), family.max_trials)
    bad = found["impossible_counts"]
    if bad.sum() > usable.sum():
        raise OutofError(
            f"Outcome {source.describe_entry(positions[bad.argmax()], family.max_trials)}, and most outcomes "
            f"have such an entry. {_RULE.format(family.max_trials)} Give the raw successes, then the trials."
        )
    return batch, positions[usable]


def _test_columns(tests: FloatArray) -> ResultArrays:
    columns = dict(zip(("estimate", "lower", "upper", "p_value"), tests.T, strict=True))
    return columns | {"q_value": false_discovery_rates(columns["p_value"])}


def _main_table(found: ResultArrays, outcomes: pd.Index, job: FittingJob) -> pd.DataFrame:
    columns, settings = _test_columns(found["test"]), job.plan.settings
    last = len(settings.labels) - 1
    for position in range(last + 1) if settings.values is None else (0, last):
        columns[f"proportion[{settings.labels[position]}]"] = found["fitted"][:, position]
    columns[job.family.dispersions["log"].parameter] = found["dispersion"]
    if job.plan.blocks and job.plan.blocks.random:
        columns[f"sd[{job.plan.blocks.name}]"] = found["block_sd"]
    if job.variability:
        ratio, p_value = found["variability"].T
        columns |= {"variability_estimate": ratio, "variability_p_value": p_value}
        columns["variability_q_value"] = false_discovery_rates(p_value)
    codes, which = np.unique(found["flags"], return_inverse=True)
    names = [", ".join(name for bit, name in enumerate(FLAGS) if code >> bit & 1) for code in codes]
    columns |= {"n_samples": found["n_samples"], "flags": np.array(names, dtype=object)[which]}
    named = outcomes if any(outcomes.names) or outcomes.nlevels > 1 else outcomes.rename("outcome")
    return pd.DataFrame(columns, index=named)


def _contrast_table(found: ResultArrays, table: pd.DataFrame, plan: AnalysisPlan) -> pd.DataFrame:
    """A row for each outcome and contrast. The q-values take in all the rows."""
    single = plan.n_tested == 1 and not plan.contrasts
    names = np.array([each.name for each in ([plan.main] if single else plan.contrasts)], dtype=object)
    tests = found["test"] if single else found.get("contrasts", np.empty(0))
    columns = {"contrast": np.tile(names, len(table)), **_test_columns(tests.reshape(-1, 4))}
    return pd.DataFrame(columns, index=table.index.repeat(len(names)))


def _flag_sentences(found: ResultArrays, source: CountMatrix, family: Family) -> dict[str, str]:
    sentences = {}
    for bit, (flag, meaning) in enumerate(FLAGS.items()):
        if len(which := np.flatnonzero(found["flags"] >> bit & 1)):
            more = f" and {len(which) - _MOST_NAMED:,} more" if len(which) > _MOST_NAMED else ""
            names = listed(map(name_of, source.outcomes[which[:_MOST_NAMED]]))
            sentences[flag] = f"For {names}{more}, {meaning}."
            if flag == "impossible_counts":
                entry = source.describe_entry(which[0], family.max_trials)
                sentences[flag] += f" Outcome {entry}. {_RULE.format(family.max_trials)}"
    return sentences
