"""Searches whose order is fixed in advance: exhaustive and random."""

import random
from collections.abc import Iterator

from tuner.search.members import Members, identity
from tuner.space import Config


class InOrder:
    def __init__(self, configs: Iterator[Config]) -> None:
        self._configs = configs
        self._told: set[str] = set()

    def ask(self) -> Config | None:
        return next((config for config in self._configs if identity(config) not in self._told), None)

    def tell(
        self, config: Config, time_us: float | None, *, compile_s: float | None = None, free: bool = False
    ) -> None:
        self._told.add(identity(config))


def shuffled(space: Members, seed: int) -> Iterator[Config]:
    """Every member in random order, by a Fisher-Yates shuffle that keeps only the swaps made so far."""
    generator = random.Random(seed)
    swapped: dict[int, int] = {}
    for first in range(space.size):
        chosen = generator.randrange(first, space.size)
        yield space[swapped.get(chosen, chosen)]
        swapped[chosen] = swapped.pop(first, first)
