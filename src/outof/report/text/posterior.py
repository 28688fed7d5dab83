"""The summary of a posterior."""

import pandas as pd

from outof.errors import flag_lines
from outof.options import Options
from outof.posterior.hyperparameters.named import PRECISION
from outof.posterior.marginals.quantiles import Marginals
from outof.posterior.marginals.tables import interval_table
from outof.posterior.reported import ReportedQuantities
from outof.report.text.blocks import Block, Facts, Table
from outof.report.text.summary import Summary, model_facts

_MOST_PRIORS = 30  # rows of their table; `Posterior.priors` has them all
_MOST_REPEATS = 3  # more slopes than this with one prior share a line


def posterior_summary(
    options: Options, reported: ReportedQuantities, flags: dict[str, str], level: float
) -> Summary:
    link, names = reported.bayesian.likelihood.link.name, list(reported.fixed_names)
    blocks: list[Block] = [_heading(options, reported)]
    of_smooths = reported.bayesian.design.recipe.components["cond"].smooth_columns
    if len(names) > len(of_smooths):
        table = _table(reported.fixed, names, "term", level)
        blocks.append(Table(f"Fixed effects ({link} scale)", table.drop(table.index[of_smooths])))
    if smooths := [term.name for term in reported.bayesian.model.smooths]:
        table = pd.DataFrame({"edf": reported.joint.effective_df}, pd.Index(smooths, name="smooth"))
        blocks.append(Table("Smooths (edf: 1 is a straight line)", table))
    if shown := [index for index, name in enumerate(reported.hyper_names) if not name.startswith(PRECISION)]:
        names = [reported.hyper_names[index] for index in shown]
        blocks.append(Table("Hyperparameters", _table(reported.hyper.take(shown), names, "parameter", level)))
    blocks.append(Table("Priors", _priors(reported), _MOST_PRIORS))
    blocks.append(f"Intervals are {100 * level:g}% credible, with equal tails.")
    return Summary.of([*blocks, *flag_lines(flags)])


def _heading(options: Options, reported: ReportedQuantities) -> Facts:
    bayesian = reported.bayesian
    sizes = [f"{round(bayesian.weights.sum()):,} observations"]
    if missing := int((bayesian.weights == 0).sum()):
        sizes.append(f"{missing:,} more to predict")
    evidence = reported.criteria.log_marginal_likelihood
    data = ", ".join([*sizes, *bayesian.design.group_words])
    return Facts(model_facts(options) | {"Data": data, "Fit": f"log marginal likelihood {evidence:.2f}"})


def _table(marginals: Marginals, names: list[str], title: str, level: float) -> pd.DataFrame:
    table = interval_table(marginals, level, pd.Index(names, name=title)).rename(columns={"estimate": "mean"})
    table.insert(3, "median", marginals.quantile(0.5))
    return table


def _priors(reported: ReportedQuantities) -> pd.DataFrame:
    """Many slopes that share a prior share a line."""
    priors = reported.priors()
    slopes = priors.iloc[1 : len(reported.fixed_names)]
    if len(slopes) > _MOST_REPEATS and slopes.nunique() == 1:
        shared = pd.Series(slopes.iloc[0], [f"the other {len(slopes)} coefficients"])
        priors = pd.concat([priors.iloc[:1], shared, priors.iloc[1 + len(slopes) :]])
    return priors.rename_axis("parameter").to_frame("prior")
