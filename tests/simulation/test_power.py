import json

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import outof
from outof import parallel
from outof.cli import main
from outof.options import Options
from outof.simulation.stated import as_truth, blank_design
from outof.simulation.studies import Template

TWO = {"group": ["a", "b"]}
STATED = {"coef": [-1, 0.5], "seed": 1}


@pytest.fixture(scope="module")
def curve():
    sizes = {"donors": [12, 48], "trials": [10, 1000, 100_000], "n_sim": 150, "false_positives": False}
    return outof.power("~ group", TWO, rho=0.03, inference="asymptotic", **sizes, **STATED)


def test_power_follows_the_variance_of_a_donor(curve):
    table, means = curve.table, special.expit([-1, -0.5])
    variance = (
        (1 + (table.trials - 1) * 0.03) / table.trials * (1 / (means * (1 - means))).sum() * 2 / table.donors
    )
    errors = table.bias_se * np.sqrt(150)
    np.testing.assert_allclose(errors, np.sqrt(variance), rtol=0.2)
    assert (table.bias.abs() < 3.5 * table.bias_se).all()
    large = table.donors == 48
    expected = stats.norm.cdf(0.5 / np.sqrt(variance) - 1.96)
    np.testing.assert_allclose(table.power[large], expected[large], atol=0.1)


def test_the_plot_has_a_line_for_each_number_of_donors(curve):
    (ax,) = curve.plot().axes
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["48", "12"]
    assert list(ax.containers[0][0].get_ydata()) == list(curve.table.power[:3])
    assert "group[b]" in ax.get_ylabel()
    assert "group[b] = 0.5" in repr(curve)


def test_a_wrong_analysis_shows_in_false_positives_and_coverage():
    arguments = {"rho": 0.05, "donors": 8, "trials": 500, "n_sim": 150, **STATED}
    right = outof.power("~ group", TWO, **arguments).table.iloc[0]
    wrong = outof.power("~ group", TWO, analysis={"family": "binomial"}, **arguments).table.iloc[0]
    assert right.false_positive < 0.1 < 0.55 < wrong.false_positive
    assert wrong.coverage < 0.45 < 0.9 < right.coverage
    assert right.power_se == pytest.approx(np.sqrt(right.power * (1 - right.power) / 150))


def test_a_row_depends_on_neither_the_cores_nor_the_other_rows(monkeypatch):
    arguments = {"family": "binomial", "trials": 20, "n_sim": 12, **STATED}
    alone = outof.power("~ group", TWO, donors=6, cores=1, **arguments).table
    monkeypatch.setattr(parallel, "_BATCH_SECONDS", 1e-9)
    monkeypatch.setattr(parallel, "_SECONDS_WORTH_WORKERS", 0)
    shared = outof.power("~ group", TWO, donors=[4, 6], cores=2, **arguments).table
    assert list(shared.iloc[1]) == list(alone.iloc[0])


@pytest.mark.parametrize(
    ("formula", "arguments"),
    [
        ("cbind(y, f) ~ scale(x)", {"family": "binomial"}),
        ("y ~ x", {"family": "binomial", "trials": 40, "weights": "w"}),
        ("y ~ x", {"family": "binomial", "trials": [40] * 6}),
        ("cbind(y, f) ~ x", {"family": "compois"}),
        ("y ~ x + offset(log(n))", {"family": "compois"}),
    ],
)
def test_a_pilot_is_resized_however_it_gave_its_trials(formula, arguments):
    data = pd.DataFrame({"y": [1, 7, 3, 12, 6, 15], "x": range(6), "n": 40, "w": [1, 2] * 3})
    fit = outof.fit(formula, data.assign(f=40 - data.y), **arguments)
    table = outof.power(fit, donors=36, trials=[40, 4000], n_sim=20, seed=1, false_positives=False).table
    assert (table.bias.abs() < 4 * table.bias_se).all()
    assert table.bias_se[0] / table.bias_se[1] == pytest.approx(10, rel=0.6)
    np.testing.assert_allclose(
        table.effect, fit.fixef().estimate.iloc[1], rtol=0.1 if "scale" in formula else 1e-6
    )


