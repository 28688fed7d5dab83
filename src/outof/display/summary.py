"""The summary of a fit."""

from collections.abc import Iterator

import numpy as np

from outof.display.text import Text, number, paragraph, printable, section
from outof.inference.coefficients import coefficient_table
from outof.inference.comparison import aic, bic
from outof.inference.dispersion import dispersion_table
from outof.inference.fitted import Fitted
from outof.inference.variances import variance_table

_MOST_ROWS = 20
_FAILED = (
    "NOT CONVERGED: the optimiser stopped short of a maximum, so do not rely on the numbers below. "
    "Simplify the model, starting with its random effects, dispformula or ziformula."
)
_SCALES = {"rho": "0 is binomial; larger is more variable", "nu": "1 is {}; larger is less variable"}


def fit_summary(fitted: Fitted, flags: dict[str, str], level: float) -> Text:
    blocks = [] if fitted.estimates.converged else [paragraph(_FAILED)]
    blocks += ["\n".join(_heading(fitted)), *_tables(fitted, level)]
    blocks.append(paragraph(f"Intervals are {100 * level:g}%. Reference: {fitted.reference.description}."))
    blocks += [paragraph(f"{flag}: {sentence}") for flag, sentence in flags.items()]
    return Text("\n\n".join(blocks))


def family_title(fitted: Fitted) -> str:
    title = "quasi-binomial" if fitted.options.is_quasi else fitted.likelihood.family.title
    title = title if title.startswith("Conway") else title.lower()
    return f"zero-inflated {title}" if fitted.likelihood.zero_inflated else title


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


def _heading(fitted: Fitted) -> Iterator[str]:
    options, design = fitted.options, fitted.design
    groups = {term.group: len(term.levels) for part in design.parts.values() for term in part.random}
    sizes = [
        f"{fitted.n_obs:,} observations",
        *(f"{size:,} levels of {name}" for name, size in groups.items()),
    ]
    lines = {
        "Family": f"{family_title(fitted)}, {fitted.likelihood.link.name} link",
        "Formula": options.formula,
        "Dispersion": options.dispformula if "disp" in design.parts else None,
        "Extra zeros": options.ziformula if "zi" in design.parts else None,
        "Method": method_title(fitted),
        "Data": ", ".join(sizes),
    }
    yield from (f"{name + ':':<13}{printable(text)}" for name, text in lines.items() if text)
    if options.is_quasi:
        yield f"{'Fit:':<13}no log-likelihood or AIC, since the quasi-binomial has no likelihood"
    else:
        yield (
            f"{'Fit:':<13}log-likelihood {fitted.estimates.loglik:.2f}, AIC {aic(fitted):.2f}, "
            f"BIC {bic(fitted):.2f}, {fitted.n_params} parameters"
        )


def _tables(fitted: Fitted, level: float) -> Iterator[str]:
    likelihood, parts = fitted.likelihood, fitted.design.parts
    yield _coefficients(fitted, "cond", f"Conditional model ({likelihood.link.name} scale)", level)
    if fitted.estimates.model.field:
        table = variance_table(fitted, level, brief=True)
        unused = [
            name
            for name, plain in (("component", "cond"), ("partner", None))
            if table[name].isin([plain]).all()
        ]
        yield section("Random effects", table.drop(columns=unused), _MOST_ROWS)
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
            yield section(f"Dispersion ({name}: {meaning})", table)
    if "zi" in parts:
        yield _coefficients(fitted, "zi", "Zero-inflation model (logit scale)", level)


def _coefficients(fitted: Fitted, component: str, title: str, level: float) -> str:
    table = coefficient_table(fitted, component, level, most_profiles=_MOST_ROWS)
    if np.isinf(table["estimate"]).sum() > _MOST_ROWS:
        title += "; fixef() also tests and bounds the infinite estimates"
    if np.isinf(table["df"].dropna()).all():
        return section(title, table.drop(columns="df").rename(columns={"statistic": "z"}))
    return section(title, table.rename(columns={"statistic": "t"}))
