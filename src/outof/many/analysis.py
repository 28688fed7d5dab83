"""The two passes: learn the prior from a bounded sample of the outcomes, then fit them all."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from outof.arrays import FloatArray
from outof.data.counts.matrix import CountMatrix
from outof.data.matching import name_of
from outof.errors import OutofError, check_choice, listed
from outof.families import FAMILIES, Family
from outof.inference.tests.multiplicity import false_discovery_rates
from outof.many.job import FLAGS, FittingJob, ResultArrays, batch_size, check_variability, screen_counts
from outof.many.method.fits import OutcomeBatch
from outof.many.method.mixed import MixedModel
from outof.many.method.moderated import Shared
from outof.many.method.sharing import Arrays, Learner, sample_positions
from outof.many.plan import AnalysisPlan, make_plan
from outof.many.question import Question
from outof.many.running import for_each_outcome, map_outcomes
from outof.progress import progress_of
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
        check_choice("family", self.family, ["betabinomial", "cmb", *FAMILIES["cmb"].aliases])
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
    flags: dict[str, str]
    notes: tuple[str, ...] = ()
    reference: tuple[str, ...] = ()  # the types that the others were tested against

    @property
    def is_composition(self) -> bool:
        return "centred_p_value" in self.table

    @property
    def has_two_readings(self) -> bool:
        """A type's share, and its change against the typical type's. A reference replaces both."""
        return self.is_composition and not (self.reference or self.job.plan.main.tests_level)


def analyse(source: CountMatrix, options: AnalysisOptions) -> Analysis:
    family = FAMILIES[options.family]
    plan = make_plan(options.formula, source.samples, options.question)
    if options.variability:
        check_variability(plan)
    shared = _learn(plan, family, _sample_outcomes(source, family), options.progress)
    job = FittingJob(plan, family, shared, float(options.level), options.variability)
    with progress_of("Fitting", len(source.outcomes), options.progress) as advance:
        batches = map_outcomes(job, source, batch_size(plan), advance)
    found = {name: np.concatenate([batch.pop(name) for batch in batches]) for name in list(batches[0])}
    table = _main_table(found, source.outcomes, job)
    contrasts = _contrast_table(found, table, plan)
    flags = _flag_sentences(found, source, family)
    return Analysis(source, job, table, contrasts, found["mean"], found["fitted"], flags, plan.notes)


def _learn(plan: AnalysisPlan, family: Family, sample: OutcomeBatch, progress: bool) -> Shared:
    def for_each(work: Callable[[OutcomeBatch], Arrays]) -> Arrays:
        with progress_of("Sharing variances", len(sample), progress) as advance:
            return for_each_outcome(
                lambda part: work(sample.take(part)), len(sample), batch_size(plan), advance
            )

    # Within a donor the scores may vary less than a binomial would at the mean of all the donors.
    at_least_binomial = plan.main.is_independent and not family.dispersions["log"].allows_underdispersion
    learner = Learner(plan.main, sample, for_each, at_least_binomial)
    if plan.random:
        return learner.with_random_terms(MixedModel.of(plan.random, plan.main.design.blocks))
    return learner.independent(plan.groups if plan.main.is_independent else None)


def _sample_outcomes(source: CountMatrix, family: Family) -> OutcomeBatch:
    """Those that the priors are learnt from."""
    positions = sample_positions(len(source.outcomes))
    batch, usable, found = screen_counts(*source.take(positions), positions, family.max_trials)
    bad = found["impossible_counts"]
    if bad.sum() > usable.sum():
        raise OutofError(
            f"Outcome {source.describe_entry(positions[bad.argmax()], family.max_trials)}, and most outcomes "
            f"have such an entry. {_RULE.format(family.max_trials)} Give the raw successes, then the trials."
        )
    return batch


def _test_columns(tests: FloatArray) -> ResultArrays:
    columns = dict(zip(("estimate", "lower", "upper", "p_value"), tests.T[:4], strict=True))
    columns["q_value"] = false_discovery_rates(columns["p_value"])
    return columns | dict(
        zip(("difference", "difference_lower", "difference_upper"), tests.T[4:], strict=True)
    )


def _main_table(found: ResultArrays, outcomes: pd.Index, job: FittingJob) -> pd.DataFrame:
    columns, settings = _test_columns(found["test"]), job.plan.settings
    last = len(settings.labels) - 1
    for position in range(last + 1) if settings.values is None else (0, last):
        columns[f"proportion[{settings.labels[position]}]"] = found["fitted"][:, position]
    columns[job.family.dispersions["log"].parameter] = found["dispersion"]
    for position, name in enumerate(job.plan.sd_names):
        columns[f"sd[{name}]"] = found["sds"][:, position]
    if job.variability:
        ratio, p_value = found["variability"].T
        columns |= {"variability_estimate": ratio, "variability_p_value": p_value}
        columns["variability_q_value"] = false_discovery_rates(p_value)
    codes, which = np.unique(found["flags"], return_inverse=True)
    names = [", ".join(name for bit, name in enumerate(FLAGS) if code >> bit & 1) for code in codes]
    columns |= {"n_samples": found["n_samples"], "flags": np.array(names, dtype=object)[which]}
    named = outcomes if any(outcomes.names) or outcomes.nlevels > 1 else outcomes.rename("outcome")
    return pd.DataFrame(columns, index=named, copy=False)


def _contrast_table(found: ResultArrays, table: pd.DataFrame, plan: AnalysisPlan) -> pd.DataFrame:
    """A row for each outcome and contrast. The q-values take in all the rows."""
    single = plan.n_tested == 1 and not plan.contrasts
    names = np.array([each.name for each in ([plan.main] if single else plan.contrasts)], dtype=object)
    tests = found["test"] if single else found.get("contrasts", np.empty(0))
    columns = {
        "contrast": np.tile(names, len(table)),
        **_test_columns(tests.reshape(-1, found["test"].shape[1])),
    }
    return pd.DataFrame(columns, index=table.index.repeat(len(names)), copy=False)


def flag_sentence(flag: str, outcomes: pd.Index) -> str:
    more = f" and {len(outcomes) - _MOST_NAMED:,} more" if len(outcomes) > _MOST_NAMED else ""
    return f"For {listed(map(name_of, outcomes[:_MOST_NAMED]))}{more}, {FLAGS[flag]}."


def _flag_sentences(found: ResultArrays, source: CountMatrix, family: Family) -> dict[str, str]:
    sentences = {}
    for bit, flag in enumerate(FLAGS):
        if len(which := np.flatnonzero(found["flags"] >> bit & 1)):
            sentences[flag] = flag_sentence(flag, source.outcomes[which])
            if flag == "impossible_counts":
                entry = source.describe_entry(which[0], family.max_trials)
                sentences[flag] += f" Outcome {entry}. {_RULE.format(family.max_trials)}"
    return sentences
