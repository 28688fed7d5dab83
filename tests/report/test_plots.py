import io
import pickle
import re
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import special

import outof
from outof.report.plots.figures import literal
from outof.report.plots.intervals import Scale
from outof.report.plots.model import KINDS
from outof.report.plots.residuals import _envelope

RESPONSE = "cbind(y, n - y) ~ "


@pytest.fixture(scope="module")
def coral():
    data, formula = outof.datasets.load("coral_like"), RESPONSE + "fert_temp * treatment + time + (1 | site)"
    return outof.fit(formula, data, dispformula="~ fert_temp", nagq=1, inference="asymptotic")


def texts(figure):
    """What a reader sees. Mathematics would be split into letters."""
    picture = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture, format="svg")
    found = ElementTree.fromstring(picture.getvalue()).iterfind(".//{*}text")
    return [(node.text or "").replace("\u200b", "") for node in found]


def segments(ax):
    return np.array(ax.collections[-1].get_segments())


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_draws_in_the_given_axes_with_labels(coral, kind):
    ax = Figure().subplots()
    assert coral.plot(kind, ax=ax) is ax.figure
    assert ax.has_data()
    assert ax.get_xlabel()
    assert ax.get_ylabel()


def test_tables_and_distributions_draw_in_the_given_axes(coral, results):
    index = outof.dispersion_index(
        RESPONSE + "time + fert_temp + treatment", outof.datasets.load("coral_like")
    )
    assert [ax.get_yscale() for ax in index.plot().axes] == ["log"] * 4
    for result in (
        index,
        coral.emmeans("treatment | fert_temp"),
        results["ranking"],
        outof.distributions.compois(3, 1),
    ):
        ax = Figure().subplots()
        assert result.plot(ax=ax) is ax.figure
        assert ax.has_data()
        assert ax.get_xlabel()
        assert ax.get_ylabel()


def test_the_groups_show_the_data_and_the_marginal_means():
    data = outof.datasets.load("three_groups")
    fit = outof.fit(RESPONSE + "group", data, "cmb", dispformula="~ group")
    ax, means = fit.plot().axes[0], fit.emmeans("group", type="response").table()
    x, y = ax.collections[0].get_offsets().T
    assert np.array_equal(means["group"][np.round(x)], data["group"])
    assert np.allclose(y, data["y"] / data["n"])
    assert np.allclose(segments(ax)[:, :, 1], means[["lower", "upper"]])
    forest = fit.plot("dispersion").axes[0]
    assert np.allclose(segments(forest)[:, :, 0], fit.dispersion()[["lower", "upper"]])
    assert forest.lines[0].get_label() == "binomial"
    assert forest.lines[0].get_xdata()[0] == 1


def test_each_curve_is_its_own_level_s(coral):
    fit = coral.update(RESPONSE + "fert_temp * time")
    for line in fit.plot("effect").axes[0].lines:
        rows = pd.DataFrame({"time": line.get_xdata(), "fert_temp": line.get_label()})
        assert np.allclose(line.get_ydata(), fit.predict(rows)["estimate"])


def test_a_rootogram_counts_rows_by_their_weights():
    data = outof.datasets.load("saxony")
    fit = outof.fit(RESPONSE + "1", data, "binomial", weights="freq")
    ax = fit.plot("rootogram").axes[0]
    expected = data["freq"].sum() * outof.distributions.betabinom(12, fit.fitted().iloc[0], 0).pmf(data["y"])
    assert np.allclose([bar.get_height() ** 2 for bar in ax.patches], data["freq"])
    assert np.allclose(ax.lines[0].get_ydata() ** 2, expected)


def test_the_envelope_holds_whole_samples_at_its_level():
    samples = np.sort(np.random.default_rng(5).normal(size=(4000, 60)))
    lower, upper = _envelope(np.arange(1.0, 61), 60, 0.95)
    assert ((lower < samples) & (samples < upper)).all(axis=1).mean() == pytest.approx(0.95, abs=0.02)


def test_the_residuals_of_a_mixed_model_keep_their_spread():
    """Measured from the modes, they would have an sd of about 0.75 here."""
    rng = np.random.default_rng(2)
    ids = np.arange(800) // 2
    data = {"id": ids, "n": np.full(800, 40), "y": rng.binomial(40, special.expit(rng.normal(size=400)[ids]))}
    points = outof.fit(RESPONSE + "(1 | id)", data, "binomial").plot("residuals").axes[0].collections[0]
    assert points.get_offsets()[:, 1].std() == pytest.approx(1, abs=0.07)


def test_the_mass_is_the_distribution_s():
    lines = outof.distributions.cmb(30, 0.5, [0.4, 3]).plot().axes[0].lines
    assert [line.get_label() for line in lines] == ["ν = 0.4", "ν = 3"]
    assert np.allclose(lines[1].get_ydata(), outof.distributions.cmb(30, 0.5, 3).pmf(np.arange(31)))
    wide = outof.distributions.betabinom(10**6, 0.1, 0.01).plot().axes[0].lines[0]
    assert np.trapezoid(wide.get_ydata(), wide.get_xdata()) == pytest.approx(1, abs=0.001)


