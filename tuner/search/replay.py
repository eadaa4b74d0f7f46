"""A search against a table of recorded timings, with no GPU. It is the same search code that a sweep runs."""

from __future__ import annotations

import heapq
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.errors import TunerError
from tuner.records import Trial
from tuner.search import Choice, make_search
from tuner.search.members import Codebook, Codes, Index, identity
from tuner.search.priors import Prior
from tuner.space import Config

GOAL = 1.05
"""A run ends at a time within this multiple of the best, or after `LIMIT` proposals."""
LIMIT = 400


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

    def has(self, codes: Any) -> NDArray[np.bool_]:
        return self._index.find(codes) >= 0

    def position(self, config: Any) -> int:
        return int(self._index.find(self._book.encode([config]))[0])

    def __getitem__(self, position: int) -> Config:
        return self._configs[position]

    def __iter__(self) -> Iterator[Config]:
        return iter(self._configs)

    def __contains__(self, config: object) -> bool:
        return self.position(config) >= 0


class Table:
    """The trials of one variant on one workload and gpu."""

    def __init__(self, trials: Sequence[Trial], name: str) -> None:
        groups = sorted({(each.op, each.workload, each.variant, each.gpu) for each in trials})
        if len(groups) > 1:
            first, second = ("/".join(group) for group in groups[:2])
            raise TunerError(
                f"{name} holds several tables, such as {first} and {second}; "
                "export one of them with --op, --workload, --variant and --gpu"
            )
        self.trials = list({identity(each.config): each for each in trials if each.status != "duplicate"}.values())
        self.best_us = min((each.time_us for each in self.trials if each.time_us), default=math.inf)
        if self.best_us == math.inf:
            raise TunerError(f"{name} holds no time to replay")
        if odd := next((each for each in self.trials if each.config.keys() != self.trials[0].config.keys()), None):
            raise TunerError(f"{name}: the row {dict(odd.config)} has other parameters than the first; fill its cells")
        self.space = Listed([dict(each.config) for each in self.trials])


@dataclass(frozen=True)
class Step:
    trial: Trial
    choosing_s: float


def steps(
    table: Table, *, search: Choice, seed: int, workers: int, priors: Sequence[Prior] = (), stops: bool = False
) -> Iterator[Step]:
    """The proposals in order. Each result reaches the search after its config's recorded compile time."""
    searcher = make_search(search, table.space, seed=seed, stops=stops, priors=lambda: priors)
    in_flight: list[tuple[float, int]] = []
    now = choosing_s = 0.0
    while True:
        start = time.perf_counter()
        config = searcher.ask() if len(in_flight) < workers else None
        if config is None and in_flight:
            now, position = heapq.heappop(in_flight)
            trial = table.trials[position]
            searcher.tell(table.space[position], trial.time_us, compile_s=trial.compile_s)
        elif config is None:
            return
        choosing_s += time.perf_counter() - start
        if config is not None:
            position = table.space.position(config)
            heapq.heappush(in_flight, (now + (table.trials[position].compile_s or 1.0), position))
            yield Step(table.trials[position], choosing_s)
            choosing_s = 0.0


@dataclass(frozen=True)
class Run:
    evaluations: int | None
    """The distinct configs proposed until one was within 5% of the best, or None past 400."""
    proposals: int
    choosing_s: float


def replay(
    table: Table, *, search: Choice = None, seed: int = 0, workers: int = 1, priors: Sequence[Prior] = ()
) -> Run:
    count, choosing_s = 0, 0.0
    for count, step in enumerate(steps(table, search=search, seed=seed, workers=workers, priors=priors), 1):
        choosing_s += step.choosing_s
        if (step.trial.time_us or math.inf) <= GOAL * table.best_us:
            return Run(count, count, choosing_s)
        if count == LIMIT:
            break
    return Run(None, count, choosing_s)
