"""Configs as vectors. Only the values count: a parameter's name means nothing to the search."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tuner.search.members import Codes, Floats
from tuner.space import Value

_MOST_LEVELS = 32
"""A parameter with more values than this gets no column for each."""

# How much each kind of column first counts in the distance between two configs. The model refits them.
_PLACE, _CHOICE, _LEVEL, _ODD, _TOTAL = 1.0, 0.4, 0.15, 0.1, 0.3
_SLOPE = 0.1


@dataclass(frozen=True)
class Features:
    columns: Floats
    places: Floats
    """Each parameter's place in its range, on a log scale, from -0.5 to 0.5."""
    oddness: Floats
    """How many values are not powers of two, among parameters that have a choice."""


class Encoder:
    def __init__(self, parameters: Mapping[str, Sequence[Value]]) -> None:
        self._tables: list[tuple[int, Floats]] = []
        self._places: list[Floats] = []
        self._oddness: list[Floats] = []
        self._sizes: list[Floats] = []
        groups: list[tuple[int, float]] = []
        for axis, values in enumerate(parameters.values()):
            count = len(values)
            numbers = _numbers(values)
            place, odd, size = np.zeros(count), np.zeros(count), np.zeros(count)
            blocks: list[tuple[Floats, float]] = []
            if count > 1 and (numbers is not None or count == 2):
                scaled = np.arange(2.0) if numbers is None else _log_scale(numbers)
                place = (scaled - scaled.min()) / (np.ptp(scaled) or 1) - 0.5
                blocks.append((place[:, None], _PLACE if count > 2 else _CHOICE))
            if count > 2 and (numbers is None or count <= _MOST_LEVELS):
                levels = np.eye(min(count, _MOST_LEVELS))[np.arange(count) % _MOST_LEVELS] / np.sqrt(2)
                blocks.append((levels, _CHOICE if numbers is None else _LEVEL))
            if count > 2 and numbers is not None:
                size = scaled - scaled.mean()
                flags = np.array([type(value) is int and value > 0 and value.bit_count() > 1 for value in values])
                if flags.any() and not flags.all():
                    odd = flags.astype(float)
                    blocks.append((odd[:, None], _ODD))
            if blocks:
                self._tables.append((axis, np.hstack([block for block, _ in blocks]).astype(np.float32)))
                groups += [(block.shape[1], weight) for block, weight in blocks]
            self._places.append(place)
            self._oddness.append(odd)
            self._sizes.append(size)
        # Tile sizes multiply into registers and shared memory, so their product gets a column of its own.
        self._size_range = sum(float(np.ptp(size)) for size in self._sizes) or 1.0
        groups.append((1, _TOTAL))
        widths = [width for width, _ in groups]
        self.groups = np.repeat(np.arange(len(groups)), widths)
        """For each column, the number of the weight that it shares."""
        self.weights = np.array([weight for _, weight in groups])
        self.slopes = np.r_[np.full(len(self.groups) - 1, _SLOPE), 0.0]
        """For each column, the variance of its linear effect."""

    def encode(self, codes: Codes) -> Features:
        def looked_up(tables: list[Floats]) -> Floats:
            return np.stack([table[codes[:, axis]] for axis, table in enumerate(tables)], axis=1)

        total = looked_up(self._sizes).sum(axis=1, keepdims=True) / self._size_range
        columns = np.hstack([*(table[codes[:, axis]] for axis, table in self._tables), total], dtype=np.float32)
        return Features(columns, looked_up(self._places), looked_up(self._oddness).sum(axis=1))

    def preference(self, axis: int) -> Floats:
        """How likely each value is to be drawn: powers of two get at least half."""
        odd = self._oddness[axis]
        weights = np.where(odd, 1 / max(odd.sum(), (1 - odd).sum()), 1 / (1 - odd).sum())
        return np.asarray(weights / weights.sum())

    def ladder(self, axis: int) -> Codes:
        """A parameter's codes from its smallest value to its largest."""
        return np.argsort(self._places[axis], kind="stable")


def _numbers(values: Sequence[Value]) -> Floats | None:
    if not all(type(value) in (int, float) and abs(value) < 1e300 for value in values):  # type: ignore[arg-type]
        return None
    return np.array(values, float)


def _log_scale(numbers: Floats) -> Floats:
    """0, which often means "off", lies one halving below the smallest other value."""
    if numbers.min() < 0 or not numbers.any():
        return numbers
    return np.asarray(np.log2(np.maximum(numbers, numbers[numbers > 0].min() / 2)))
