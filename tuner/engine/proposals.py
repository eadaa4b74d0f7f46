"""The configs to try on one workload: each variant's default, then its search's proposals, in turns."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from tuner.engine.ledger import Entry, Ledger
from tuner.engine.settings import Settings
from tuner.measure.job import Candidate
from tuner.records import Trial
from tuner.search import SMALL_SPACE, make_search
from tuner.search.guided import GuidedSearch, Hedged
from tuner.search.priors import Prior


class Proposals:
    def __init__(self, ledger: Ledger, settings: Settings, priors: Callable[[Entry], Sequence[Prior]]) -> None:
        self._ledger, self._entries = ledger, ledger.entries
        self._limit = settings.trials or math.inf
        seed, stops = int(settings.seed), settings.trials is None
        self._searches = {
            name: make_search(settings.search, entry.space, seed=seed, stops=stops, priors=partial(priors, entry))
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
        given_up = [each for each in ledger.given_up if self.is_optional(Candidate(each.variant, dict(each.config)))]
        self._tried.update(Candidate(each.variant, dict(each.config)) for each in given_up)
        for trial in (*ledger.trials.values(), *given_up):
            self.tell(trial)

    def ask(self) -> Candidate | None:
        while len(self._tried) < self._limit and (candidate := self._next()) is not None:
            if candidate not in self._tried:
                self._tried.add(candidate)
                return candidate
        return None

    def tell(self, trial: Trial) -> None:
        if trial.variant in self._searches and trial.config in self._entries[trial.variant].space:
            time_us, free = self._ledger.time_of(trial), trial.status == "duplicate"
            self._searches[trial.variant].tell(dict(trial.config), time_us, compile_s=trial.compile_s, free=free)

    def is_optional(self, candidate: Candidate) -> bool:
        """True if its search only samples a large space, so that losing this config breaks no promise."""
        entry = self._entries[candidate.variant]
        guided = isinstance(self._searches.get(candidate.variant), GuidedSearch | Hedged)
        return guided and entry.space.size > SMALL_SPACE and candidate.config != entry.variant.default

    def _next(self) -> Candidate | None:
        if self._first:
            return self._first.popleft()
        for _ in range(len(self._turns)):
            name = self._turns[0]
            self._turns.rotate(-1)
            if (config := self._searches[name].ask()) is not None:
                return Candidate(name, config)
        return None
