"""The report of a fit, and of a ranking of fits."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from textwrap import indent

import numpy as np
import pandas as pd

from outof.api.plotting import population_means, variables
from outof.api.results.comparison import Comparison
from outof.api.results.fit import Fit
from outof.diagnostics.verdict import LEVEL
from outof.errors import OutofError, listed
from outof.report.html import findings, methods
from outof.report.html.pages import Caution, Content, Picture, Report, Verdicts
from outof.report.html.parts import cautions, in_python, picture, without_flags
from outof.report.plots import residuals as residual_plots
from outof.report.plots.intervals import MOST_SERIES
from outof.report.text.blocks import Table
from outof.report.text.checks import finding
from outof.report.text.fit import family_title
from outof.validation import generator

_MOST_VARIABLES = 6
_FAILED = (
    "The fit did not converge, so do not rely on its numbers.",
    "Simplify the model, starting with its random effects, dispersion or extra zeros.",
)
_CAPTIONS = {
    "observed": "Observed against expected. A good fit scatters evenly about the dashed line.",
    "residuals": "Residuals against the expected value. A good fit gives an even band, nearly all within ±3.",
    "trials": "Residuals against n. A funnel means that the family is wrong about how spread grows with n.",
    "qq": "Q-Q plot. A good fit stays in the envelope; steeper is overdispersed, and flatter underdispersed.",
    "rootogram": "Rootogram. Bars hang from the expected numbers of rows, and in a good fit end near zero.",
    "dispersion": "The dispersion. The dashed line marks counts that vary by chance alone.",
    "ranef": "The random effects. Each is a level's departure from the population.",
}


def fit_report(fit: Fit, level: float) -> Report:
    fitted, checks, tests = fit.model, fit.check(), fit.anova()
    names = _by_evidence(fit, tests)
    (headline, *sentences), tables = _findings(fit, tests, names, level)
    verdict = finding(checks.rename(index=lambda name: name.replace("_", " ")))
    failed = (checks["status"] == "problem").any()
    lead, *pictures = _mean_pictures(fit, names, level)
    suits = {
        "observed": True,
        "dispersion": fitted.likelihood.family.dispersion,
        "ranef": fitted.estimates.model.field,
    }
    pictures += [
        picture(partial(fit.plot, kind, level=level), _CAPTIONS[kind]) for kind in suits if suits[kind]
    ]
    return Report(
        title=methods.model_title(family_title(fitted), fitted.design),
        subtitle=fitted.options.formula,
        headline=headline,
        finding=[*sentences, Caution(verdict) if failed else verdict, *cautions(fit.flags)],
        lead=lead,
        tables=[*without_flags(fit.summary(level).blocks, fit.flags), *tables],
        plots=pictures,
        checks=[*_verdicts(checks), *_residual_pictures(fit, level)],
        methods=methods.fit_methods(fitted, level),
        reproduce=in_python(f"fit = {methods.model_call('fit', fitted.options)}"),
    )


def _term_variables(fit: Fit) -> list[set[str]]:
    terms = fit.model.design.recipe.components["cond"].formula.fixed.terms
    return [{name for node in term for name in node.columns} for term in terms]


def _by_evidence(fit: Fit, tests: pd.DataFrame) -> list[str]:
    """The model's variables, with those in a term that has p < 0.05 first."""
    clear = [own for own, p in zip(_term_variables(fit), tests["p_value"], strict=True) if p < LEVEL]
    return sorted(variables(fit)[1], key=lambda name: not any(name in own for own in clear))


