"""Choose a design for the hyperparameters, lay it out around their posterior's modes, and evaluate it.

Distances are in sds of a normal fitted at the mode. A drop is the fall in log density from the mode.
"""

from heapq import heappop, heappush

import numpy as np

from outof.arrays import FloatArray
from outof.errors import OutofError
from outof.posterior.bayesian_model import BayesianModel
from outof.posterior.hyperparameters.density import HyperDensity, HyperNode
from outof.posterior.hyperparameters.designs import AxialDesign, GridDesign, HyperDesign, HyperNormal
from outof.posterior.hyperparameters.importance_design import importance_design
from outof.posterior.hyperparameters.modes import Peak, find_peaks
from outof.progress import Advance

_MANY_ROWS = 5_000  # with more, a node is dear and the posterior nearly normal, so fewer nodes serve
_MOST_NODES = 1_200  # each costs a run of expectation propagation
# By the number of hyperparameters: the grid's step, and the drop where it ends. More cost too many nodes.
_GRIDS = {1: (0.7, 10.0), 2: (1.1, 9.0), 3: (1.35, 9.0)}
_LARGE_EXTRA_STEP, _LARGE_LESS_DROP = 0.3, 2  # the grid for many rows is coarser and shorter
_NORMAL_STEP, _NORMAL_SCALE = 1.4, 0.06  # the step that is enough where both sides' scales are this near 1
_LAST_STEP_DROP = 2  # the grid grows from nodes this far above its end, since their neighbours lie lower
_COARSENING = 1.4  # of a grid that came to too many nodes
_AXIAL_SQUARE, _LEAST_AXIAL_SQUARE = 1.1, 3  # per axis: over 1 leaves the centre weight; 3 is Gauss-Hermite's
_OUTER_STEP, _MOST_INNER_STEP = 3.0, 2.2  # an axis's second pair of nodes lies well apart from its first
_NEARLY_NORMAL, _CURVATURE_TOLERANCE = 0.12, 0.2  # allowed in the cubic and quadratic terms of an axis
_SCALE_LIMITS, _MOST_GRID_SCALE = (0.3, 2.0), 1.3  # one flat or steep side must not set an axis's scale alone
_LEAST_DROP = 1e-3  # stands in where a side does not fall at all
_MOST_MOVES, _MOST_RESCALING = 11, 4  # in recentring; a move trusts a curvature within this factor of 1
_NEAR_MODE, _NEAR_MODE_LARGE = 1.0, 0.4  # fewer nodes need a better centre


def explore(bayesian: BayesianModel, advance: Advance) -> HyperDesign:
    """The cheapest design that suits the posterior, with the density evaluated at its nodes."""
    size = bayesian.size
    if not size:
        node = HyperDensity(bayesian, np.eye(0), advance).at(np.empty(0))
        return GridDesign(HyperNormal(node.hyper, np.eye(0)), (_evaluated(node),))
    peaks = find_peaks(bayesian)
    density, large = HyperDensity(bayesian, peaks[0].information, advance), bayesian.node_cost > _MANY_ROWS
    normals = [HyperNormal.of(peak.hyper, peak.information) for peak in peaks]
    reach = max(_LEAST_AXIAL_SQUARE, _AXIAL_SQUARE * size) ** 0.5
    normal, drops = _recentre(density, normals[0], reach, _NEAR_MODE_LARGE if large else _NEAR_MODE)
    if large and size > 1 and len(peaks) == 1 and (axial := _axial_design(density, normal, reach)):
        return axial
    # The sd that each side of each axis suggests. A grid follows the steeper side, and sampling the gentler.
    scales = np.clip(reach / np.sqrt(2 * np.maximum(drops, _LEAST_DROP)), *_SCALE_LIMITS)
    if size in _GRIDS:
        return _grid_design(density, normal, scales, peaks, large)
    return importance_design(
        density, [normal.widened(scales.max(axis=1)[:, None]), *normals[1:]], _MOST_NODES
    )


def _evaluated(node: HyperNode) -> HyperNode:
    if not node.sites:
        raise OutofError(
            "The posterior cannot be evaluated near its mode. Simplify the model or narrow its priors."
        )
    return node


def _along_axes(density: HyperDensity, normal: HyperNormal, steps: list[float]) -> list[HyperNode]:
    return [density.at(normal.centre + step * axis) for axis in normal.axes for step in steps]


