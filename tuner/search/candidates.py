"""The few hundred untried members that one proposal is chosen from. The space itself is never listed."""

from __future__ import annotations

import random

import numpy as np

from tuner.search.features import Encoder
from tuner.search.members import Codes, Members, keys_of

_ALL = 1500
"""Up to this many members, all are candidates."""
_POOL = 16_000
"""Random members are drawn from a pool of at most so many, which is made once."""
_DRAWN = 500
_MUTANTS = 300
"""Copies of the leader, each with two values from random members."""
_PAIRED = 32
"""The most single steps that are combined in pairs."""
_REACH = 16
"""How many values up and down a step may go."""


class Candidates:
    def __init__(self, space: Members, encoder: Encoder, generator: np.random.Generator) -> None:
        self._space, self._encoder, self._generator = space, encoder, generator
        self._counts = [len(values) for values in space.parameters.values()]
        self._ladders = [encoder.ladder(axis) for axis in range(len(self._counts))]
        self._rungs = [np.argsort(ladder) for ladder in self._ladders]
        self._tried: set[int] = set()
        self._pool = self._new_pool()

    def mark(self, row: Codes) -> None:
        self._tried.add(int(keys_of(row[None])[0]))

    def untried(self, codes: Codes) -> Codes:
        """Those that are members and were never marked, each once, in the order given."""
        keys = keys_of(codes)
        first = np.sort(np.unique(keys, return_index=True)[1])
        is_new = np.array([key not in self._tried for key in keys[first].tolist()], bool)
        codes = codes[first[is_new]]
        return np.compress(self._space.has(codes), codes, axis=0)

    def around(self, leaders: Codes, *more: Codes) -> Codes:
        """Random members, steps from the leaders, and `more`. Empty only when every member was tried."""
        if self._space.size <= _ALL:
            return self.untried(self._pool)
        drawn = self._pool[self._generator.integers(len(self._pool), size=_DRAWN)]
        mutants = np.repeat(leaders[:1], _MUTANTS, axis=0)
        for _ in range(2):
            rows, axes = np.arange(len(mutants)), self._generator.integers(len(self._counts), size=len(mutants))
            mutants[rows, axes] = drawn[self._generator.integers(_DRAWN, size=len(mutants)), axes]
        found = self.untried(np.vstack([*more, drawn, mutants, *(self.steps(leader, _REACH) for leader in leaders)]))
        if not len(found):
            self._pool = self._new_pool()
            found = self.untried(self._pool)
        return found

    def near(self, row: Codes) -> Codes:
        """The untried members that differ in one parameter, or by one value each in two."""
        adjacent = self.steps(row, 1)
        adjacent = adjacent[(adjacent != row).any(axis=1)]
        if len(adjacent) > _PAIRED:
            adjacent = self._generator.choice(adjacent, _PAIRED, replace=False)
        pairs = (adjacent[:, None] + adjacent - row).reshape(-1, len(row))
        moved = adjacent != row
        apart = ~(moved[:, None] & moved).any(axis=2).reshape(-1)
        return self.untried(np.vstack([self.steps(row, _REACH), pairs[apart]]))

    def steps(self, row: Codes, reach: int) -> Codes:
        """The configs that differ from this one in one parameter, by up to `reach` values. Not all are members."""
        axes: list[int] = []
        codes: list[int] = []
        for axis, own in enumerate(row.tolist()):
            rung = int(self._rungs[axis][own])
            near = self._ladders[axis][max(0, rung - reach) : rung + reach + 1].tolist()
            axes += [axis] * len(near)
            codes += near
        rows = np.repeat(row[None], len(codes), axis=0)
        rows[np.arange(len(codes)), axes] = codes
        return rows

    def _new_pool(self) -> Codes:
        size, generator = self._space.size, self._generator
        if size <= _POOL:
            return self._space.codes(np.arange(size))
        draw = random.Random(int(generator.integers(2**32)))
        uniform = self._space.codes([draw.randrange(size) for _ in range(_POOL // 2)])
        # In a wide range few values are powers of two, and a uniform draw would hardly meet them together.
        preferred = np.stack(
            [
                generator.choice(count, _POOL // 2, p=self._encoder.preference(axis))
                for axis, count in enumerate(self._counts)
            ],
            axis=1,
        )
        return np.vstack([uniform, preferred[self._space.has(preferred)]])
