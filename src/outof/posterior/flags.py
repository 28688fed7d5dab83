"""The flags that warn a reader of a posterior: rows left out, aliased columns, a rough integration."""

from outof.basis import orthogonalise
from outof.errors import listed
from outof.posterior.hyperparameters.importance_design import ImportanceDesign
from outof.posterior.joint import JointPosterior

_LEAST_DRAWS, _LEAST_NODES = 1_500, 15  # effective numbers, below which Monte Carlo error shows
_MOST_UNSETTLED = 0.02  # of the weight: nodes far in the tails may fail without moving a summary


def find_flags(joint: JointPosterior) -> dict[str, str]:
    sentences = {
        "rows_dropped": _rows_dropped(joint),
        "rank_deficient": _rank_deficient(joint),
        "not_converged": _not_converged(joint),
    }
    return {flag: sentence for flag, sentence in sentences.items() if sentence}


def _rows_dropped(joint: JointPosterior) -> str:
    dropped = joint.bayesian.design.dropped_in_words
    return f"The posterior leaves out {dropped}." if dropped else ""


def _rank_deficient(joint: JointPosterior) -> str:
    bayesian, names = joint.bayesian, []
    for part in bayesian.design.parts.values():
        names += orthogonalise(part.matrix[bayesian.weights > 0]).aliased(part.names)
    sentence = f"The data cannot tell {listed(names)} from the other columns, so only the priors do."
    return sentence if names else ""


def _not_converged(joint: JointPosterior) -> str:
    unsettled = joint.weights @ [not node.converged for node in joint.hyper_design.nodes]
    if unsettled > _MOST_UNSETTLED:
        cause = "The approximation of the latent field did not settle"
    elif isinstance(joint.hyper_design, ImportanceDesign) and 1 / (joint.weights**2).sum() < _LEAST_NODES:
        cause = "The posterior of the hyperparameters is too irregular for its design"
    elif joint.sample and _effective_draws(joint) < _LEAST_DRAWS:
        cause = "The posterior is far from normal in too many directions"
    else:
        return ""
    return f"{cause}, so these results are rough. Simplify the model, or give it narrower priors."


def _effective_draws(joint: JointPosterior) -> float:
    assert joint.sample
    by_node = joint.sample.by_node.items()
    return float(1 / sum(joint.weights[index] ** 2 * (weights @ weights) for index, (_, weights) in by_node))
