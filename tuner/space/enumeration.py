"""Finds a space's members without building the Cartesian product.

Each parameter starts as a table of its own. A clause joins the tables that it reads, a piece at a time, and keeps the
rows that pass; tables that no clause links stay apart. Clauses go in declared order, so each meets only what the
earlier ones let through, and the count after each is a by-product. Only before a large join do later clauses go first.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import TypeAlias

import numpy as np

from tuner.errors import TunerError
from tuner.space.columns import Array, Column, Mask, column_of
from tuner.space.grid import Grid
from tuner.space.rules import Clause, ExpressionClause, FunctionClause, Unread, unguarded
from tuner.space.tables import Packing, Table, combinations, crossed, join, pieces
from tuner.space.values import Parameters, Value

MAX_HELD = 30_000_000
"""Rows in one table."""
MAX_TRIED = 2_000_000_000
"""Combinations in one join."""
MAX_CALLS = 10_000_000
"""Of one function."""
MAX_SECONDS = 300.0
"""Of a core, for one join. Strings and huge integers are a hundred times slower than other values."""

_LARGE_JOIN = 1 << 22
_PIECE = 1 << 17  # an int64 temporary of this size stays in L2

_Judge: TypeAlias = Callable[[Sequence[Table]], tuple[Mask, Mask | None]]
"""For a piece of a join: where a clause holds, and where it raises."""


@dataclass(frozen=True)
class Found:
    tables: Sequence[Table]
    """The members are their product. Parameters with one value are in none."""
    size: int
    passed: Mapping[int, int]
    """How many configs pass the first so many clauses, wherever the order of work revealed it."""
    removed: Mapping[str, int]
    """How many configs each rule removed, in the order of work."""
    emptied_by: Rejected | None


@dataclass(frozen=True)
class Rejected:
    """A clause that left nothing: how many configs reached it, and the values of one."""

    clause: Clause
    count: int
    example: Mapping[str, Value]


def find_members(parameters: Parameters, constants: Mapping[str, Value], clauses: Sequence[Clause]) -> Found:
    return _Enumeration(parameters, constants, clauses, keep=True).run()


def count_members(parameters: Parameters, constants: Mapping[str, Value], clauses: Sequence[Clause]) -> int:
    """The size alone, for which the last join need not be held."""
    return _Enumeration(parameters, constants, clauses, keep=False).run().size


class _Enumeration:
    def __init__(
        self, parameters: Parameters, constants: Mapping[str, Value], clauses: Sequence[Clause], *, keep: bool
    ) -> None:
        self.parameters, self.clauses, self.keep = parameters, clauses, keep
        self.values = {**parameters, **{name: (value,) for name, value in constants.items()}}
        self.tables = [Table.of_parameter(name, parameters) for name, values in parameters.items() if len(values) > 1]
        self.size = combinations(self.tables)
        self.reads = {clause: set(clause.names) for clause in clauses}
        self.columns: dict[str, Column] = {
            name: column_of(self.values[name]) for name in set[str]().union(*self.reads.values())
        }
        self.pending = list(clauses)
        self.waiting: set[Clause] = set()
        """Clauses that raised when tried early. They are tried again in their turn, after their guards."""
        self.passed = {0: self.size}
        self.removed = Counter[str]()
        self.emptied_by: Rejected | None = None

    def run(self) -> Found:
        while self.pending and self.size:
            batch = self._next_batch()
            try:
                self._apply(batch)
            except Unread as unread:
                self.reads[batch[0]].add(unread.name)
        return Found(self.tables, self.size, self.passed, self.removed, self.emptied_by)

    def _tables_read(self, clause: Clause) -> list[Table]:
        return sorted((table for table in self.tables if not self.reads[clause].isdisjoint(table.names)), key=len)

    def _next_batch(self) -> list[Clause]:
        """The clause whose tables are joined next, then any others that filter that join before it is held."""

        def cost(clause: Clause) -> int:
            return combinations(self._tables_read(clause))

        first = self.pending[0]
        if cost(first) <= _LARGE_JOIN:
            return [first]
        ready = [first, *(clause for clause in self.pending[1:] if clause not in self.waiting)]
        lead = min(ready, key=cost)
        joined = set(self._tables_read(lead))
        others = (clause for clause in ready if clause is not lead and isinstance(clause, ExpressionClause))
        return [lead, *(clause for clause in others if joined.issuperset(self._tables_read(clause)))]

    def _apply(self, batch: Sequence[Clause]) -> None:
        """Join the tables that the first clause reads, and keep the rows that pass the whole batch."""
        lead, tables = batch[0], self._tables_read(batch[0])
        packing = Packing.of({name for table in tables for name in table.names}, self.parameters)
        tried = combinations(tables)
        if tried > MAX_TRIED:
            raise _too_large(lead, f"has {tried:,} combinations to try, past the limit of {MAX_TRIED:,}", packing)
        # A clause is in turn once all that were declared before it are applied. Only then is its raising a mistake.
        in_turn = [batch[: count + 1] == self.pending[: count + 1] for count in range(len(batch))]
        hold = self.keep or not (all(in_turn) and len(batch) == len(self.pending))
        judges = [self._judge(clause, tables) for clause in batch]
        kept: list[Array] = []
        counts = [0] * len(batch)
        examples: dict[Clause, Mapping[str, Value]] = {}
        undecided: set[Clause] = set()

        for piece in _paced(tables, lead, packing):
            keys = join(piece, packing)
            for index, clause in enumerate(batch):
                holds, raised = judges[index](piece)
                if raised is not None and raised.any():
                    if in_turn[index]:
                        self._raise(clause, self._values_at(packing, _select(keys, raised)[:1]))
                    undecided.add(clause)
                    holds = holds | raised
                if clause not in examples:
                    examples[clause] = self._values_at(packing, keys.ravel()[:1])
                keys = _select(keys, holds)
                counts[index] += len(keys)
                if not len(keys):
                    break
                piece = [Table(packing, keys)]
            if hold:
                kept.append(keys)
                if counts[-1] > MAX_HELD:
                    raise _too_large(lead, f"leaves over {MAX_HELD:,} combinations, the limit for one group", packing)

        others = self.size // tried
        for clause, count in zip(batch, counts, strict=True):
            if self.size and not count:
                self.emptied_by = Rejected(clause, self.size, examples[clause])
            self.removed[clause.rule] += self.size - others * count
            self.size = others * count
            if clause in undecided:
                self.waiting.add(clause)
                continue
            self.pending.remove(clause)
            done = len(self.clauses) - len(self.pending)
            if self.waiting.isdisjoint(self.pending) and self.pending == list(self.clauses[done:]):
                self.passed[done] = self.size
        if hold and counts[-1] < tried:  # a clause that rejects nothing links nothing
            self.tables = [table for table in self.tables if table not in tables]
            self.tables.append(Table(packing, np.concatenate(kept)))

    def _judge(self, clause: Clause, tables: Sequence[Table]) -> _Judge:
        if isinstance(clause, ExpressionClause):
            return partial(self._judge_expression, clause)
        return self._tabulate(clause, tables)

    def _judge_expression(self, clause: ExpressionClause, piece: Sequence[Table]) -> tuple[Mask, Mask | None]:
        codes = {
            name: table.packing.unpack(keys, name)
            for table, keys in zip(piece, crossed([table.keys for table in piece]), strict=True)
            for name in table.names
            if name in clause.names
        }
        return Grid(self.columns, codes).holds(clause.node)

    def _tabulate(self, clause: FunctionClause, tables: Sequence[Table]) -> _Judge:
        """Call a function once for each distinct combination of what it reads; the judge looks the answers up."""
        names = self.reads[clause]
        packings = [Packing.of(names.intersection(table.names), self.parameters) for table in tables]
        distinct = [Table(each, np.unique(table.repacked(each))) for table, each in zip(tables, packings, strict=True)]
        if (calls := combinations(distinct)) > MAX_CALLS:
            raise TunerError(
                f"rule {clause.rule!r} would be called {calls:,} times, past the limit of {MAX_CALLS:,}; "
                "write it as an expression, or as several functions that each name fewer parameters"
            )
        packing = Packing.of([name for table in distinct for name in table.names], self.parameters)
        objects = {name: np.array(self.values[name], object) for name in names}

        def index(piece: Sequence[Table]) -> Array:
            """Where in `verdicts` each combination of the piece's rows is."""
            pairs = zip(piece, distinct, strict=True)
            rows = crossed([each.keys.searchsorted(table.repacked(each.packing)) for table, each in pairs])
            flat: Array = np.zeros(1, np.intp)
            for each, row in zip(distinct, rows, strict=True):
                flat = flat * len(each) + row
            return flat

        verdicts = np.empty(calls, np.int8)
        for piece in _paced(distinct, clause, packing):
            keys = join(piece, packing).ravel()
            columns = {name: repeat(self.values[name][0]) for name in names} | {
                name: objects[name][packing.unpack(keys, name)].tolist() for name in packing.fields
            }
            verdicts[index(piece).ravel()] = _verdicts(clause.calls(columns), len(keys))

        def judge(piece: Sequence[Table]) -> tuple[Mask, Mask | None]:
            found = verdicts[index(piece)]
            return found > 0, found < 0

        return judge

    def _values_at(self, packing: Packing, key: Array) -> dict[str, Value]:
        """Every name's value: from the key where it has a field, and otherwise the first."""
        codes = {name: int(key[0]) >> bit & mask for name, (bit, mask) in packing.fields.items()}
        return {name: values[codes.get(name, 0)] for name, values in self.values.items()}

    @staticmethod
    def _raise(clause: Clause, values: Mapping[str, Value]) -> None:
        try:
            clause.holds(values)
        except Exception as error:
            raise unguarded(clause, values, error) from error
        raise TunerError(f"rule {clause.rule!r} raised once and then did not; it must depend on its arguments alone")


