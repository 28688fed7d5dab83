"""Random terms: each row's level, its effects and its time point."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from outof.arrays import FloatArray, IntArray
from outof.errors import OutofError
from outof.formula.columns import Columns, check_not_numbers, check_spelling, spread
from outof.formula.design import RandomTerm
from outof.formula.evaluation import Scope, evaluate
from outof.formula.factors import Factor
from outof.formula.limits import MAX_CORRELATED_EFFECTS, MAX_EFFECTS
from outof.formula.matrices import Layout
from outof.formula.parsing import Node, RandomSpec


@dataclass(frozen=True)
class Grouping:
    """The combinations of some variables' levels that the data hold, in sorted order."""

    nodes: tuple[Node, ...]
    labels: tuple[list[str], ...]  # of each variable
    cells: tuple[IntArray, ...]  # the combinations found on adding each variable after the first

    @classmethod
    def learn(cls, nodes: tuple[Node, ...], scope: Scope) -> tuple["Grouping", IntArray, list[str]]:
        factors = [_factor(node, scope) for node in nodes]
        codes, names, cells = factors[0].codes, factors[0].labels, []
        for factor in factors[1:]:
            size, labels = len(factor.levels), factor.labels
            codes, found = pd.factorize(codes * size + factor.codes, sort=True)
            names = [f"{names[cell // size]}:{labels[cell % size]}" for cell in found.tolist()]
            cells.append(found)
        return cls(nodes, tuple(factor.labels for factor in factors), tuple(cells)), codes, names

    def codes(self, scope: Scope) -> IntArray:
        """Each new row's combination, or -1."""
        pairs = zip(self.nodes, self.labels, strict=True)
        codes, *others = (evaluate(node, scope).factor().positions_in(labels) for node, labels in pairs)
        for positions, labels, cells in zip(others, self.labels[1:], self.cells, strict=True):
            wanted = np.where((codes < 0) | (positions < 0), -1, codes * len(labels) + positions)
            codes = pd.Index(cells).get_indexer(wanted)
        return codes


def _factor(node: Node, scope: Scope) -> Factor:
    factor = evaluate(node, scope).factor().without_unused()
    if factor.source == "text":
        check_spelling(node.text, factor, scope.columns)
    return factor


def _time_points(spec: RandomSpec, time: Node, scope: Scope) -> Factor:
    factor = _factor(time, scope)
    if factor.source == "text":
        check_not_numbers(time.text, factor, scope.columns)
        natural = sorted(factor.labels, key=lambda text: re.sub(r"\d+", lambda run: run[0].zfill(20), text))
        if natural != factor.labels:
            early, late = next(
                pair for pair in zip(factor.labels, natural, strict=True) if pair[0] != pair[1]
            )
            raise OutofError(
                f"In {spec}, {time.text} is text, so {early!r} would come before {late!r}. "
                "Make it numbers, or give the order with factor(..., levels = c(...))."
            )
    if len(factor.levels) < (least := 3 if spec.structure == "rw2" else 2):
        raise OutofError(
            f"{spec} needs {least} or more time points, and has {len(factor.levels)}. Remove it."
        )
    return factor


def _check_effects(spec: RandomSpec, layout: Layout) -> None:
    effects = layout.terms.intercept + sum(layout.widths)
    if effects > (most := MAX_CORRELATED_EFFECTS if spec.structure == "us" else MAX_EFFECTS):
        raise OutofError(
            f"{spec} has {effects:,} effects for each level, and the limit is {most}. A factor before the "
            "bar gives an effect for each of its levels: nest it, as in (1 | g/f), or use cs() or ar1()."
        )


@dataclass(frozen=True)
class RandomRecipe:
    """Rebuilds one random term."""

    spec: RandomSpec
    effects: Layout
    grouping: Grouping | None  # None for a single series
    levels: pd.Index
    time_points: tuple[str, ...] = ()

    @classmethod
    def learn(cls, spec: RandomSpec, scope: Scope) -> tuple["RandomRecipe", RandomTerm]:
        rows = len(scope.columns)
        grouping, levels = None, [spec.name]
        codes: IntArray = np.zeros(rows, dtype=np.intp)
        if spec.group:
            grouping, codes, levels = Grouping.learn(spec.group, scope)
        if len(levels) == 1 and spec.time is None:
            raise OutofError(
                f"The grouping factor {spec.name} has the single level {levels[0]!r} in the rows used, and a "
                f"variance needs two or more. Remove {spec} from the formula."
            )
        effects, values = Layout.learn(spec.effects, scope)
        _check_effects(spec, effects)
        matrix, names, _ = effects.build(values, rows)
        time = _time_points(spec, spec.time, scope) if spec.time else None
        points, times = (None, None) if time is None else (tuple(time.labels), time.codes)
        recipe = cls(spec, effects, grouping, pd.Index(levels, dtype=object), points or ())
        return recipe, recipe._term(codes, names, matrix, times)

    def rebuild(self, columns: Columns, state: dict[str, Any], labelled: bool) -> RandomTerm:
        """On new rows. Without `labelled`, no row has a fitted level."""
        needed = (*self.spec.effects.columns, *(self.spec.label_columns if labelled else ()))
        present = ~columns.missing(needed)
        scope = Scope(columns.take(present, needed), state)
        rows = len(scope.columns)
        matrix, names, _ = self.effects.build(self.effects.read(scope), rows)
        codes: IntArray = np.full(rows, -1)
        times: IntArray = np.zeros(rows, dtype=np.intp)
        if labelled:
            codes = self.grouping.codes(scope) if self.grouping else np.zeros(rows, dtype=np.intp)
            if self.spec.time:
                times = evaluate(self.spec.time, scope).factor().positions_in(self.time_points)
                codes, times = np.where(times < 0, -1, codes), np.maximum(times, 0)
        all_times = spread(times, present, 0) if self.spec.time else None
        return self._term(spread(codes, present, -1), names, spread(matrix, present), all_times)

    def _term(
        self, codes: IntArray, names: tuple[str, ...], values: FloatArray, times: IntArray | None
    ) -> RandomTerm:
        structure = "us" if len(names) == 1 and times is None else self.spec.structure
        values = np.ascontiguousarray(values)
        return RandomTerm(
            self.spec.name, structure, self.levels, codes, self.time_points or names, values, times
        )
