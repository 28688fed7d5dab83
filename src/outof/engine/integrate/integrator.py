"""The choice of how the latent field is integrated out of the likelihood."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from outof.engine.integrate.laplace import LaplaceObjective
from outof.engine.integrate.quadrature import MAX_NODES, QuadratureObjective
from outof.engine.model import Model
from outof.engine.objective import FixedEffects, Objective


@dataclass(frozen=True)
class Integrator(ABC):
    """A method with its settings. Fits by equal integrators, or by accurate ones, can be compared."""

    def objective(self, model: Model) -> Objective:
        """The marginal log-likelihood of this model, or of one that was pinned or refitted from it."""
        return self._integrating(model) if model.field else FixedEffects(model)

    @property
    @abstractmethod
    def title(self) -> str: ...

    @property
    def is_accurate(self) -> bool:
        """Whether its settings were refined until more would change nothing."""
        return False

    @property
    def is_exhausted(self) -> bool:
        """Whether that refinement stopped at its limit instead."""
        return False

    @abstractmethod
    def _integrating(self, model: Model) -> Objective: ...


@dataclass(frozen=True)
class Laplace(Integrator):
    """A normal curve at the mode of the random effects."""

    @property
    def title(self) -> str:
        return "Laplace approximation"

    def _integrating(self, model: Model) -> Objective:
        return LaplaceObjective(model)


@dataclass(frozen=True)
class Quadrature(Integrator):
    """For one scalar random effect. `refined` says that `nodes` was raised until more changed nothing."""

    nodes: int
    refined: bool = False

    @property
    def title(self) -> str:
        return f"adaptive quadrature, {self.nodes} nodes"

    @property
    def is_accurate(self) -> bool:
        return self.refined

    @property
    def is_exhausted(self) -> bool:
        return self.refined and self.nodes == MAX_NODES

    def _integrating(self, model: Model) -> Objective:
        return QuadratureObjective(model, self.nodes, self.refined)
