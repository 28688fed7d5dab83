"""Quadrature over each row's predictors under a normal distribution, with more nodes for a wider one.

In the shapes below, `axes` are the predictors that the latent field adds to.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
from scipy.special import eval_hermitenorm

from outof.arrays import FloatArray, IntArray
from outof.engine.model import Model
from outof.families import Rows
from outof.normal import gauss_hermite

ORDERS = 8  # Hermite polynomials whose tilted means are kept
# By the number of axes: rising sds, and the nodes that serve up to each. The last count serves any wider.
_NODES_BY_SD = {
    1: ((0.2, 0.45, 0.9, 2.0, 4.0, 8.0, 16.0), (4, 7, 13, 27, 53, 105, 209, 417)),
    2: ((0.15, 0.35, 0.8, 2.0, 6.0), (4, 6, 9, 15, 27, 79)),
    3: ((0.2, 0.6, 2.0), (4, 6, 9, 27)),
}
_MOST_HERMITE_NODES = 15  # a longer rule is evenly spaced
_REACH = 6.5  # sds; the normal has 1e-10 of its mass further out
_FEW_EVALUATIONS = 2_500  # too few to be worth a batch of their own
_HEADROOM = 1.1  # nodes are chosen for a slightly wider sd, so that the batches last
_TOLERATED_WASTE = 1.5  # batches are kept while they cost at most this multiple of what is needed


@dataclass(frozen=True)
class RowNormals:
    """Each row's predictors are `centre`, plus `root @ z` in those that the field adds to."""

    centre: FloatArray  # (predictors, rows)
    root: FloatArray  # (axes, axes, rows), lower triangular


@dataclass(frozen=True)
class ProductRule:
    """Nodes and weights for a standard normal z, with the functions of z that are averaged."""

    nodes: FloatArray  # (axes, nodes)
    log_weights: FloatArray  # (nodes, 1)
    squares: FloatArray  # (axes × axes, nodes)
    hermite: FloatArray  # (ORDERS × axes, nodes); zero past what the rule resolves


@dataclass(frozen=True)
class RowBatch:
    """Rows that share a rule."""

    rows: IntArray | slice
    rule: ProductRule
    likelihood: Rows


class RowQuadrature:
    """Places each row's nodes, and keeps the rows in their batches for as long as those serve."""

    def __init__(self, model: Model) -> None:
        self._model, self._batches = model, list[RowBatch]()
        self._largest_sds, counts = _NODES_BY_SD[len(model.latent_predictors)]
        self._node_counts, self._grades = np.array(counts), np.empty((0, 0), np.intp)

    def place(
        self, row_normals: RowNormals, widths: FloatArray | float = 0.0
    ) -> Iterator[tuple[RowBatch, FloatArray]]:
        """Each batch and its (predictors, nodes × rows). `widths` asks for nodes as for that sd."""
        self._arrange(np.maximum(np.sqrt((row_normals.root**2).sum(axis=1)), widths))
        for batch in self._batches:
            nodes, root = batch.rule.nodes, row_normals.root[:, :, batch.rows]
            predictors = np.repeat(row_normals.centre[:, None, batch.rows], nodes.shape[1], axis=1)
            for index, position in enumerate(self._model.latent_predictors):
                for axis in range(index + 1):
                    predictors[position] += nodes[axis, :, None] * root[index, axis]
            yield batch, predictors.reshape(len(predictors), -1)

    def _arrange(self, sds: FloatArray) -> None:
        """Batch the rows by their grades: for each axis, the place of the row's sd in `_NODES_BY_SD`."""
        needed = np.searchsorted(self._largest_sds, sds)
        if self._batches and (needed <= self._grades).all():
            held, enough = (self._node_counts[grades].prod(axis=0).sum() for grades in (self._grades, needed))
            if held <= _TOLERATED_WASTE * enough + _FEW_EVALUATIONS:
                return
        grades, model = np.searchsorted(self._largest_sds, _HEADROOM * sds), self._model
        if self._node_counts[grades.max(axis=1)].prod() * sds.shape[1] <= _FEW_EVALUATIONS:
            grades[:] = grades.max(axis=1, keepdims=True)
        codes = np.ravel_multi_index(tuple(grades), (len(self._node_counts),) * len(grades))
        self._grades, self._batches = grades, []
        counts = replace(model.counts, weights=None)
        for code in np.flatnonzero(np.bincount(codes)):
            rows = np.flatnonzero(codes == code)
            rule = _rule(tuple(self._node_counts[grades[:, rows[0]]].tolist()))
            likelihood = model.likelihood.on(counts.take(np.tile(rows, rule.nodes.shape[1])))
            self._batches.append(RowBatch(rows if len(rows) < len(codes) else slice(None), rule, likelihood))


@cache
def _rule(counts: tuple[int, ...]) -> ProductRule:
    pairs = np.array(list(product(*(zip(*normal_rule(count), strict=True) for count in counts)))).T
    nodes, orders = pairs[0], np.arange(1, ORDERS + 1)[:, None, None]
    hermite = eval_hermitenorm(orders, nodes) * (orders < np.array(counts)[:, None])
    squares = (nodes[:, None] * nodes).reshape(-1, nodes.shape[1])
    log_weights = np.log(pairs[1]).sum(axis=0)[:, None]
    return ProductRule(nodes, log_weights, squares, hermite.reshape(-1, nodes.shape[1]))


def normal_rule(count: int) -> tuple[FloatArray, FloatArray]:
    """Gauss-Hermite nodes and weights; or even ones, which resolve the likelihood's edge in a wide normal."""
    if count <= _MOST_HERMITE_NODES:
        return gauss_hermite(count)
    nodes = np.linspace(-_REACH, _REACH, count)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()