def test_names_stay_text_and_infinite_estimates_are_arrowheads(results, awkward):
    fit = results["fit"]
    index = outof.dispersion_index(RESPONSE + "`$a$ <b>`", awkward)
    forests = [fit.plot("dispersion"), fit.emmeans("$a$ <b>").plot(), index.plot()]
    for figure in (fit.plot(), *forests):
        assert {"<script>", "$x^$", "_under", "$a$ <b>"} <= set(texts(figure))
    for figure, marker in zip(forests, "><<", strict=True):
        assert marker in [line.get_marker() for line in figure.axes[0].lines]
    assert "_under" in texts(fit.update(". ~ . + x", dispformula="~ 1").plot("effect"))  # in a legend


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.text("$\\_^{}a<&", min_size=1, max_size=8))
def test_any_label_reads_as_it_was_written(text):
    figure = Figure()
    figure.text(0, 0, literal(text))
    assert texts(figure) == [text]


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.lists(st.sampled_from([-np.inf, np.inf, np.nan, 0, 1e-9, 0.5, 3, 1e12]), min_size=3, max_size=3),
        min_size=1,
        max_size=4,
    ),
    st.booleans(),
)
def test_an_axis_is_finite_and_holds_every_finite_estimate(rows, log):
    values = np.sort(np.abs(rows) if log else rows)[:, [1, 0, 2]]
    low, high = Scale("", log, reference=1).edges(values)
    estimates = values[np.isfinite(values[:, 0]) & (values[:, 0] != 0), 0]
    assert (0 if log else -np.inf) < low < high < np.inf
    assert ((low <= estimates) & (estimates <= high)).all()


def test_many_rows_make_few_marks_and_an_outlier_still_shows():
    rng = np.random.default_rng(3)
    x = rng.normal(size=30_000)
    data = pd.DataFrame({"x": x, "n": 200, "y": rng.binomial(200, special.expit(x / 4 - 2))})
    data.loc[0, "y"] = 200
    fit = outof.fit(RESPONSE + "x", data, "binomial")
    for kind in ("effect", "observed", "residuals", "qq"):
        ax = fit.plot(kind).axes[0]
        assert sum(len(marks.get_offsets()) for marks in ax.collections) < 4000
        assert kind in ("effect", "observed") or "^" in [line.get_marker() for line in ax.lines]
    assert any(re.fullmatch(r"a random [\d,]+ of 30,000 rows", text) for text in texts(fit.plot()))


def test_a_figure_shows_in_a_notebook_and_a_window(coral, monkeypatch):
    from matplotlib import pyplot

    figure, shown = coral.plot("qq"), []
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert pickle.loads(pickle.dumps(figure)).axes
    assert not pyplot.get_fignums()
    pyplot.switch_backend("agg")
    monkeypatch.setattr(pyplot, "show", lambda: shown.append(pyplot.gcf()))
    figure.show()
    pyplot.close(figure)
    assert shown == [figure]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "qqplot"}, "Choose from"),
        ({"x": "tme"}, "Did you mean 'time'"),
        ({"kind": "effect", "x": "treatment"}, "is a factor"),
        ({"kind": "qq", "by": "treatment"}, "Leave them out"),
        ({"x": "time", "by": "time"}, "both"),
        ({"ax": [1]}, "one matplotlib Axes"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_bad_requests_are_refused(coral, arguments, message):
    with pytest.raises(outof.OutofError, match=message):
        coral.plot(**arguments)


def test_what_a_model_lacks_is_refused(results):
    binomial = results["ranking"].fits["binomial"]
    tests = outof.lrt(binomial, results["ranking"].fits["cmb"])
    for draw in (lambda: binomial.plot("dispersion"), lambda: binomial.plot("ranef"), tests.plot):
        with pytest.raises(outof.OutofError, match=r"has no|needs a ranking"):
            draw()


@pytest.mark.parametrize(
    ("family", "left", "arguments", "percent"),
    [
        ("betabinomial", RESPONSE, {"type": "response"}, True),
        ("betabinomial", RESPONSE, {"type": "link"}, False),
        ("betabinomial", RESPONSE, {"type": "response", "component": "zi"}, True),
        ("compois", RESPONSE, {"type": "response"}, True),
        ("compois", RESPONSE, {"type": "response", "component": "disp"}, False),
        ("compois", "y ~ ", {"type": "response"}, False),
    ],
)
def test_only_means_that_are_proportions_are_drawn_in_percent(family, left, arguments, percent):
    fit = outof.fit(left + "root", outof.datasets.load("orob2"), family, ziformula="~ 1")
    ax = fit.emmeans("1", **arguments).plot().axes[0]
    assert ax.xaxis.get_major_formatter()(0.5).endswith("%") == percent
