"""An expression evaluated for many configs at once.

Each parameter's codes lie along one axis of a grid, so by broadcasting a subexpression is computed only for the axes
that it reads. Both sides of `and`, `or` and `if` are computed; a failure counts only where Python would reach it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from tuner.space.columns import Array, Column, Mask, apply, choose, column_of, either, only
from tuner.space.expression import Node
from tuner.space.operations import COMPARISONS


@dataclass(frozen=True)
class Grid:
    columns: Mapping[str, Column]
    """All the values of each name."""
    codes: Mapping[str, Array]
    """Indices into those values, for each name that has several. They broadcast together."""

    def holds(self, node: Node) -> tuple[Mask, Mask | None]:
        """Where the node is true, and where it raises (None for nowhere)."""
        with np.errstate(all="ignore"):
            column = self._condition(node)
        return column.values, column.raised

    def _condition(self, node: Node) -> Column:
        """The node's truth alone, which spares `and` and `or` from mixing their operands' types."""
        if node.kind in ("and", "or"):
            return reduce(partial(_connect, node.kind), map(self._condition, node.operands))
        column = self._value(node)
        return Column(column.truth(), raised=column.raised)

    def _value(self, node: Node) -> Column:
        varying = [name for name in node.names if name in self.codes]
        if len(varying) == 1:  # once for each of the parameter's values, not once for each config
            name = varying[0]
            codes, count = self.codes[name], self.columns[name].values.size
            if node.kind == "name":
                return self.columns[name].take(codes)
            if codes.size > count:
                return Grid(self.columns, {name: np.arange(count)})._value(node).take(codes)
        match node.kind:
            case "literal":
                return column_of([node.detail])
            case "name":
                return self.columns[node.detail]
            case "not":
                operand = self._condition(node.operands[0])
                return Column(~operand.values, raised=operand.raised)
            case "if":
                test = self._condition(node.operands[0])
                return _branch(test, self._value(node.operands[1]), self._value(node.operands[2]))
            case "and":
                return reduce(lambda a, b: _branch(a, b, a), map(self._value, node.operands))
            case "or":
                return reduce(lambda a, b: _branch(a, a, b), map(self._value, node.operands))
            case "compare":
                return self._comparison(node)
        if len(node.operands) == 1:
            return apply(node.kind, self._value(node.operands[0]))
        return reduce(partial(apply, node.kind), map(self._value, node.operands))

    def _comparison(self, node: Node) -> Column:
        links = []
        left = self._value(node.operands[0])
        for operator, operand in zip(node.detail, node.operands[1:], strict=True):
            if operator in COMPARISONS:
                right = self._value(operand)
                links.append(apply(operator, left, right))
                left = right
            else:
                found = Column(np.zeros(1, bool), raised=left.raised)
                for item in operand.operands:
                    equal = apply("==", left, self._value(item))
                    found = Column(found.values | equal.truth(), raised=either(found.raised, equal.raised))
                links.append(found if operator == "in" else Column(~found.values, raised=found.raised))
        return reduce(partial(_connect, "and"), links)


def _connect(kind: str, a: Column, b: Column) -> Column:
    first, second = a.truth(), b.truth()
    raised = a.raised if b.raised is None else either(a.raised, only(first if kind == "and" else ~first, b.raised))
    return Column(first & second if kind == "and" else first | second, raised=raised)


def _branch(test: Column, body: Column, orelse: Column) -> Column:
    chosen = choose(test.truth(), body, orelse)
    return replace(chosen, raised=either(test.raised, chosen.raised))
