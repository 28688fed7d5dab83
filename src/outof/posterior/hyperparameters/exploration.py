"""Choose a design for the hyperparameters, and evaluate it."""

from collections.abc import Iterator
from heapq import heappop, heappush

import numpy as np

from outof.arrays import FloatArray
from outof.errors import OutofError
from outof.posterior.hyperparameters.density import Station, Surface
from outof.posterior.hyperparameters.designs import Cloud, Frame, HyperDesign, Lattice, Star
from outof.posterior.hyperparameters.modes import Peak, find_peaks
from outof.posterior.hyperparameters.sequences import even_normals
from outof.posterior.problem import Problem

# By the number of hyperparameters: the lattice's step in sds, and the drop in log density where it ends.
_LATTICES = {1: (0.7, 10.0), 2: (1.1, 9.0), 3: (1.35, 9.0)}
_NORMAL_STEP = 1.4  # enough where the posterior is all but normal
_MOST_STATIONS = 1_200
_MOST_GROUPS = 12
_MANY_ROWS = 5_000
_NEARLY_NORMAL = 0.12  # departure of the log density from a parabola, at the star's inner points
_CLOUD_ROWS = 600_000  # stations times rows


def explore(problem: Problem) -> HyperDesign:
    size, rows = problem.size, len(problem.weights)
    if not size:
        station = Surface(problem, np.eye(0)).at(np.empty(0))
        return Lattice(Frame(station.hyper, np.eye(0)), (_evaluated(station),))
    peaks = find_peaks(problem)
    surface, large = (
        Surface(problem, peaks[0].information),
        rows * 4 ** len(problem.model.latent_predictors) > 4 * _MANY_ROWS,
    )
    reach = max(3, 1.1 * size) ** 0.5
    frame, drops = _recentre(
        surface, _frame(peaks[0].hyper, peaks[0].information), reach, 0.4 if large else 1.0
    )
    if large and size > 1 and len(peaks) == 1 and (star := _star(surface, frame, reach)):
        return star
    # Each axis takes the scale of its steeper side for a lattice, and of its gentler side for a cloud.
    scales = np.clip(reach / np.sqrt(2 * np.maximum(drops, 1e-3)), 0.3, 2.0)
    if size not in _LATTICES:
        others = [*(_frame(peak.hyper, peak.information) for peak in peaks[1:]), *_shelves(surface, frame)]
        return _cloud(surface, Frame(frame.centre, frame.axes * scales.max(axis=1)[:, None]), others)
    axes = frame.axes * np.minimum(scales.min(axis=1), 1.3)[:, None]
    if len(peaks) > 1:
        axes = _frame(frame.centre, _sharpest(axes, peaks[1:])).axes
    step, drop = _LATTICES[size]
    step, drop = (step + 0.3, drop - 2) if large else (step, drop)
    if size == 1 and len(peaks) == 1 and np.abs(scales - 1).max() < 0.06:
        step = _NORMAL_STEP
    while not (lattice := _lattice(surface, Frame(frame.centre, step * axes), peaks, drop)):
        step *= 1.4
    return lattice


def _evaluated(station: Station) -> Station:
    if not station.sites:
        raise OutofError(
            "The posterior cannot be evaluated near its mode. Simplify the model or narrow its priors."
        )
    return station


def _frame(centre: FloatArray, information: FloatArray) -> Frame:
    """Axes as close to the coordinates' own as are uncorrelated."""
    scales = information.diagonal() ** -0.5
    bends, axes = np.linalg.eigh(information * scales * scales[:, None])
    return Frame(centre, (axes / np.sqrt(bends)) @ axes.T * scales)


def _sharpest(axes: FloatArray, peaks: list[Peak]) -> FloatArray:
    """An information that is no less than any peak's, in any direction."""
    for peak in peaks:
        bends, turned = np.linalg.eigh(axes @ peak.information @ axes.T)
        axes = (turned / np.sqrt(np.maximum(bends, 1))).T @ axes
    return np.asarray(np.linalg.inv(axes.T @ axes))


def _along_axes(surface: Surface, frame: Frame, steps: list[float]) -> list[Station]:
    return [surface.at(frame.centre + step * axis) for axis in frame.axes for step in steps]


def _recentre(surface: Surface, frame: Frame, reach: float, near: float) -> tuple[Frame, FloatArray]:
    """Move from Laplace's mode to within `near` sds of ours. Also the drops there at ±reach, (axes, 2)."""
    for attempt in range(12):
        top = _evaluated(surface.at(frame.centre)).value
        sides = [station.value for station in _along_axes(surface, frame, [-reach, reach])]
        drops = top - np.reshape(sides, (-1, 2))
        if not np.isfinite(drops).all() or attempt == 11:
            break
        bends = np.maximum(drops.sum(axis=1) / reach**2, 0.25)
        shift = (drops[:, 0] - drops[:, 1]) / (2 * reach * bends)
        if np.abs(shift).max() < near or not surface.at(frame.place(shift)).value > top:
            break
        frame = Frame(frame.place(shift), frame.axes / np.sqrt(np.minimum(bends, 4))[:, None])
    return frame, drops