def _paced(tables: Sequence[Table], clause: Clause, packing: Packing) -> Iterator[Sequence[Table]]:
    """The pieces of a join, which is refused as soon as its pace shows that it would pass the time limit."""
    start, done, whole = time.thread_time(), 0, combinations(tables)
    for piece in pieces(tables, _PIECE):
        if done and (spent := time.thread_time() - start) > 1 and (needed := spent * whole / done) > MAX_SECONDS:
            problem = f"would take about {needed:,.0f} s to evaluate, past the limit of {MAX_SECONDS:g} s"
            raise _too_large(clause, problem, packing)
        yield piece
        done += combinations(piece)


def _verdicts(results: Iterator[object], count: int) -> list[int]:
    """For each of so many calls: 1 if it is true, 0 if it is false, and -1 if it raises."""
    verdicts = []
    for _ in range(count):
        try:
            verdicts.append(1 if next(results) else 0)
        except Exception:
            verdicts.append(-1)
    return verdicts


def _select(keys: Array, where: Mask) -> Array:
    return np.compress(np.broadcast_to(where, keys.shape).ravel(), keys)


def _too_large(clause: Clause, problem: str, packing: Packing) -> TunerError:
    return TunerError(
        f"rule {clause.rule!r} links {', '.join(packing.fields)} and {problem}; "
        "list fewer values, or declare before it some rules that narrow them and read fewer parameters"
    )
