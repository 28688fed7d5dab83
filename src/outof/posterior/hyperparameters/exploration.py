"""Choose a design for the hyperparameters, and evaluate it."""

from collections.abc import Iterator
from heapq import heappop, heappush

import numpy as np

from outof.arrays import FloatArray
from outof.errors import OutofError
from outof.posterior.bayesian_model import BayesianModel
from outof.posterior.hyperparameters.density import HyperDensity, HyperNode
from outof.posterior.hyperparameters.designs import (
    AxialDesign,
    GridDesign,
    HyperDesign,
    HyperNormal,
    ImportanceDesign,
)
from outof.posterior.hyperparameters.modes import Peak, find_peaks
from outof.posterior.hyperparameters.sequences import even_normals

# By the number of hyperparameters: the lattice's step in sds, and the drop in log density where it ends.
_LATTICES = {1: (0.7, 10.0), 2: (1.1, 9.0), 3: (1.35, 9.0)}
_NORMAL_STEP = 1.4  # enough where the posterior is all but normal
_MOST_NODES = 1_200
_MOST_GROUPS = 12
_MANY_ROWS = 5_000
_NEARLY_NORMAL = 0.12  # departure of the log density from a parabola, at the star's inner points
_CLOUD_ROWS = 600_000  # nodes times rows


def explore(bayesian: BayesianModel) -> HyperDesign:
    size, rows = bayesian.size, len(bayesian.weights)
    if not size:
        node = HyperDensity(bayesian, np.eye(0)).at(np.empty(0))
        return GridDesign(HyperNormal(node.hyper, np.eye(0)), (_evaluated(node),))
    peaks = find_peaks(bayesian)
    density, large = (
        HyperDensity(bayesian, peaks[0].information),
        rows * 4 ** len(bayesian.model.latent_predictors) > 4 * _MANY_ROWS,
    )
    reach = max(3, 1.1 * size) ** 0.5
    normal, drops = _recentre(
        density, _normal(peaks[0].hyper, peaks[0].information), reach, 0.4 if large else 1.0
    )
    if large and size > 1 and len(peaks) == 1 and (star := _star(density, normal, reach)):
        return star
    # Each axis takes the scale of its steeper side for a lattice, and of its gentler side for a cloud.
    scales = np.clip(reach / np.sqrt(2 * np.maximum(drops, 1e-3)), 0.3, 2.0)
    if size not in _LATTICES:
        others = [*(_normal(peak.hyper, peak.information) for peak in peaks[1:]), *_shelves(density, normal)]
        return _cloud(density, HyperNormal(normal.centre, normal.axes * scales.max(axis=1)[:, None]), others)
    axes = normal.axes * np.minimum(scales.min(axis=1), 1.3)[:, None]
    if len(peaks) > 1:
        axes = _normal(normal.centre, _sharpest(axes, peaks[1:])).axes
    step, drop = _LATTICES[size]
    step, drop = (step + 0.3, drop - 2) if large else (step, drop)
    if size == 1 and len(peaks) == 1 and np.abs(scales - 1).max() < 0.06:
        step = _NORMAL_STEP
    while not (lattice := _lattice(density, HyperNormal(normal.centre, step * axes), peaks, drop)):
        step *= 1.4
    return lattice


def _evaluated(node: HyperNode) -> HyperNode:
    if not node.sites:
        raise OutofError(
            "The posterior cannot be evaluated near its mode. Simplify the model or narrow its priors."
        )
    return node


def _normal(centre: FloatArray, information: FloatArray) -> HyperNormal:
    """Axes as close to the coordinates' own as are uncorrelated."""
    scales = information.diagonal() ** -0.5
    bends, axes = np.linalg.eigh(information * scales * scales[:, None])
    return HyperNormal(centre, (axes / np.sqrt(bends)) @ axes.T * scales)


def _sharpest(axes: FloatArray, peaks: list[Peak]) -> FloatArray:
    """An information that is no less than any peak's, in any direction."""
    for peak in peaks:
        bends, turned = np.linalg.eigh(axes @ peak.information @ axes.T)
        axes = (turned / np.sqrt(np.maximum(bends, 1))).T @ axes
    return np.asarray(np.linalg.inv(axes.T @ axes))


def _along_axes(density: HyperDensity, normal: HyperNormal, steps: list[float]) -> list[HyperNode]:
    return [density.at(normal.centre + step * axis) for axis in normal.axes for step in steps]


