"""The report of many outcomes, or of cell types."""

from dataclasses import replace
from functools import partial
from typing import Any

from outof.errors import OutofError
from outof.many.analysis import Analysis
from outof.report.html import findings, methods
from outof.report.html.pages import Content, Picture, Report, cautions, in_python, picture
from outof.report.plots.outcomes import plot_outcomes
from outof.report.text.outcomes import outcomes_summary

_MOST_OUTCOMES = 100  # in the tables, from the smallest p-value up
_CAPTIONS = {
    "effects": "The effects and their intervals. A filled point is a discovery.",
    "proportions": "Each sample's proportion, over the fitted means.",
    "dispersion": "Each dispersion against the mean, with the trend that they share.",
}


def outcomes_report(analysis: Analysis, is_abundance: bool, level: float | None) -> Report:
    job, table = analysis.job, analysis.table
    if level not in (None, job.level):
        raise OutofError(
            f"These intervals have level={job.level:g}. For others, fit again with level={level!r}."
        )
    headline, *sentences = findings.outcomes_sentences(analysis)
    pictures = {
        kind: picture(partial(plot_outcomes, analysis, kind, None, None), caption)
        for kind, caption in _CAPTIONS.items()
    }
    tested, flagged = table["p_value"].count(), table["flags"].ne("").sum()
    return Report(
        title="Differential abundance" if is_abundance else "Many outcomes",
        subtitle=job.plan.formula,
        headline=headline,
        finding=[*sentences, *cautions(analysis.flags)],
        lead=pictures["effects"] if isinstance(pictures["effects"], Picture) else None,
        tables=outcomes_summary(replace(analysis, flags={}), _MOST_OUTCOMES).blocks,
        plots=[pictures["proportions"]],
        checks=[f"Tested: {tested:,} of {len(table):,}. Flagged: {flagged:,}.", pictures["dispersion"]],
        methods=methods.outcomes_methods(analysis),
        reproduce=_reproduce(analysis, is_abundance),
    )


def _reproduce(analysis: Analysis, is_abundance: bool) -> list[Content]:
    job, reference = analysis.job, analysis.reference
    named: dict[str, Any] = {"test": job.plan.test, "family": job.family.name}
    if (tested := job.plan.n_tested) > 1 and len(job.plan.contrasts) <= tested:
        named["contrasts"] = "control" if job.plan.contrasts else "none"
    if job.level != 0.95:
        named["level"] = job.level
    if job.variability:
        named["variability"] = job.variability
    if reference:
        named["reference"] = list(reference)
    function, inputs = ("abundance", ["counts"]) if is_abundance else ("fit_many", ["successes", "trials"])
    source = methods.call(function, *inputs, repr(job.plan.formula), "samples=samples", **named)
    return in_python(
        f"result = {source}", f"{' and '.join(inputs)} having a row a sample, and the covariates in samples"
    )
