"""Published figures, each matched to its last digit, give or take one."""

import numpy as np
import pytest

import outof

FORMULA = "cbind(y, n - y) ~ group"
AS_GLMMTMB = {"nagq": 1, "inference": "asymptotic"}
GROUPS = ["over", "binomial", "under"]


def assert_figures(got, published):
    for value, figure in zip(np.ravel(got), published.split(), strict=True):
        digits = len(figure.partition(".")[2])
        assert round(value, digits) == pytest.approx(float(figure), abs=1.001 * 10**-digits)


def test_beta_binomial_arithmetic():
    betabinom = outof.distributions.betabinom
    assert_figures([betabinom(100, 0.1, 0.05).var(), betabinom(100, 0.1, 0.05).std()], "53.55 7.318")
    assert betabinom(1, 0.1, 0.05).var() == pytest.approx(0.09)
    assert_figures([betabinom(20, 0.15, rho).var() for rho in (0.02, 0)], "3.519 2.55")
    assert_figures(betabinom(2, 0.2, 0.2).pmf([0, 1, 2]), "0.672 0.256 0.072")


def test_eight_donors():
    data = outof.datasets.load("donors")
    table = outof.sensitivity(FORMULA, data, "group", **AS_GLMMTMB)[
        ["estimate", "se", "statistic", "p_value"]
    ]
    assert_figures(table.loc["donor-level"], "0.38193 0.3582 1.066 0.2863")
    assert_figures(table.loc["binomial"], "0.38193 0.2203 1.734 0.0829")
    means = outof.fit(FORMULA, data, "binomial", **AS_GLMMTMB).emmeans("group", type="response")
    assert_figures(means.pairs(reverse=True)["estimate"], "1.465")


@pytest.fixture(scope="module")
def data():
    """The three groups of Bogomolovas, "Conway-Maxwell-Binomial regression" (2026)."""
    return outof.datasets.load("three_groups")


@pytest.fixture(scope="module")
def fits(data):
    fits = outof.compare_families(FORMULA, data, "~ group", **AS_GLMMTMB).fits
    modelled = {name.partition(",")[0]: fit for name, fit in fits.items() if "," in name}
    return modelled | {"binomial": fits["binomial"]}


def test_three_groups_variances(data):
    assert_figures(data.groupby("group")["y"].var()[GROUPS], "17.68898 10.44379 2.79548")
    index = outof.dispersion_index(FORMULA, data).set_index("group")
    assert_figures(index.loc[GROUPS, "estimate"], "2.366 1.393 0.373")


def test_three_groups_nu(fits):
    nu = fits["cmb"].dispersion().set_index("group").loc[GROUPS, ["estimate", "lower", "upper"]]
    assert_figures(nu, "0.410 0.281 0.598  0.714 0.494 1.030  2.791 1.947 4.000")


def test_three_groups_phi(fits):
    phi = fits["betabinomial"].dispersion().set_index("group")["phi"]
    assert_figures(phi[GROUPS[:2]], "20.982 76.442")
    assert phi["under"] == np.inf


@pytest.mark.parametrize(
    ("family", "widths"),
    [
        ("binomial", "0.0461 0.0461 0.0462"),
        ("betabinomial", "0.0701 0.0541 0.0462"),
        ("cmb", "0.0701 0.0542 0.0279"),
    ],
)
def test_three_groups_widths_of_the_means(fits, family, widths):
    table = fits[family].emmeans("group", type="response").table().set_index("group")
    assert_figures((table["upper"] - table["lower"])[GROUPS], widths)


def test_three_groups_aic(fits):
    aic = [fits[family].aic for family in ("cmb", "compois", "binomial", "betabinomial")]
    assert_figures(aic, "894.63 901.93 945.45 917.32")


def test_coral_from_the_workbook():
    """The workflow of the same post, on simulated counts in its design."""
    sheet = outof.read_table(outof.datasets.path("coral_like.xlsx"), sheet="GLM models data 2014")
    coral = sheet.assign(
        y=sheet["2 Cells"] + sheet["4 Cells"] + sheet["More Cells"],
        fert_temp="t" + sheet["Temp"].astype(str),
        treatment="O" + sheet["Temp O"].astype(str) + "S" + sheet["Temp S"].astype(str),
    )
    screen = outof.dispersion_index("y ~ fert_temp + time + treatment", coral, trials="total")
    formula = "y ~ fert_temp * time * treatment + (1 | Site)"
    ranking = outof.compare_families(formula, coral, "~ fert_temp * treatment", trials="total", **AS_GLMMTMB)
    cmb = ranking.fits["cmb, dispersion ~ fert_temp * treatment"]
    nu = cmb.dispersion()
    means = {
        name: fit.emmeans("fert_temp * treatment", at={"time": 1.25}, type="response").table()
        for name, fit in ranking.fits.items()
    }
    widths = {name: (table["upper"] - table["lower"]).mean() for name, table in means.items()}
    pairs = cmb.emmeans("treatment", at={"time": 1.25, "fert_temp": "t30"}, type="response").pairs()

    assert len(screen) == 32
    assert screen["estimate"].groupby(screen["fert_temp"]).median().is_monotonic_increasing
    assert ranking["converged"].all()
    assert sorted(ranking["n_params"]) == [17, 18, 18, 18, 25, 25, 25]
    assert len(nu) == 8
    assert ((nu["lower"] < nu["estimate"]) & (nu["estimate"] < nu["upper"])).all()
    assert widths["binomial"] < widths["cmb"]
    assert all(np.allclose(own["estimate"], means["cmb"]["estimate"], atol=0.03) for own in means.values())
    tidy = outof.fit(
        "cbind(y, n - y) ~ fert_temp * time * treatment + (1 | site)",
        outof.datasets.load("coral_like"),
        "cmb",
        dispformula="~ fert_temp * treatment",
        **AS_GLMMTMB,
    )
    expected = tidy.emmeans("treatment | fert_temp", type="response").pairs().query("fert_temp == 't30'")
    assert len(pairs) == 6
    assert np.allclose(pairs[["estimate", "p_value"]], expected[["estimate", "p_value"]], rtol=1e-3)