def _findings(fit: Fit, tests: pd.DataFrame, names: list[str], level: float) -> tuple[list[str], list[Table]]:
    """The headline and the sentences after it, and the tables that they rest on."""
    fitted, grid, tables = fit.model, variables(fit)[0], []
    if len(tests):
        has_df = np.isfinite(tests["df"]).any()
        shown = tests.rename(columns={"statistic": "χ²" if fitted.options.inference == "asymptotic" else "F"})
        tables.append(
            Table("Tests of the terms (Wald, type II)", shown if has_df else shown.drop(columns="df"))
        )
    sentences = list(findings.terms_headline(fitted, tests, level))
    if (factor := [name for name in names[:1] if name in grid.discrete]) or not sentences:
        try:
            means = population_means(fit, factor, {}, level).table()
            tables.append(Table("Fitted means", means))
            sentences.append(findings.means_sentence(fitted, means, level))
        except OutofError as error:
            sentences.append(f"The fitted means are left out. {error}")
    sentences += [*findings.effect_sentences(fitted, level), findings.dispersion_sentence(fitted, level)]
    return sentences if fit.converged else list(_FAILED), tables


def _mean_pictures(fit: Fit, names: list[str], level: float) -> Iterator[Content]:
    """One for each of the first variables, coloured by a factor that it interacts with."""
    grid, together = variables(fit)[0], _term_variables(fit)
    colours = [name for name in names if name in grid.discrete and len(grid.values[name]) <= MOST_SERIES]
    drawn = set()
    for x in names[:_MOST_VARIABLES] or (None,):
        by = next((own for own in colours if own != x and any({x, own} <= term for term in together)), None)
        if (pair := frozenset((x, by))) not in drawn:
            drawn.add(pair)
            averaged = [name for name in names if name in grid.discrete - pair]
            averaged += ["the random effects"] * bool(fit.model.part("cond").random)
            caption = f"The data and the fitted mean{f' by {x}' if x else ''}{f' and {by}' if by else ''}"
            caption += f", averaged over {findings.joined(averaged)}" * bool(averaged)
            yield picture(partial(fit.plot, x=x, by=by, level=level), f"{caption}.")


def _residual_pictures(fit: Fit, level: float) -> Iterator[Content]:
    residuals, trials = residual_plots.Residuals.of(fit.model, generator(0)), fit.model.design.counts.trials
    yield picture(partial(residual_plots.qq_plot, residuals, level, None), _CAPTIONS["qq"])
    suits = {"residuals": True, "trials": np.ptp(trials) > 0, "rootogram": not fit.model.options.is_quasi}
    for kind in filter(suits.get, suits):
        yield picture(partial(residual_plots.PLOTS[kind], residuals, None), _CAPTIONS[kind])


def _verdicts(checks: pd.DataFrame) -> Iterator[Content]:
    checks = checks.rename(index=lambda name: name.replace("_", " "))
    skipped = checks["status"] == "skipped"
    shown = checks[~skipped]
    p_values = ["" if np.isnan(own) else findings.p_text(own) for own in shown["p_value"]]
    yield Verdicts(list(zip(shown.index, shown["status"], p_values, shown["verdict"], strict=True)))
    if skipped.any():
        yield f"Not applicable: {listed(checks.index[skipped], len(checks))}."


def ranking_report(table: Comparison, level: float) -> Report:
    """The ranking, then the report of its best model."""
    lead, name = Picture.of(table.plot(), "AIC differences. Shorter is better."), table.index[0]
    best, (headline, weight) = fit_report(table.fits[name], level), findings.ranking_sentences(table)
    fits = {own: fit.model for own, fit in table.fits.items()}
    calls = "".join(f"{own!r}: {methods.model_call('fit', fit.options)},\n" for own, fit in fits.items())
    scope = f"The tables, plots and checks below are those of “{name}”."
    return replace(
        best,
        title="Models compared",
        headline=headline,
        finding=[
            f"{weight} What follows is under that model.",
            best.headline,
            *best.finding,
            *map(Caution, table.notes),
        ],
        lead=lead,
        tables=[Table("Models, best first", table), scope, *best.tables],
        plots=[*filter(None, [best.lead]), *best.plots],
        methods=methods.ranking_methods(fits, name, level),
        reproduce=in_python(f"ranking = outof.compare({{\n{indent(calls, '    ')}}})"),
    )
