import pytest

import outof


@pytest.mark.parametrize(
    ("name", "terms", "family"), [("cbpp", "period + (1 | herd)", "betabinomial"), ("rats", "group", "cmb")]
)
def test_a_mode_is_where_its_density_peaks(name, terms, family):
    posterior = outof.bayes("cbind(y, n - y) ~ " + terms, outof.datasets.load(name), family)
    for term, row in posterior.summary_fixed.iterrows():
        density = posterior.marginals_fixed[term]
        assert row["mode"] == pytest.approx(density["x"][density["y"].idxmax()], abs=0.15 * row["sd"])
    for table in (posterior.summary_linear_predictor, posterior.summary_fitted_values):
        assert table["mode"].between(table["0.025quant"], table["0.975quant"]).all()
