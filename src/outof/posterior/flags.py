"""What a reader of a posterior should know."""

import numpy as np

from outof.basis import orthogonalise
from outof.errors import listed
from outof.posterior.hyperparameters.designs import Cloud
from outof.posterior.solution import Solution

_LEAST_DRAWS = 1_500
_LEAST_STATIONS = 15


def find_flags(solution: Solution) -> dict[str, str]:
    sentences = {
        "rows_dropped": _rows_dropped(solution),
        "rank_deficient": _rank_deficient(solution),
        "not_converged": _not_converged(solution),
    }
    return {flag: sentence for flag, sentence in sentences.items() if sentence}


def _rows_dropped(solution: Solution) -> str:
    dropped = solution.problem.design.dropped
    return f"The posterior leaves out {' and '.join(map(str, dropped))}." if dropped else ""


def _rank_deficient(solution: Solution) -> str:
    problem, names = solution.problem, []
    for part in problem.design.parts.values():
        names += np.array(part.names)[~orthogonalise(part.matrix[problem.weights > 0]).kept].tolist()
    return (
        f"The data cannot tell {listed(names)} from the other columns, so only the priors do."
        if names
        else ""
    )


def _not_converged(solution: Solution) -> str:
    unsettled = solution.weights @ [not station.converged for station in solution.hyper_design.stations]
    if unsettled > 0.02:
        cause = "The approximation of the latent field did not settle"
    elif isinstance(solution.hyper_design, Cloud) and 1 / (solution.weights**2).sum() < _LEAST_STATIONS:
        cause = "The posterior of the hyperparameters is too irregular for its design"
    elif solution.sample and _effective_draws(solution) < _LEAST_DRAWS:
        cause = "The posterior is far from normal in too many directions"
    else:
        return ""
    return f"{cause}, so these results are rough. Simplify the model, or give it narrower priors."


def _effective_draws(solution: Solution) -> float:
    assert solution.sample
    blocks = solution.sample.blocks.items()
    return float(
        1 / sum(solution.weights[index] ** 2 * (weights @ weights) for index, (_, weights) in blocks)
    )