def test_a_pilots_variances_are_not_the_small_ones_of_maximum_likelihood():
    data = {"y": [2000, 3100, 2500, 4000, 5200, 4400], "group": list("aaabbb"), "id": list("uvwxyz")}
    fit = outof.fit("y ~ group + (1 | id)", data, "binomial", trials=10_000)
    theta = [fitted.estimates.parameters[-1] for fitted in (as_truth(fit.model, {}), fit.model)]
    assert (theta[0] / theta[1]) ** 2 == pytest.approx(6 / 4, rel=0.03)


def test_donors_are_repeated_whole_and_in_proportion():
    frame = pd.DataFrame({"donor": np.repeat(list("pqr"), 4), "group": np.repeat(list("aba"), 4)})
    frame = frame.assign(sample=np.arange(12) // 2, batch=np.tile([0, 1], 6))
    truth = blank_design(Options("~ group + (1 | donor) + (1 | sample) + (1 | batch)", trials=5), frame)
    with pytest.raises(outof.OutofError, match="unit="):
        Template.of(truth, None, True)
    study = Template.of(truth, "donor", True).study(11, 70)
    assert study.groupby("group").donor.nunique().to_dict() == {"a": 7, "b": 4}
    assert set(study.groupby("donor").size()) == {4}
    assert (study["sample"].nunique(), study.batch.nunique(), set(study["(n)"])) == (22, 2, {70})


def test_a_factor_is_tested_whole_and_then_by_coefficient():
    design = {"group": list("abc") * 2, "donor": list("pppqqq")}
    arguments = {"coef": [0, 0, 1.5], "sd": 0.5, "donors": 6, "trials": 100, "n_sim": 10, "seed": 1}
    table = outof.power("~ group + (1 | donor)", design, "binomial", **arguments).table.set_index("term")
    assert list(table.index) == ["group", "group[b]", "group[c]"]
    assert table.power["group"] == table.power["group[c]"] == 1
    assert table.power["group[b]"] <= 0.3
    assert table.false_positive.max() <= 0.3


def test_failed_fits_and_infinite_estimates_are_counted():
    with pytest.warns(outof.OutofWarning) as caught:
        table = outof.power("~ group", TWO, "binomial", coef=[-3, 1], trials=5, n_sim=30, seed=1).table
    assert table.infinite[0] + table.failed[0] >= 25
    assert table.power[0] <= 0.1
    assert "infinite" in " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"donors": 1}, "donors"),
        ({"donors": [4.5]}, "whole number"),
        ({"donors": []}, "whole number"),
        ({"donors": 10**8}, "fewer donors"),
        ({"trials": 0}, "trials"),
        ({"test": "grp"}, "Did you mean 'group'"),
        ({"unit": "group"}, "not a grouping"),
        ({"level": 95}, "level"),
        ({"analysis": {"formula": "~ 1"}}, "cannot estimate"),
        ({"analysis": {"famly": "cmb"}}, "not known"),
        ({"component": "zi"}, "no component"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(outof.OutofError, match=message):
        outof.power("~ group", TWO, **{"rho": 0.1, "trials": 10, "donors": 8, **STATED, **changes})


def test_the_command_gives_the_same_table(capsys, tmp_path):
    options = "--between group=b,a --coef -1 0.5 --rho 0.05 --donors 6 --trials 20 200 --n-sim 5 --seed 1"
    assert (
        main(["power", "~ group", *options.split(), "--format", "json", "--plot", str(tmp_path / "p.svg")])
        == 0
    )
    design = {"group": pd.Categorical(["b", "a"], ["b", "a"])}
    table = outof.power("~ group", design, rho=0.05, donors=6, trials=[20, 200], n_sim=5, **STATED).table
    assert json.loads(capsys.readouterr().out)["power"] == table.to_dict("records")
    assert "<svg" in (tmp_path / "p.svg").read_text()


def test_the_command_takes_a_pilot_or_a_paired_design(capsys):
    pilot = ["power", str(outof.datasets.path("orob2")), "cbind(y, n - y) ~ root", "--pilot", "--n-sim", "2"]
    assert main(pilot) == 0
    assert "Power to detect root" in capsys.readouterr().out
    options = (
        "--within t=pre,post --family binomial --coef 0 1 --sd donor=0.5 --donors 5 --trials 50 --n-sim 2"
    )
    assert main(["power", "~ t + (1 | donor)", *options.split()]) == 0
    assert "t[post] = 1" in capsys.readouterr().out
    assert main(["power", "~ t"]) == 2
