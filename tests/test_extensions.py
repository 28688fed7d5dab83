"""A family and a covariance structure that the package has never seen go through every public method."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import outof
from outof.families import FAMILIES, Dispersion, Link
from outof.families.betabinomial import BetaBinomial
from outof.families.links import LOG
from outof.report.plots.model import KINDS
from outof.terms import STRUCTURES, RandomTerm, VarianceParameter


class NegativeLog(Link):
    name, domain, rising = "log", (0.0, np.inf), False

    def forward(self, mu):
        return -LOG.forward(mu)

    def inverse(self, eta):
        return LOG.inverse(-eta)

    def slope(self, eta):
        return -LOG.slope(-eta)


class SigmaBetaBinomial(BetaBinomial):
    """The beta-binomial as gamlss has it, with sigma = 1/phi."""

    name, title = "sigmabinomial", "sigma-binomial"
    dispersions = {  # noqa: RUF012
        "log": Dispersion(
            parameter="sigma", symbol="σ", scale=NegativeLog(), modelled="phi", link=LOG,
            quantity="the precision 1/sigma", baseline=0, limits=(-30, 80),
        )
    }  # fmt: skip


class SharedVariance(RandomTerm):
    """Independent effects with one standard deviation."""

    structure = "shared"
    parameters = (VarianceParameter("sd"),)

    @property
    def scaling(self):
        return np.eye(self.slots)

    def factor(self, theta):
        return theta[0] * np.eye(self.slots), np.eye(self.slots)[None]

    def theta_for(self, natural):
        return natural


@pytest.fixture(scope="module", autouse=True)
def registered():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FAMILIES, "sigmabinomial", SigmaBetaBinomial())
        patch.setitem(STRUCTURES, "shared", SharedVariance)
        yield


RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"g": np.arange(240) // 12, "arm": list("abc") * 80, "x": RNG.normal(size=240), "n": 30})
MEANS = expit(0.4 * DATA["x"] + RNG.normal(0, 0.6, 60)[DATA.groupby(["g", "arm"]).ngroup()])
DATA["y"] = RNG.binomial(30, RNG.beta(10 * MEANS, 10 * (1 - MEANS)))
FIXED = "cbind(y, n - y) ~ arm + x + "
TOY, SAME = FIXED + "shared(0 + arm | g)", FIXED + "(1 | g:arm)"


def test_a_fit_equals_that_of_the_same_model_in_the_usual_words():
    toy = outof.fit(TOY, DATA, "sigmabinomial", nagq=1)
    same = outof.fit(SAME, DATA, "betabinomial", nagq=1)
    assert toy.update(nagq="auto").loglik == pytest.approx(same.update(nagq="auto").loglik, abs=0.1)
    assert toy.loglik == pytest.approx(same.loglik) and toy.n_params == same.n_params
    assert toy.fixef().to_numpy() == pytest.approx(same.fixef().to_numpy(), rel=2e-3)
    assert toy.dispersion()["estimate"].item() == pytest.approx(1 / same.dispersion()["phi"].item(), rel=1e-4)
    ends = ["estimate", "lower", "upper"]
    assert toy.varcorr()[ends].iloc[0].to_numpy() == pytest.approx(
        same.varcorr()[ends].iloc[0].to_numpy(), rel=2e-3
    )
    assert toy.predict().to_numpy() == pytest.approx(same.predict().to_numpy(), rel=2e-3)
    assert toy.anova()["p_value"].to_numpy() == pytest.approx(same.anova()["p_value"].to_numpy(), rel=0.02)
    assert list(toy.drop1().index) == ["arm", "x"] and toy.confint("profile").notna().all(axis=None)
    assert toy.confint("bootstrap", n_sim=39, seed=1, cores=1).notna().all(axis=None)
    assert "problem" not in set(toy.check()["status"]) and toy.residuals().std() < 1.2
    assert outof.lrt(toy.update(FIXED + "1", family="binomial"), toy)["p_value"].iloc[1] < 1e-6
    assert outof.compare({"toy": toy, "same": same})["delta_aic"].max() < 1e-4


@pytest.mark.parametrize("verb", [outof.fit, outof.bayes])
def test_the_shared_methods(verb, tmp_path):
    model = pickle.loads(pickle.dumps(verb(TOY, DATA, "sigmabinomial", dispformula="~ arm")))
    assert "sigma-binomial" in str(model) and "sigma" in str(model).replace("sigma-", "")
    assert model.varcorr()["estimate"].iloc[:3].tolist() == [pytest.approx(0.6, abs=0.15)] * 3
    assert model.dispersion()["estimate"].between(0.04, 0.25).all() and len(model.ranef()) == 60
    assert model.emtrends("1", "x").table()["estimate"].item() == pytest.approx(0.4, abs=0.1)
    for component in ("cond", "disp"):
        assert (
            model.emmeans("arm", None, "response", component, random="average")
            .pairs()["estimate"]
            .gt(0)
            .all()
        )
    assert model.predict(DATA[:3].assign(g=99), interval="prediction").notna().all(axis=None)
    assert model.simulate(2, seed=1, random="new").le(30).all(axis=None)
    assert all(model.plot(kind).axes for kind in KINDS)
    page = model.report(tmp_path / "toy.html").read_text(encoding="utf-8")
    assert "sigma-binomial" in page and "Not drawn" not in page


def test_priors_go_by_the_new_names():
    priors = {"sigma": outof.priors.Fixed(0.1), "g": outof.priors.PC(1, 0.01)}
    posterior = outof.bayes(TOY, DATA, "sigmabinomial", priors=priors)
    assert posterior.dispersion()["estimate"].item() == pytest.approx(0.1)
    assert list(posterior.summary_hyperpar.index) == ["Precision for g", "SD for g"]
    assert posterior.criteria().notna().all() and posterior.plot("priors").axes


def test_a_boundary_is_flagged_in_the_new_words():
    flags = outof.fit(TOY, DATA.assign(y=15 + DATA.index % 2), "sigmabinomial").flags
    assert (
        "so sigma is 0" in flags["dispersion_boundary"] and "variance of g is 0" in flags["variance_boundary"]
    )


def test_power():
    stated = {"coef": [0, 0, 0, 0.5], "sigma": 0.1, "sd": 0.6}
    power = outof.power(TOY, DATA, "sigmabinomial", test="x", donors=10, n_sim=20, seed=1, cores=1, **stated)
    assert power.table["power"].item() > 0.9 and power.table["failed"].item() == 0
