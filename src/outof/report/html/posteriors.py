"""The report of a posterior."""

from collections.abc import Mapping
from functools import partial

from outof.posterior.evaluator import PosteriorEvaluator
from outof.posterior.reported import ReportedQuantities
from outof.priors import Prior
from outof.report.html import findings, methods
from outof.report.html.fits import CAPTIONS
from outof.report.html.pages import Content, Report, cautions, in_python, picture
from outof.report.plots.estimates import coefficients_plot
from outof.report.plots.model import model_plot
from outof.report.plots.posterior import PLOTS
from outof.report.text.blocks import Table
from outof.report.text.posterior import posterior_summary

_FAILED = "The computation did not converge, so do not rely on its numbers."
_CRITERIA = {"mlik": "log marginal likelihood", "dic": "DIC", "waic": "WAIC", "log_cpo": "sum of log CPO"}
_CAPTIONS = CAPTIONS | {
    "fixed": "The coefficients' posteriors, with any proper priors.",
    "priors": "The hyperparameters. Where a posterior follows its prior, the data said little.",
    "ppc": "Posterior predictive check. In a good fit, nearly every bar ends within its range.",
}


def posterior_report(
    evaluator: PosteriorEvaluator,
    reported: ReportedQuantities,
    flags: dict[str, str],
    priors: Mapping[str, Prior],
    level: float,
) -> Report:
    options, likelihood, family = evaluator.options, evaluator.likelihood, evaluator.options.family_title
    headline, *sentences = findings.posterior_sentences(reported, level) if evaluator.converged else [_FAILED]
    criteria = Table("Criteria", reported.criteria.table().rename(_CRITERIA).to_frame().T)

    def pictures(*kinds: str) -> list[Content]:
        draws = [
            partial(PLOTS[kind], reported, None) if kind in PLOTS else partial(model_plot, evaluator, kind)
            for kind in kinds
        ]
        return [picture(draw, _CAPTIONS[kind]) for draw, kind in zip(draws, kinds, strict=True)]

    return Report(
        title=methods.model_title(f"Bayesian {family}", reported.bayesian.design),
        subtitle=options.formula,
        headline=headline,
        finding=[*sentences, *cautions(flags)],
        lead=picture(
            partial(coefficients_plot, findings.medians(reported, level), likelihood.link.name, level),
            "The coefficients' posterior medians.",
        ),
        tables=[*posterior_summary(options, reported, {}, level).blocks, criteria],
        plots=pictures("fixed", *(["priors"] if reported.hyper_names else []), "observed"),
        checks=pictures("ppc", "residuals"),
        methods=methods.posterior_methods(options, reported, level),
        reproduce=_reproduce(evaluator, priors),
    )


def _reproduce(evaluator: PosteriorEvaluator, priors: Mapping[str, Prior]) -> list[Content]:
    notes = [
        f"outof.inla made this fit with {name}={getattr(term, setting)} for {term.design.group}, "
        "which outof.bayes lacks."
        for term in evaluator.model.terms
        for name, setting in (("constr", "centred"), ("scale.model", "scaled"))
        if getattr(term, setting, None) != getattr(type(term), setting, None)
    ]
    call = methods.model_call("bayes", evaluator.options, **({"priors": priors} if priors else {}))
    return [*in_python(f"posterior = {call}"), *notes]
