"""Simulated tables that several test files share."""

import numpy as np
import pandas as pd
from scipy.special import expit

RESPONSE = "cbind(y, n - y) ~ "
AS_GLMMTMB = {"nagq": 1, "inference": "asymptotic"}


def herds(seed=0, rows=120, rho=0.08, zeros=0.0, sd=0.6):
    """Overdispersed counts, with random intercepts and slopes by `id` and intercepts by `site`."""
    rng = np.random.default_rng(seed)
    unit, site, time = np.arange(rows) % (rows // 8), rng.integers(6, size=rows), np.arange(rows) * 4 // rows
    x, arm, n = rng.normal(size=rows), rng.integers(3, size=rows), rng.integers(8, 40, rows)
    effects = rng.normal(0, sd, (3, rows))
    mean = expit(-0.4 + 0.3 * arm + effects[0, unit] + effects[1, site] + (0.5 + effects[2, unit] / 2) * x)
    p = rng.beta(mean * (1 / rho - 1), (1 - mean) * (1 / rho - 1)) if rho else mean
    y = rng.binomial(n, p) * (rng.random(rows) >= zeros)
    labels = {"arm": np.array(list("abc"))[arm], "id": [f"u{own}" for own in unit], "site": site}
    return pd.DataFrame({"y": y, "n": n, "x": x, "time": [f"t{own}" for own in time], **labels})
