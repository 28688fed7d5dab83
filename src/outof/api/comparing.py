"""Setting fits side by side."""

from collections.abc import Mapping

import pandas as pd

from outof.api.result import Fit
from outof.errors import OutofError
from outof.inference.comparison import criteria_table


def compare(fits: Mapping[str, Fit]) -> pd.DataFrame:
    """Rank fits to the same rows by AIC, best first."""
    if not (isinstance(fits, Mapping) and fits and all(isinstance(fit, Fit) for fit in fits.values())):
        raise OutofError('compare takes named fits, as in compare({"binomial": first, "cmb": second}).')
    return criteria_table({name: fit.model for name, fit in fits.items()})