def _star(surface: Surface, frame: Frame, reach: float) -> Star | None:
    """None unless the posterior is close to a normal."""
    other = 3.0 if reach < 2.2 else reach / 2
    steps = [-reach, reach, -other, other]
    star = Star(frame, (surface.at(frame.centre), *_along_axes(surface, frame, steps)), np.array(steps))
    if not np.isfinite(star.values).all():
        return None
    below, above, far_below, far_above = star.profiles(np.array([-1.0, 1, -2, 2])[:, None])
    skews, bends = (far_above - far_below - 2 * (above - below)) / 12, -(above + below)
    regular = (np.abs(skews) * 3**1.5 < 2 * _NEARLY_NORMAL) & (np.abs(bends - 1) < 0.2)
    return star if regular.all() else None


def _lattice(surface: Surface, frame: Frame, peaks: list[Peak], drop: float) -> Lattice | None:
    """Spread from the peaks, highest first, until the density has dropped. None if that takes too long."""
    stations: dict[tuple[int, ...], Station] = {}
    frontier: list[tuple[float, tuple[int, ...]]] = []

    def visit(standard: FloatArray) -> None:
        if (cell := tuple(np.rint(standard).astype(int).tolist())) not in stations:
            stations[cell] = surface.at(frame.place(np.array(cell)))
            heappush(frontier, (-stations[cell].value, cell))

    for hyper in (frame.centre, *(peak.hyper for peak in peaks[1:])):
        visit(frame.standardise(hyper))
    moves, top = np.kron(np.eye(len(frame.centre)), [[1], [-1]]), -np.inf
    while frontier and -frontier[0][0] > top - drop + 2:
        value, cell = heappop(frontier)
        top = max(top, -value)
        for move in moves:
            visit(cell + move)
        if len(stations) > _MOST_STATIONS:
            return None
    return Lattice(frame, tuple(stations.values()))


def _shelves(surface: Surface, frame: Frame) -> Iterator[Frame]:
    """Long tails, where the likelihood levels off as one group's dispersion or zeros near their limit."""
    model, covariance = surface.problem.model, frame.axes.T @ frame.axes
    top = surface.at(frame.centre).value
    for predictor, span in zip(model.predictors, model.spans, strict=True):
        groups = (
            np.unique(predictor.columns.round(12), axis=1) if len(predictor.columns) else np.empty((0, 0))
        )
        for group in groups.T if groups.shape[1] <= _MOST_GROUPS else ():
            move = covariance[:, span] @ group
            for step in np.outer([-1, 1], move / np.sqrt(move[span] @ group + 1e-300)):
                if move.any() and surface.at(frame.centre + 6 * step).value > top - 10:
                    yield _frame(
                        frame.centre + 6 * step, np.linalg.inv(covariance + 12 * np.outer(step, step))
                    )


def _cloud(surface: Surface, frame: Frame, others: list[Frame]) -> Cloud:
    """Rounds of points, each from a normal fitted to all before it and made wider, for long tails."""
    size, problem = len(frame.centre), surface.problem
    affordable = _CLOUD_ROWS // (len(problem.weights) * 4 ** (len(problem.model.latent_predictors) - 1))
    total = max(min(affordable, 200 * size, _MOST_STATIONS), 3 * (size + 1) * (size + 2))
    proposals, counts, stations = list[Frame](), list[int](), list[Station]()

    def draw(source: Frame, count: int, widening: float) -> Cloud:
        proposals.append(Frame(source.centre, widening * source.axes))
        standard = even_normals(count, size, len(stations))
        stations.extend(map(surface.at, proposals[-1].place(standard[np.argsort((standard**2).sum(axis=1))])))
        counts.append(count)
        return Cloud(source, tuple(stations), tuple(proposals), np.array(counts) / sum(counts))

    for other in others:
        draw(other, total // max(8, 3 * len(others)), 1.1)
    cloud = draw(frame, total // 4, 1.1)
    for widening in 1 + np.array([2.2, 1.2, 0.3]) / size**0.5:
        fine = cloud.fine(4096)
        centre = fine.weights @ fine.hyper
        covariance = ((fine.hyper - centre).T * fine.weights) @ (fine.hyper - centre)
        covariance = 0.9 * covariance + 0.1 * cloud.frame.axes.T @ cloud.frame.axes
        cloud = draw(_frame(centre, np.asarray(np.linalg.inv(covariance), float)), total // 4, widening)
    return cloud
