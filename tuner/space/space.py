"""`Space`: parameters, rules and constants, and the sequence of configs that pass."""

from __future__ import annotations

import logging
import math
import operator
import random
import sys
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, islice
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tuner.errors import TunerError
from tuner.space.columns import Array, Mask
from tuner.space.enumeration import Found, count_members, find_members
from tuner.space.order import ProductOrder, build_frame
from tuner.space.rules import (
    MAX_CONDITIONS,
    Clause,
    FunctionClause,
    Rejection,
    Rule,
    Rules,
    failure,
    named_rules,
    to_clauses,
    unguarded,
)
from tuner.space.values import Config, Parameters, Value, checked_constants, checked_parameters, plain, to_dicts, typed

if TYPE_CHECKING:
    import pandas as pd

GivenParameters: TypeAlias = Mapping[str, Sequence[Value] | Array]

MAX_FRAME_CELLS = 200_000_000

_QUICK_TO_COUNT = 1_000_000
_ITERATION_BATCH = 4096

logger = logging.getLogger(__name__)


class Space:
    """The configs that pass every rule, in the order of the Cartesian product (last parameter fastest).

    `rules` is a list, or a dict by name, of expressions and functions. A space is checked when it is made, enumerated
    when first asked for its members, and never changes.
    """

    def __init__(
        self, parameters: GivenParameters, rules: Rules | None = (), constants: Mapping[str, Value] | None = None
    ) -> None:
        self._parameters = checked_parameters(parameters)
        self._constants = checked_constants({} if constants is None else constants)
        if both := self._parameters.keys() & self._constants.keys():
            raise TunerError(f"{min(both)!r} is both a parameter and a constant; rename one")
        self._rules = named_rules(() if rules is None else rules, {})
        self._clauses: list[Clause] = []
        for name, rule in self._rules.items():
            self._clauses += to_clauses(name, rule, self._parameters, self._constants)
            if len(self._clauses) > MAX_CONDITIONS:
                raise TunerError(
                    f"the rules hold more than {MAX_CONDITIONS:,} conditions; merge some, as with `in [...]`"
                )

    @property
    def parameters(self) -> Parameters:
        return MappingProxyType(self._parameters)

    @property
    def rules(self) -> Mapping[str, Rule]:
        return MappingProxyType(self._rules)

    @property
    def constants(self) -> Mapping[str, Value]:
        return MappingProxyType(self._constants)

    def replace(
        self,
        parameters: GivenParameters | None = None,
        rules: Rules | None = None,
        constants: Mapping[str, Value] | None = None,
    ) -> Space:
        """A space with these parameters, rules and constants added. Each replaces any of the same name, in place."""
        return Space(
            self._parameters | checked_parameters({} if parameters is None else parameters),
            named_rules(() if rules is None else rules, self._rules),
            self._constants | checked_constants({} if constants is None else constants),
        )

    @property
    def cartesian(self) -> int:
        """The number of configs before any rule."""
        return math.prod(map(len, self._parameters.values()))

    @property
    def size(self) -> int:
        """The number of members. Unlike `len`, it has no upper limit."""
        return self._members.size

    @property
    def rejected(self) -> dict[str, int]:
        """For each rule, the number of configs that fail it and no earlier one."""
        return dict(self._rejected)

    @property
    def rejected_as_applied(self) -> dict[str, int]:
        """As `rejected`, but free: where a later rule went before a large join, what it removed counts as its own."""
        return {rule: self._members.removed.get(rule, 0) for rule in self._rules}

    @property
    def key(self) -> Hashable:
        """Spaces with equal keys have the same members and counts. Constants that no rule reads play no part."""
        read = set[str]().union(*(clause.names for clause in self._clauses))
        constants = {name: value for name, value in self._constants.items() if name in read}
        rules = (each if isinstance(each, FunctionClause) else (each.rule, each.node.text) for each in self._clauses)
        return repr(self._parameters), repr(constants), *rules  # As text, 1, 1.0 and True differ.

    def why(self, config: Mapping[str, Any]) -> Rejection | None:
        """The first rule that a config fails, or None. Its values need not be listed in the space."""
        if missing := [name for name in self._parameters if name not in config]:
            raise TunerError(f"the config has no value for {', '.join(missing)}; give one for every parameter")
        given = {name: plain(config[name], f"the config's {name!r}") for name in self._parameters}
        values = given | self._constants
        for clause in self._clauses:
            try:
                if not clause.holds(values):
                    return Rejection(clause.rule, clause.reason(values))
            except Exception as error:
                if self._listed(given):  # the space is at fault, not the config
                    raise unguarded(clause, values, error) from error
                return Rejection(clause.rule, failure(clause, values, error))
        return None

    def why_empty(self) -> str | None:
        """A sentence that names the rule which left no config; None if there are members."""
        last = self._members.emptied_by
        if last is None:
            return None
        return (
            f"the space is empty: rule {last.clause.rule!r} rejects every config that reaches it "
            f"({last.count:,} of {self.cartesian:,}); for one, {last.clause.reason(last.example)}"
        )

    def sample(self, n: int, seed: int = 0) -> list[Config]:
        """`n` distinct members drawn uniformly, in random order; all of them if there are no more."""
        if reason := self.why_empty():
            raise TunerError(reason)
        if n < 0:
            raise TunerError(f"cannot sample {n} configs; ask for 0 or more")
        generator = random.Random(operator.index(seed))
        if self.size <= sys.maxsize:
            return self._configs(generator.sample(range(self.size), min(n, self.size)))
        positions: dict[int, None] = {}
        while len(positions) < n:
            positions[generator.randrange(self.size)] = None
        return self._configs(list(positions))

    def to_frame(self) -> pd.DataFrame:
        """One row for each member, in order, and one typed column for each parameter."""
        if self.size * len(self._parameters) > MAX_FRAME_CELLS:
            raise TunerError(
                f"a frame of {self.size:,} configs by {len(self._parameters)} parameters passes the limit of "
                f"{MAX_FRAME_CELLS:,} cells; use sample(n), iterate, or add rules"
            )
        if reason := self.why_empty():
            logger.warning("%s", reason)
        return build_frame(self._parameters, self._members.tables, self.size)

    def codes(self, positions: ArrayLike) -> Array:
        """For the members at these positions, indices into each parameter's values: shape [n, parameters]."""
        wanted = np.asarray(positions, None if self.size < 2**63 else object).reshape(-1)
        if not len(wanted):
            return np.zeros((0, len(self._parameters)), np.intp)
        if wanted.min() < 0 or wanted.max() >= self.size:
            raise IndexError(f"positions {wanted.min()} to {wanted.max()} pass the ends of {self.size:,} configs")
        return self._order.codes(wanted)

    def positions(self, codes: ArrayLike) -> Array:
        """The inverse of `codes`, with -1 for a row that is no member. int64, or Python ints from 2**63 members."""
        rows = self._checked_codes(codes)
        return self._order.positions(rows) if self.size else np.full(len(rows), -1, np.int64)

    def has(self, codes: ArrayLike) -> Mask:
        """Whether each row of codes is a member."""
        rows = self._checked_codes(codes)
        return self._order.has(rows) if self.size else np.zeros(len(rows), bool)

    def __len__(self) -> int:
        if self.size > sys.maxsize:
            raise TunerError(f"{self.size:,} configs are more than len() can return; use .size")
        return self.size

    def __bool__(self) -> bool:
        return self.size > 0

    def __getitem__(self, position: SupportsIndex) -> Config:
        index = operator.index(position)
        if not -self.size <= index < self.size:
            raise IndexError(self.why_empty() or f"position {index} is outside a space of {self.size:,} configs")
        return self._configs([index % self.size])[0]

    def __iter__(self) -> Iterator[Config]:
        for start in range(0, self.size, _ITERATION_BATCH):
            yield from self._configs(range(start, min(start + _ITERATION_BATCH, self.size)))

    def __contains__(self, config: object) -> bool:
        if not isinstance(config, Mapping) or config.keys() != self._parameters.keys():
            return False
        listed = self._listed(config)
        return listed is not None and self.why(listed) is None

    def __repr__(self) -> str:
        head = f"Space of {', '.join(self._parameters) or 'no parameters'}"
        if self._rules and "_members" not in vars(self) and self.cartesian > _QUICK_TO_COUNT:
            return f"<{head}: {self.cartesian:,} configs before its rules>"
        try:
            return f"<{head}: {self.why_empty() or f'{self.size:,} of {self.cartesian:,} configs'}>"
        except TunerError as error:
            return f"<{head}: {error}>"

    def __reduce__(self) -> tuple[type[Space], tuple[Any, ...]]:
        return Space, (self._parameters, self._rules, self._constants)

    @cached_property
    def _members(self) -> Found:
        return find_members(self._parameters, self._constants, self._clauses)

    @cached_property
    def _order(self) -> ProductOrder:
        return ProductOrder(self._parameters, self._members.tables)

    @cached_property
    def _rejected(self) -> dict[str, int]:
        """From how many configs are left after each rule. Where enumerating did not reveal that, it is counted now."""
        known = {**self._members.passed, len(self._clauses): self.size}
        ends = accumulate(Counter(clause.rule for clause in self._clauses).values())
        rejected, before = {}, self.cartesian
        for rule, end in zip(self._rules, ends, strict=True):
            after = known.get(end, self.size if before == self.size else None)
            if after is None:
                after = count_members(self._parameters, self._constants, self._clauses[:end])
            rejected[rule], before = before - after, after
        return rejected

    @cached_property
    def _lookups(self) -> dict[str, dict[object, Value]]:
        return {
            name: {key: value for value in reversed(values) for key in (value, typed(value))}
            for name, values in self._parameters.items()
        }

    def _listed(self, config: Mapping[str, Any]) -> Config | None:
        """The config in the space's own values, or None if one is not listed. 4.0 will do for 4."""
        try:
            given = {name: plain(config[name], name) for name in self._parameters}
            return {
                name: self._lookups[name].get(typed(each), self._lookups[name][each]) for name, each in given.items()
            }
        except (KeyError, TunerError):
            return None

    def _checked_codes(self, codes: ArrayLike) -> Array:
        rows = np.asarray(codes, np.intp)
        if rows.ndim != 2 or rows.shape[1] != len(self._parameters):
            raise TunerError(f"codes have shape {rows.shape}; give [n, {len(self._parameters)}], a column a parameter")
        return rows

    def _configs(self, positions: Sequence[int]) -> list[Config]:
        columns = {
            name: map(values.__getitem__, codes)
            for (name, values), codes in zip(self._parameters.items(), self.codes(positions).T.tolist(), strict=True)
        }
        return list(islice(to_dicts(columns), len(positions)))
