"""What a search needs of a space, and how it names and finds the members."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tuner.space import Config, Value

Codes: TypeAlias = NDArray[np.intp]
"""A row for each config, with an index into each parameter's values."""
Floats: TypeAlias = NDArray[np.floating[Any]]


class Members(Protocol):
    """A `Space`, or the rows of a recorded table."""

    @property
    def parameters(self) -> Mapping[str, Sequence[Value]]: ...

    @property
    def size(self) -> int: ...

    def codes(self, positions: Any) -> Codes: ...

    def has(self, codes: Any) -> NDArray[np.bool_]: ...

    def __getitem__(self, position: int) -> Config: ...

    def __iter__(self) -> Iterator[Config]: ...

    def __contains__(self, config: object) -> bool: ...


def identity(config: Mapping[str, Value]) -> str:
    """Equal for equal configs. It is text because 1, 1.0 and True are equal as numbers."""
    return repr(sorted(config.items()))


def keys_of(codes: Codes) -> NDArray[np.int64]:
    """A 64-bit hash of each row."""
    return np.asarray(codes @ _multipliers(codes.shape[1]), np.int64)


@functools.cache
def _multipliers(count: int) -> NDArray[np.int64]:
    return np.random.default_rng(0).integers(2**62, size=count) * 2 + 1


class Index:
    """Finds rows of codes among given ones."""

    def __init__(self, codes: Codes) -> None:
        keys = keys_of(codes)
        self._order = np.argsort(keys)
        self._keys = keys[self._order]

    def find(self, codes: Codes) -> NDArray[np.intp]:
        """Each row's position, or -1."""
        keys = keys_of(codes)
        places = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[places] == keys, self._order[places], -1)


class Codebook:
    """Between configs and their codes."""

    def __init__(self, parameters: Mapping[str, Sequence[Value]]) -> None:
        self._parameters = parameters
        self._codes = {
            name: {repr(each): code for code, each in enumerate(values)} for name, values in parameters.items()
        }

    def encode(self, configs: Sequence[Mapping[str, Value]]) -> Codes:
        """-1 stands for a value that is missing or not listed."""
        rows = np.empty((len(configs), len(self._codes)), np.intp)
        for axis, (name, codes) in enumerate(self._codes.items()):
            rows[:, axis] = [codes.get(repr(config.get(name)), -1) for config in configs]
        return rows

    def decode(self, row: Codes) -> Config:
        return {name: values[code] for (name, values), code in zip(self._parameters.items(), row, strict=True)}
