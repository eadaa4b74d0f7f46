"""The configs to try on one workload: each variant's default, then its search's proposals, in turns."""

import math
from collections import deque

from tuner.engine.ledger import Ledger
from tuner.engine.settings import Settings
from tuner.measure.job import Candidate
from tuner.search import make_search


class Proposals:
    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        bounded = settings.trials is not None or settings.budget is not None
        self._entries = ledger.entries
        self._limit = settings.trials or math.inf
        self._searches = {
            name: make_search(settings.search, entry.space, seed=settings.seed, bounded=bounded)
            for name, entry in ledger.entries.items()
            if entry.only is None
        }
        self._turns = deque(sorted(self._searches, key=lambda name: not self._entries[name].variant.baseline))
        self._first = deque(
            Candidate(name, config)
            for name, entry in ledger.entries.items()
            for config in (entry.only if entry.only is not None else [entry.variant.default])
            if config is not None
        )
        self._tried = set(ledger.trials)

    def ask(self) -> Candidate | None:
        while len(self._tried) < self._limit and (candidate := self._next()) is not None:
            if candidate not in self._tried:
                self._tried.add(candidate)
                return candidate
        return None

    def tell(self, candidate: Candidate, time_us: float | None) -> None:
        if candidate.variant in self._searches and candidate.config in self._entries[candidate.variant].space:
            self._searches[candidate.variant].tell(candidate.config, time_us)

    def _next(self) -> Candidate | None:
        if self._first:
            return self._first.popleft()
        for _ in range(len(self._turns)):
            name = self._turns[0]
            self._turns.rotate(-1)
            if (config := self._searches[name].ask()) is not None:
                return Candidate(name, config)
        return None
