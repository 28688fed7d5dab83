"""The two passes: learn the prior from a bounded sample of the outcomes, then fit them all."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from outof.arrays import FloatArray
from outof.errors import OutofError, check_choice, listed
from outof.families import FAMILIES, Family
from outof.inference.tests.multiplicity import false_discovery_rates
from outof.many.job import FLAGS, Found, Job, block_size, is_cmb, screen
from outof.many.plan import Plan, make_plan
from outof.many.running import map_outcomes, progress_of
from outof.many.sharing import Shared, share, survey_positions
from outof.many.source import Source, name_of
from outof.many.variability import check_variability
from outof.validation import check_level

_RULE = "Counts must be whole numbers from 0 to n, and n at most {:,.0f}."


@dataclass(frozen=True)
class Request:
    formula: str
    test: str | None
    family: str
    contrasts: str
    variability: bool
    level: float
    progress: bool

    def __post_init__(self) -> None:
        check_choice("family", self.family, ["betabinomial", "cmb", *FAMILIES["cmb"].aliases])
        check_choice("contrasts", self.contrasts, ["pairs", "control", "none"])
        check_choice("variability", self.variability, [False, True])
        check_level(self.level)


@dataclass(frozen=True)
class Analysis:
    source: Source
    job: Job
    table: pd.DataFrame
    contrasts: pd.DataFrame
    mean: FloatArray  # each outcome's mean proportion
    fitted: FloatArray  # (outcomes, settings)
    effects: FloatArray  # (outcomes, degrees of freedom), finite even under separation
    flags: dict[str, str]
    notes: tuple[str, ...] = ()
    reference: tuple[str, ...] = ()  # the types that the others were tested against


def analyse(source: Source, request: Request) -> Analysis:
    family = FAMILIES[request.family]
    plan = make_plan(request.formula, source.samples, request.test, request.contrasts, is_cmb(family))
    if request.variability:
        check_variability(plan)
    prior = _learn_prior(source, plan, family, request.progress)
    job = Job(plan, family, prior, float(request.level), request.variability)
    with progress_of("Fitting", len(source.outcomes), request.progress) as advance:
        blocks = map_outcomes(job, source, block_size(plan, family), advance)
    found = {name: np.concatenate([block.pop(name) for block in blocks]) for name in list(blocks[0])}
    table = _main_table(found, source.outcomes, job)
    contrasts = _contrast_table(found, table, plan)
    flags = _flag_sentences(found, source, family)
    arrays = found["mean"], found["fitted"], found["effects"]
    return Analysis(source, job, table, contrasts, *arrays, flags, plan.notes)


def _learn_prior(source: Source, plan: Plan, family: Family, progress: bool) -> Shared:
    positions = survey_positions(len(source.outcomes))
    block, usable, found = screen(*source.take(positions), family.max_trials)
    bad = found["impossible_counts"]
    if bad.sum() > usable.sum():
        raise OutofError(
            f"Outcome {source.describe_entry(positions[bad.argmax()], family.max_trials)}, and most outcomes "
            f"have such an entry. {_RULE.format(family.max_trials)} Give the raw successes, then the trials."
        )
    return share(
        plan.main.model, is_cmb(family), block, positions[usable], block_size(plan, family), progress
    )


def _test_columns(tests: FloatArray) -> Found:
    columns = dict(zip(("estimate", "lower", "upper", "p_value"), tests.T, strict=True))
    return columns | {"q_value": false_discovery_rates(columns["p_value"])}


def _main_table(found: Found, outcomes: pd.Index, job: Job) -> pd.DataFrame:
    columns, settings = _test_columns(found["test"]), job.plan.settings
    last = len(settings.labels) - 1
    for position in range(last + 1) if settings.values is None else (0, last):
        columns[f"proportion[{settings.labels[position]}]"] = found["fitted"][:, position]
    columns[str(job.family.dispersion)] = found["dispersion"]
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


def _contrast_table(found: Found, table: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """A row for each outcome and contrast. The q-values take in all the rows."""
    single = plan.main.model.tested == 1
    names = np.array([each.name for each in ([plan.main] if single else plan.contrasts)], dtype=object)
    tests = found["test"] if single else found.get("contrasts", np.empty(0))
    columns = {"contrast": np.tile(names, len(table)), **_test_columns(tests.reshape(-1, 4))}
    return pd.DataFrame(columns, index=table.index.repeat(len(names)))


def _flag_sentences(found: Found, source: Source, family: Family) -> dict[str, str]:
    sentences = {}
    for bit, (flag, meaning) in enumerate(FLAGS.items()):
        if len(which := np.flatnonzero(found["flags"] >> bit & 1)):
            more = f" and {len(which) - 5:,} more" if len(which) > 5 else ""
            sentences[flag] = f"For {listed(map(name_of, source.outcomes[which[:5]]))}{more}, {meaning}."
            if flag == "impossible_counts":
                entry = source.describe_entry(which[0], family.max_trials)
                sentences[flag] += f" Outcome {entry}. {_RULE.format(family.max_trials)}"
    return sentences
