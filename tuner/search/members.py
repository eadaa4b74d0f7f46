"""What a search needs of a space, and the same for the rows of a recorded table."""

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
    @property
    def parameters(self) -> Mapping[str, Sequence[Value]]: ...

    @property
    def size(self) -> int: ...

    def codes(self, positions: Any) -> Codes: ...

    def positions(self, codes: Any) -> NDArray[Any]: ...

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
        rows = [[codes.get(repr(config.get(name)), -1) for name, codes in self._codes.items()] for config in configs]
        return np.array(rows, np.intp).reshape(len(configs), len(self._codes))

    def decode(self, row: Codes) -> Config:
        return {name: values[code] for (name, values), code in zip(self._parameters.items(), row, strict=True)}


class Listed:
    """The space whose members are exactly these distinct configs."""

    def __init__(self, configs: Sequence[Config]) -> None:
        self._configs = configs
        self.size = len(configs)
        self.parameters = {
            name: list({repr(config[name]): config[name] for config in configs}.values()) for name in configs[0]
        }
        self._book = Codebook(self.parameters)
        self._codes = self._book.encode(configs)
        self._index = Index(self._codes)

    def codes(self, positions: Any) -> Codes:
        return self._codes[np.asarray(positions, np.intp)]

    def positions(self, codes: Any) -> NDArray[np.intp]:
        return self._index.find(codes)

    def position(self, config: Any) -> int:
        return int(self.positions(self._book.encode([config]))[0])

    def __getitem__(self, position: int) -> Config:
        return self._configs[position]

    def __iter__(self) -> Iterator[Config]:
        return iter(self._configs)

    def __contains__(self, config: object) -> bool:
        return self.position(config) >= 0