def _recentre(
    density: HyperDensity, normal: HyperNormal, reach: float, near: float
) -> tuple[HyperNormal, FloatArray]:
    """Move from Laplace's mode to within `near` sds of ours. Also the drops there at ±reach, (axes, 2)."""
    for attempt in range(12):
        top = _evaluated(density.at(normal.centre)).value
        sides = [node.value for node in _along_axes(density, normal, [-reach, reach])]
        drops = top - np.reshape(sides, (-1, 2))
        if not np.isfinite(drops).all() or attempt == 11:
            break
        bends = np.maximum(drops.sum(axis=1) / reach**2, 0.25)
        shift = (drops[:, 0] - drops[:, 1]) / (2 * reach * bends)
        if np.abs(shift).max() < near or not density.at(normal.unstandardise(shift)).value > top:
            break
        normal = HyperNormal(
            normal.unstandardise(shift), normal.axes / np.sqrt(np.minimum(bends, 4))[:, None]
        )
    return normal, drops


def _star(density: HyperDensity, normal: HyperNormal, reach: float) -> AxialDesign | None:
    """None unless the posterior is close to a normal."""
    other = 3.0 if reach < 2.2 else reach / 2
    steps = [-reach, reach, -other, other]
    star = AxialDesign(
        normal, (density.at(normal.centre), *_along_axes(density, normal, steps)), np.array(steps)
    )
    if not np.isfinite(star.values).all():
        return None
    below, above, far_below, far_above = star.profiles(np.array([-1.0, 1, -2, 2])[:, None])
    skews, bends = (far_above - far_below - 2 * (above - below)) / 12, -(above + below)
    regular = (np.abs(skews) * 3**1.5 < 2 * _NEARLY_NORMAL) & (np.abs(bends - 1) < 0.2)
    return star if regular.all() else None


def _lattice(density: HyperDensity, normal: HyperNormal, peaks: list[Peak], drop: float) -> GridDesign | None:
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
    while frontier and -frontier[0][0] > top - drop + 2:
        value, cell = heappop(frontier)
        top = max(top, -value)
        for move in moves:
            visit(cell + move)
        if len(nodes) > _MOST_NODES:
            return None
    return GridDesign(normal, tuple(nodes.values()))


def _shelves(density: HyperDensity, normal: HyperNormal) -> Iterator[HyperNormal]:
    """Long tails, where the likelihood levels off as one group's dispersion or zeros near their limit."""
    model, covariance = density.bayesian.model, normal.axes.T @ normal.axes
    top = density.at(normal.centre).value
    for predictor, span in zip(model.predictors, model.spans, strict=True):
        groups = (
            np.unique(predictor.columns.round(12), axis=1) if len(predictor.columns) else np.empty((0, 0))
        )
        for group in groups.T if groups.shape[1] <= _MOST_GROUPS else ():
            move = covariance[:, span] @ group
            for step in np.outer([-1, 1], move / np.sqrt(move[span] @ group + 1e-300)):
                if move.any() and density.at(normal.centre + 6 * step).value > top - 10:
                    yield _normal(
                        normal.centre + 6 * step, np.linalg.inv(covariance + 12 * np.outer(step, step))
                    )


def _cloud(density: HyperDensity, normal: HyperNormal, others: list[HyperNormal]) -> ImportanceDesign:
    """Rounds of points, each from a normal fitted to all before it and made wider, for long tails."""
    size, bayesian = len(normal.centre), density.bayesian
    affordable = _CLOUD_ROWS // (len(bayesian.weights) * 4 ** (len(bayesian.model.latent_predictors) - 1))
    total = max(min(affordable, 200 * size, _MOST_NODES), 3 * (size + 1) * (size + 2))
    proposals, counts, nodes = list[HyperNormal](), list[int](), list[HyperNode]()

    def draw(source: HyperNormal, count: int, widening: float) -> ImportanceDesign:
        proposals.append(HyperNormal(source.centre, widening * source.axes))
        standard = even_normals(count, size, len(nodes))
        nodes.extend(
            map(density.at, proposals[-1].unstandardise(standard[np.argsort((standard**2).sum(axis=1))]))
        )
        counts.append(count)
        return ImportanceDesign(source, tuple(nodes), tuple(proposals), np.array(counts) / sum(counts))

    for other in others:
        draw(other, total // max(8, 3 * len(others)), 1.1)
    cloud = draw(normal, total // 4, 1.1)
    for widening in 1 + np.array([2.2, 1.2, 0.3]) / size**0.5:
        fine = cloud.interpolated(4096)
        centre = fine.weights @ fine.hyper
        covariance = ((fine.hyper - centre).T * fine.weights) @ (fine.hyper - centre)
        covariance = 0.9 * covariance + 0.1 * cloud.normal.axes.T @ cloud.normal.axes
        cloud = draw(_normal(centre, np.asarray(np.linalg.inv(covariance), float)), total // 4, widening)
    return cloud
