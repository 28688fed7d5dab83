import numpy as np
import pandas as pd
import pytest
from scipy import signal, special, stats
from simulated import RESPONSE

import outof


def panel(seed, units=1, times=80, corr=0.0, sd=0.5, season=0.0):
    rng = np.random.default_rng(seed)
    series = signal.lfilter([np.sqrt(1 - corr**2)], [1, -corr], rng.normal(size=(units, times + 20)))[:, 20:]
    unit, time = np.divmod(np.arange(units * times), times)
    logit = rng.normal(0, 0.7, units)[unit] + sd * series.ravel() + season * (time % 12 == 0)
    data = pd.DataFrame({"y": rng.binomial(300, special.expit(logit)), "n": 300, "t": time, "id": unit})
    return data.sample(frac=1, random_state=seed)


def row(terms, data, family=None, **arguments):
    return outof.fit(RESPONSE + terms, data, family).check(**arguments).loc["autocorrelation"]


def test_a_named_time_shows_the_correlation_and_a_series_mends_it():
    data = panel(0, times=200, corr=0.7)
    fit = outof.fit(RESPONSE + "1", data)
    assert fit.check().status["autocorrelation"] == "skipped"
    found = fit.check(time="t").loc["autocorrelation"]
    residuals = fit.residuals("pearson").sort_index()
    assert found.estimate == pytest.approx(residuals.autocorr(), abs=0.02)
    assert found.status == "problem"
    assert "ar1(t)" in found.verdict
    assert row("ar1(t)", data, "binomial").status == "ok"


def test_dates_and_numbered_labels_are_times():
    data = panel(1, corr=0.5)
    data["the day"], data["label"] = (
        pd.Timestamp("2024-01-01") + pd.to_timedelta(data.t, "D"),
        "w" + data.t.astype(str),
    )
    assert len({row("1", data, time=name).p_value for name in ("t", "the day", "label")}) == 1


def test_each_group_has_a_series_of_its_own():
    data = panel(2, 30, 8, corr=0.7)
    found = row("(1 | id)", data, time="t")
    assert found.status == "problem"
    assert "ar1(t + 0 | id)" in found.verdict
    assert row("factor(id)", data, time="t", by="id").status == "problem"
    robust = outof.fit(RESPONSE + "1", data, cluster="id").check(time="t")
    assert robust.status["autocorrelation"] == "skipped"


def test_a_series_that_lacks_its_season_is_caught():
    found = row("ar1(t)", panel(3, times=360, corr=0.6, sd=0.2, season=0.8), "binomial")
    assert found.status == "problem"
    assert "12 values of t apart" in found.verdict


@pytest.mark.parametrize("terms", ["factor(id)", "(1 | id)"])
def test_what_a_group_takes_from_a_short_series_is_no_correlation(terms):
    found = pd.DataFrame(
        [row(terms, panel(seed, 20, 4, sd=0), "binomial", time="t", by="id") for seed in range(30)]
    )
    assert (found.p_value < 0.05).sum() <= stats.binom.ppf(0.995, 30, 0.05)
    assert abs(found.estimate.mean()) < 0.06  # plain residuals have −1/3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"time": "week"}, "week"),
        ({"by": "id"}, "time="),
        ({"time": "word"}, "order"),
        ({"time": "gap"}, "no value"),
    ],
)
def test_a_bad_time_is_refused(arguments, words):
    data = panel(4, times=9)
    data = data.assign(word=list("abcdefghi"), gap=data.t.mask(data.t == 3))
    with pytest.raises(outof.OutofError, match=words):
        row("1", data, **arguments)


def test_a_series_times_are_not_levels():
    data = panel(5, 3, 20, corr=0.5)
    fit = outof.fit(RESPONSE + "ar1(t + 0 | id)", data, "binomial", nagq=1)
    found = fit.check().loc["few_groups"]
    assert (found.status, found.estimate) == ("ok", 3)
    assert "3 levels" in found.verdict
    assert "20 time points" in found.verdict
    assert "id has only 3 levels" in fit.update(". ~ (1 | id) + .").check().verdict["few_groups"]


def test_a_short_epidemic_does_not_hide_its_own_correlation():
    month = np.arange(24)
    data = pd.DataFrame({"t": month, "n": 30_000, "y": np.rint(60 + 2500 * np.exp(-((month - 9) ** 2) / 6))})
    found = row("t", data, "binomial", time="t")
    assert found.estimate > 0.8
    assert found.p_value < 0.002
