"""The summary of a fit."""

from collections.abc import Iterator

import numpy as np

from outof.estimands.dispersion import dispersion_table
from outof.inference.coefficients import coefficient_table
from outof.inference.comparison import aic, bic
from outof.inference.fitted import Fitted
from outof.inference.intervals.variances import variance_table
from outof.report.text.blocks import Block, Facts, Summary, Table, family_words
from outof.report.text.tables import number

_MOST_ROWS = 20
_FAILED = (
    "NOT CONVERGED: the optimiser stopped short of a maximum, so do not rely on the numbers below. "
    "Simplify the model, starting with its random effects, dispformula or ziformula."
)
_SCALES = {"rho": "0 is binomial; larger is more variable", "nu": "1 is {}; larger is less variable"}


def fit_summary(fitted: Fitted, flags: dict[str, str], level: float) -> Summary:
    blocks: list[Block] = [] if fitted.estimates.converged else [_FAILED]
    blocks += [_heading(fitted), *_tables(fitted, level)]
    blocks.append(f"Intervals are {100 * level:g}%. Reference: {fitted.reference.description}.")
    return Summary.of([*blocks, *(f"{flag}: {sentence}" for flag, sentence in flags.items())])


def family_title(fitted: Fitted) -> str:
    likelihood = fitted.likelihood
    return (
        "quasi-binomial"
        if fitted.options.is_quasi
        else family_words(likelihood.family, likelihood.zero_inflated)
    )


def method_title(fitted: Fitted) -> str:
    method = fitted.estimates.method
    if fitted.options.is_quasi:
        return "quasi-likelihood"
    if method.reml:
        return "REML (Laplace approximation)"
    if not fitted.estimates.model.field:
        return "maximum likelihood"
    integration = (
        "Laplace approximation" if method.nodes == 1 else f"adaptive quadrature, {method.nodes} nodes"
    )
    return f"maximum likelihood ({integration})"


def _heading(fitted: Fitted) -> Facts:
    options, design = fitted.options, fitted.design
    sizes = [
        f"{fitted.n_obs:,} observations",
        *(f"{size:,} levels of {name}" for name, size in design.group_sizes.items()),
    ]
    lines = {
        "Family": f"{family_title(fitted)}, {fitted.likelihood.link.name} link",
        "Formula": options.formula,
        "Dispersion": options.dispformula if "disp" in design.parts else None,
        "Extra zeros": options.ziformula if "zi" in design.parts else None,
        "Method": method_title(fitted),
        "Data": ", ".join(sizes),
    }
    if options.is_quasi:
        lines["Fit"] = "no log-likelihood or AIC, since the quasi-binomial has no likelihood"
    else:
        lines["Fit"] = (
            f"log-likelihood {fitted.estimates.loglik:.2f}, AIC {aic(fitted):.2f}, "
            f"BIC {bic(fitted):.2f}, {fitted.n_params} parameters"
        )
    return Facts(lines)


def _tables(fitted: Fitted, level: float) -> Iterator[Block]:
    likelihood, parts = fitted.likelihood, fitted.design.parts
    yield _coefficients(fitted, "cond", f"Conditional model ({likelihood.link.name} scale)", level)
    if fitted.estimates.model.field:
        table = variance_table(fitted, level, brief=True)
        unused = [
            name
            for name, plain in (("component", "cond"), ("partner", None))
            if table[name].isin([plain]).all()
        ]
        yield Table("Random effects", table.drop(columns=unused), _MOST_ROWS)
    if (scale := fitted.estimates.scale) is not None:
        yield f"Dispersion: the variance is {number(scale)} times the binomial's (Pearson chi-squared / df)"
    if name := likelihood.family.dispersion:
        if parts["disp"].terms:
            parameter = "phi" if name == "rho" else name
            scale_name = f"log {parameter}" if likelihood.displink.name == "log" else parameter
            yield _coefficients(fitted, "disp", f"Dispersion model ({scale_name})", level)
        table = dispersion_table(fitted, level).drop(columns="at_boundary").rename(columns={"estimate": name})
        meaning = _SCALES[name].format("binomial" if likelihood.family.bounded else "Poisson")
        if len(table) > _MOST_ROWS:
            least, most = number(table[name].min()), number(table[name].max())
            yield f"Dispersion: {name} runs from {least} to {most} ({meaning})"
        else:
            yield Table(f"Dispersion ({name}: {meaning})", table)
    if "zi" in parts:
        yield _coefficients(fitted, "zi", "Zero-inflation model (logit scale)", level)


def _coefficients(fitted: Fitted, component: str, title: str, level: float) -> Table:
    table = coefficient_table(fitted, component, level, most_profiles=_MOST_ROWS)
    if np.isinf(table["estimate"]).sum() > _MOST_ROWS:
        title += "; fixef() also tests and bounds the infinite estimates"
    if np.isinf(table["df"].dropna()).all():
        return Table(title, table.drop(columns="df").rename(columns={"statistic": "z"}))
    return Table(title, table.rename(columns={"statistic": "t"}))
