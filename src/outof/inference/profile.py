"""The likelihood maximised with one linear function of the parameters held fixed."""

import numpy as np

from outof.arrays import FloatArray
from outof.engine.estimates import Estimates
from outof.engine.optimiser import Optimum, maximise
from outof.engine.starts import first_start

_STEPS = 40


class Profile:
    """`function` is a row over the parameters of the whole model. A REML fit is profiled by its ML fit."""

    def __init__(self, estimates: Estimates, function: FloatArray, diverges: bool) -> None:
        self._objective = estimates.method.objective(estimates.whole)
        self._function, self._scale = function, estimates.scale or 1.0
        self._free = np.linalg.qr(function[:, None], mode="complete")[0][:, 1:]
        self._normal = function / (function @ function)
        top = self._objective.at(estimates.approach)
        self._top, self._visited = top.value, []
        if diverges:  # the estimates are far out on a plateau, from which no slope leads back
            self._neutral = first_start(estimates.whole)
        else:
            self._neutral = estimates.approach
            self._visited.append(Optimum(top, self._objective.information(top), True))

    def root(self, value: float) -> float:
        """The square root of the likelihood-ratio statistic for `value`."""
        return self._root_and_slope(value)[0]

    def limit(self, side: int, critical: float) -> float:
        """Where the root reaches `critical`, above (+1) or below (−1) the estimate; ±∞ if it never does."""
        value, stride = float(self._function @ self._neutral), float(np.linalg.norm(self._function))
        inside = outside = None
        if self._visited and self._visited[0].point.parameters is self._neutral:
            variance = self._function @ self._towards(self._visited[0]) * self._scale
            inside, stride = value, min(critical * np.sqrt(max(variance, 1e-300)), 3 * stride)
            value += side * stride
        for _ in range(_STEPS):
            root, slope = self._root_and_slope(value)
            if abs(root - critical) < 1e-5:
                return value
            inside, outside = (value, outside) if root < critical else (inside, value)
            newton = (critical - root) / slope if side * slope > 0 else np.inf
            if inside is None or outside is None:
                value += (side if outside is None else -side) * min(abs(newton), stride)
                stride *= 2
            elif min(inside, outside) < value + newton < max(inside, outside):
                value += newton
            else:
                value = (inside + outside) / 2
        return side * np.inf if outside is None else np.nan if inside is None else value

    def _root_and_slope(self, value: float) -> tuple[float, float]:
        objective, starts, information = self._objective, [], None
        if self._visited:
            nearest = min(self._visited, key=lambda seen: abs(self._function @ seen.point.parameters - value))
            origin, towards = nearest.point.parameters, self._towards(nearest)
            step = (value - self._function @ origin) * towards / (self._function @ towards)
            starts.append(objective.at(origin + step, nearest.point))
            information = None if objective.information_is_cheap else nearest.information
        if not starts or not starts[0].value > self._top - 20 * self._scale:
            starts.append(
                objective.at(self._neutral + (value - self._function @ self._neutral) * self._normal)
            )
            information = None
        start = max(starts, key=lambda point: point.value)
        optimum = maximise(objective, start, self._free, information, 1e-8, exact_information=False)
        if not np.isfinite(optimum.point.value):
            return np.inf, 0.0
        self._visited.append(optimum)
        root = np.sqrt(max(2 * (self._top - optimum.point.value) / self._scale, 1e-300))
        return root, float(-optimum.point.gradient @ self._normal / (root * self._scale))

    def _towards(self, optimum: Optimum) -> FloatArray:
        """How the other parameters follow the function: the inverse information times it."""
        bends, axes = np.linalg.eigh(optimum.information)
        return np.asarray(axes @ (self._function @ axes / (np.abs(bends) + 1e-3)))


def likelihood_ratio(estimates: Estimates, functions: FloatArray, values: FloatArray) -> tuple[float, int]:
    """χ² and its degrees of freedom, for linear functions of the whole model's parameters taking these values."""
    objective, start = estimates.method.objective(estimates.whole), first_start(estimates.whole)
    lengths = np.maximum(np.linalg.norm(functions, axis=1), 1e-300)
    functions, values = functions / lengths[:, None], values / lengths
    _, sizes, axes = np.linalg.svd(functions)
    rank = int((sizes > 1e-9).sum())
    start = start + np.linalg.lstsq(functions, values - functions @ start, rcond=1e-9)[0]
    held = maximise(objective, objective.at(start), axes[rank:].T, tolerance=1e-8).point.value
    lost = objective.at(estimates.approach).value - held
    return (max(2 * lost / (estimates.scale or 1.0), 0.0) if np.isfinite(lost) else np.nan), rank
