"""What a reader of a posterior should know."""

from outof.basis import orthogonalise
from outof.errors import listed
from outof.posterior.hyperparameters.designs import ImportanceDesign
from outof.posterior.joint import JointPosterior

_LEAST_DRAWS = 1_500
_LEAST_NODES = 15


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
    return (
        f"The data cannot tell {listed(names)} from the other columns, so only the priors do."
        if names
        else ""
    )


def _not_converged(joint: JointPosterior) -> str:
    unsettled = joint.weights @ [not node.converged for node in joint.hyper_design.nodes]
    if unsettled > 0.02:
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
    blocks = joint.sample.blocks.items()
    return float(1 / sum(joint.weights[index] ** 2 * (weights @ weights) for index, (_, weights) in blocks))
