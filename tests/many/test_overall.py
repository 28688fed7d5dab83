"""The overall test: its level, its power, and what it does not depend on."""

import numpy as np
import pandas as pd
import pytest
from many.studies import census, outcomes, two_groups

import outof
from outof.many import overall

DESIGN = {"donor": list("pqrstu") * 2, "cage": list("kkllmmnnoovv"), "age": np.arange(12) * 7 % 12}
FORMULAS = ["~ x", "~ x + age", "~ x + donor", "~ x + (1 | donor)", "~ x + (1 | cage)"]


def study(seed, formula="~ x", **arguments):
    counts, samples = census(seed, "aaaaaabbbbbb", **arguments)
    return counts, formula, samples.assign(**DESIGN)


def overall_of(counts, formula, samples):
    return outof.abundance(counts, formula, samples=samples, test="x", contrasts="none").overall


@pytest.mark.parametrize("formula", FORMULAS)
def test_no_order_of_samples_types_or_levels_matters(formula):
    counts, _, samples = study(1)
    if formula == "~ x + age":
        samples["x"] = list("abc") * 4
    shuffled = counts.sample(frac=1, random_state=1).iloc[:, ::-1]
    first, second = (
        overall_of(counts, formula, samples),
        overall_of(shuffled, formula, samples.replace({"a": "z", "p": "y"})),
    )
    assert first.index.tolist() == ["x"]
    assert second["diffuse_p_value"].item() == pytest.approx(first["diffuse_p_value"].item(), rel=1e-6)
    assert second["p_value"].item() == pytest.approx(first["p_value"].item(), rel=0.01)


@pytest.mark.parametrize("formula", ["~ x", "~ x + age", "~ x + donor", "~ x + (1 | cage)"])
def test_the_diffuse_test_is_uniform_under_unequal_depth_and_nuisance_effects(formula, monkeypatch):
    monkeypatch.setattr(overall, "_MOST_DRAWS", 200)
    counts, _, samples = study(0)
    design = outof.abundance(counts, formula, samples=samples, test="x").study
    layout, rng, p_values = overall._layout(design.design, design.tested), np.random.default_rng(0), []
    trials = np.repeat([[300], [3000]], 6, axis=0) * np.ones(30, int)
    for _ in range(100):
        logits = np.linspace(-7, -3, 30) + rng.normal(0, 0.5, (12, 30))
        for name in filter(formula.__contains__, ("donor", "cage")):
            logits += rng.normal(0, 0.7, (6, 30))[pd.factorize(samples[name])[0]]
        logits += np.outer(samples["age"], rng.normal(0, 0.1, 30)) * ("age" in formula)
        successes = rng.binomial(trials, np.exp(np.minimum(logits, 0)))
        seen = successes.any(axis=0)
        p_values.append(
            overall._diffuse_p_value(overall._scores(successes[:, seen], trials[:, seen]), layout)
        )
    assert np.mean(np.less(p_values, 0.05)) <= 0.1
    assert 0.35 < np.mean(p_values) < 0.7


@pytest.mark.parametrize("sds", [(1, 2.5), (2.5, 1)])
def test_unequal_spread_in_unequal_groups_is_not_taken_for_a_change(sds, monkeypatch):
    monkeypatch.setattr(overall, "_MOST_DRAWS", 200)
    y, n = outcomes(1, 30, 5)
    study = outof.fit_many(y, n, "~ x", {"x": np.repeat(["a", "b"], [6, 24])}).study
    layout, rng = overall._layout(study.design, study.tested), np.random.default_rng(0)
    scores = rng.normal(size=(40, 30, 400)) * np.repeat(sds, [6, 24])[:, None]
    assert sum(overall._diffuse_p_value(each, layout) < 0.05 for each in scores) <= 6


def test_small_changes_in_every_type_are_found_though_no_type_stands_out():
    folds = dict(enumerate(np.resize([1.15, 1 / 1.15], 100)))
    found = pd.concat([overall_of(*study(seed, folds=folds, types=100)) for seed in range(5)])
    assert found["p_value"].median() < 0.05 < found["single_p_value"].median()


def test_one_strongly_changed_type_is_found_among_three_against_three():
    counts, samples = census(1, "aaabbb", {20: 8}, types=40)
    assert overall_of(counts, "~ x", samples)["p_value"].item() < 0.01


def test_many_outcomes_are_read_once_and_only_some_of_them(monkeypatch):
    monkeypatch.setattr(overall, "_MOST_OUTCOMES", 100)
    y, n = outcomes(1, count=300, effect=0.2)
    y = np.where(np.arange(300) % 8 == np.arange(8)[:, None], np.nan, y)
    widths, scores = [], overall._scores
    monkeypatch.setattr(overall, "_scores", lambda y, n: widths.append(y.shape[1]) or scores(y, n))
    result, backwards = (outof.fit_many(y[:, ::step], n[:, ::step], "~ x", two_groups(4)) for step in (1, -1))
    assert widths == []
    assert result.overall.equals(result.overall)
    assert widths == [100]
    assert backwards.overall["diffuse_p_value"].item() == pytest.approx(
        result.overall["diffuse_p_value"].item()
    )


def test_with_nothing_to_test_there_is_no_p_value():
    y, n = outcomes(1, count=3)
    assert outof.fit_many(0 * y, n, "~ x", two_groups(4)).overall.isna().all(axis=None)
