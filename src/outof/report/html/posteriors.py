"""The report of a posterior."""

from functools import partial
from typing import TYPE_CHECKING

from outof.report.html import findings, methods
from outof.report.html.pages import Content, Report
from outof.report.html.parts import cautions, in_python, picture, without_flags
from outof.report.plots.estimates import coefficients_plot
from outof.report.text.blocks import Table, family_words

if TYPE_CHECKING:
    from outof.api.results.posterior import Posterior

_FAILED = "The computation did not converge, so do not rely on its numbers."
_CRITERIA = {"mlik": "log marginal likelihood", "dic": "DIC", "waic": "WAIC", "log_cpo": "sum of log CPO"}
_CAPTIONS = {
    "fixed": "The coefficients' posteriors, with any proper priors.",
    "priors": "The hyperparameters. Where a posterior follows its prior, the data said little.",
    "observed": "Observed against expected. A good fit scatters evenly about the dashed line.",
    "ppc": "Posterior predictive check. In a good fit, nearly every bar ends within its range.",
    "residuals": "Residuals against the expected count. A good fit shows no trend.",
}


def posterior_report(posterior: "Posterior", level: float) -> Report:
    reported, options, flags = posterior.reported, posterior.options, posterior.flags
    likelihood = reported.problem.likelihood
    family = family_words(likelihood.family, likelihood.zero_inflated)
    headline, *sentences = findings.posterior_sentences(reported, level) if posterior.converged else [_FAILED]
    criteria = Table("Criteria", posterior.criteria().rename(_CRITERIA).to_frame().T)

    def pictures(*kinds: str) -> list[Content]:
        return [picture(partial(posterior.plot, kind), _CAPTIONS[kind]) for kind in kinds]

    return Report(
        title=methods.model_title(f"Bayesian {family}", reported.problem.design),
        subtitle=options.formula,
        headline=headline,
        finding=[*sentences, *cautions(flags)],
        lead=picture(
            partial(coefficients_plot, findings.medians(reported, level), likelihood.link.name, level),
            "The coefficients' posterior medians.",
        ),
        tables=[*without_flags(posterior.summary(level).blocks, flags), criteria],
        plots=pictures("fixed", *["priors"] * bool(reported.hyper_names), "observed"),
        checks=pictures("ppc", "residuals"),
        methods=methods.posterior_methods(options, reported, family, level),
        reproduce=_reproduce(posterior),
    )


def _reproduce(posterior: "Posterior") -> list[Content]:
    priors = {"priors": posterior.given_priors} if posterior.given_priors else {}
    settings = {"constr": posterior.conventions.centred, "scale.model": posterior.conventions.scaled}
    notes = [
        f"outof.inla made this fit with {name}={own[term.group]} for {term.group}, which outof.bayes lacks."
        for term in (covariance.term for covariance in posterior.solution.problem.covariances)
        for name, own in settings.items()
        if term.group in own and own[term.group] != term.structure.startswith("rw")
    ]
    return [*in_python(f"posterior = {methods.model_call('bayes', posterior.options, **priors)}"), *notes]