def _recentre(
    density: HyperDensity, normal: HyperNormal, reach: float, near: float
) -> tuple[HyperNormal, FloatArray]:
    """Move from Laplace's mode to within `near` sds of ours. Also the drops there at ±reach, (axes, 2)."""
    for moves in range(_MOST_MOVES + 1):
        top = _evaluated(density.at(normal.centre)).value
        ends = [node.value for node in _along_axes(density, normal, [-reach, reach])]
        drops = top - np.reshape(ends, (-1, 2))
        if not np.isfinite(drops).all() or moves == _MOST_MOVES:
            break
        curvatures = np.maximum(drops.sum(axis=1) / reach**2, 1 / _MOST_RESCALING)
        shift = (drops[:, 0] - drops[:, 1]) / (2 * reach * curvatures)
        centre = normal.unstandardise(shift)
        if np.abs(shift).max() < near or not density.at(centre).value > top:
            break
        normal = HyperNormal(centre, normal.axes / np.sqrt(np.minimum(curvatures, _MOST_RESCALING))[:, None])
    return normal, drops


def _axial_design(density: HyperDensity, normal: HyperNormal, reach: float) -> AxialDesign | None:
    """None unless the posterior is close to a normal."""
    other = _OUTER_STEP if reach < _MOST_INNER_STEP else reach / 2
    steps = [-reach, reach, -other, other]
    nodes = (density.at(normal.centre), *_along_axes(density, normal, steps))
    design = AxialDesign(normal, nodes, np.array(steps))
    if not np.isfinite(design.values).all():
        return None
    below, above, far_below, far_above = design.profiles(np.array([-1.0, 1, -2, 2])[:, None])
    cubic, curvatures = (far_above - far_below - 2 * (above - below)) / 12, -(above + below)
    regular = (np.abs(cubic) * 3**1.5 < 2 * _NEARLY_NORMAL) & (np.abs(curvatures - 1) < _CURVATURE_TOLERANCE)
    return design if regular.all() else None


def _grid_design(
    density: HyperDensity, normal: HyperNormal, scales: FloatArray, peaks: list[Peak], large: bool
) -> GridDesign:
    """A grid that is fine enough for the sharpest peak, or else the finest that is affordable."""
    normal = normal.widened(np.minimum(scales.min(axis=1), _MOST_GRID_SCALE)[:, None])
    if len(peaks) > 1:
        normal = HyperNormal.of(normal.centre, _sharpest(normal.axes, peaks[1:]))
    step, drop = _GRIDS[len(scales)]
    if large:
        step, drop = step + _LARGE_EXTRA_STEP, drop - _LARGE_LESS_DROP
    if len(scales) == 1 and len(peaks) == 1 and np.abs(scales - 1).max() < _NORMAL_SCALE:
        step = _NORMAL_STEP
    while not (grid := _fill_grid(density, normal.widened(step), peaks, drop)):
        step *= _COARSENING
    return grid


def _sharpest(axes: FloatArray, peaks: list[Peak]) -> FloatArray:
    """An information that is no less than that of the axes or of any peak, in any direction."""
    for peak in peaks:
        eigenvalues, vectors = np.linalg.eigh(axes @ peak.information @ axes.T)
        axes = (vectors / np.sqrt(np.maximum(eigenvalues, 1))).T @ axes
    return np.asarray(np.linalg.inv(axes.T @ axes))


def _fill_grid(
    density: HyperDensity, normal: HyperNormal, peaks: list[Peak], drop: float
) -> GridDesign | None:
    """Spread from the peaks, highest first, until the density has dropped. None if that takes too long."""
    nodes: dict[tuple[int, ...], HyperNode] = {}
    frontier: list[tuple[float, tuple[int, ...]]] = []

    def visit(standard: FloatArray) -> None:
        if (cell := tuple(np.rint(standard).astype(int).tolist())) not in nodes:
            nodes[cell] = density.at(normal.unstandardise(np.array(cell)))
            heappush(frontier, (-nodes[cell].value, cell))

    for hyper in (normal.centre, *(peak.hyper for peak in peaks[1:])):
        visit(normal.standardise(hyper))
    moves, top = np.kron(np.eye(len(normal.centre)), [[1], [-1]]), -np.inf
    while frontier and -frontier[0][0] > top - drop + _LAST_STEP_DROP:
        _, cell = heappop(frontier)
        top = max(top, nodes[cell].value)
        for move in moves:
            visit(cell + move)
        if len(nodes) > _MOST_NODES:
            return None
    return GridDesign(normal, tuple(nodes.values()))
