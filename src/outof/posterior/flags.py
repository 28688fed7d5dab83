"""The flags that warn a reader of a posterior: rows left out, aliased columns, a rough integration."""

from outof.basis import orthogonalise
from outof.errors import listed
from outof.posterior.hyperparameters.importance_design import ImportanceDesign
from outof.posterior.joint import JointPosterior

_LEAST_DRAWS, _LEAST_NODES = 1_500, 15  # effective numbers, below which Monte Carlo error shows
_MOST_UNSETTLED = 0.02  # of the weight: nodes far in the tails may fail without moving a summary


def find_flags(joint: JointPosterior) -> dict[str, str]:
    bayesian, flags, aliased = joint.bayesian, {}, []
    if dropped := bayesian.design.dropped_in_words:
        flags["rows_dropped"] = f"The posterior leaves out {dropped}."
    for part in bayesian.design.parts.values():
        aliased += orthogonalise(part.matrix[bayesian.weights > 0]).aliased(part.names)
    if aliased:
        flags["rank_deficient"] = (
            f"The data cannot tell {listed(aliased)} from the other columns, so only the priors do."
        )
    if sentence := _not_converged(joint):
        flags["not_converged"] = sentence
    return flags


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
