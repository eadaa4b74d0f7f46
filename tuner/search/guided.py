"""The default search: the untried config that a model finds most promising for its cost, while that still pays."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from tuner.search.candidates import Candidates
from tuner.search.features import Encoder, Features
from tuner.search.members import Codebook, Codes, Floats, Members, identity
from tuner.search.priors import Prior, guides_for
from tuner.search.surrogate import Surrogate, scores
from tuner.space import Config

# One set of settings for every kernel, chosen by `tuner replay`. Scores are in standard deviations of the results.
_FIRST = 5
"""Results before the model takes over."""
_ODD_CHARGE = 0.4
"""For each value that is not a power of two."""
_COST_CHARGE = 0.2
"""For each factor of e in the expected compile time."""
_DARING = (1.5, 2.0, 1.0, 2.0, 0.5)
"""In turns, the deviations of optimism."""
_STALLED = 10
"""Results without progress, after which every other proposal stays by the leader."""
_STUCK, _WILD = 25, 3.0
"""Results without progress, after which the other proposals take so many deviations of optimism."""
_SETTLED, _SETTLED_WITH_PRIORS = 60, 40
"""Results without progress, after which it stops. It waits eight times as long for a first config that runs."""
_LEADERS = 5
"""Candidates include the steps from so many of the fastest configs."""
_PRIOR_WEIGHT, _PRIOR_SLOPE, _PRIOR_DISTANCE = 0.5, 0.3, 0.05
"""What priors count for in the expected score, the variance of that, and their weight in the model's distance."""
_FOLLOWED_AT_ONCE, _FOLLOWED = 3, 10
"""So many proposals in a row follow the priors alone; then every other one does, up to the second number."""
_MODEST_SPACE, _SURE_AFTER = 200, 24
"""Patience alone would try nearly all of a space this small, so after so many results the hopeless are skipped."""
_HOPELESS, _HOPELESS_ON_RESUMING = 3.0, 2.3
"""Deviations behind the leader. With the gap, the finals' small changes to times do not reopen a finished search."""
_SLOWEST_RATIO, _FRESH_FITS = 4, 6
"""For judging hope: the multiple of the best time past which all times count alike, and the steps of learning."""
_HEDGED = 12
"""The proposals that a search with priors takes from one without."""
_ONLY_DUPLICATES = 200
"""Duplicates in a row, after which it stops."""
_MODELLED = 128
"""The model sees this many results at most: the fastest half of them, and a random half."""
_GAIN = 0.99
"""A time counts as progress when it is below this share of the best."""


@functools.cache
def _blas() -> Any:
    return ThreadpoolController()


class _Results:
    """Each told config's codes, time and compile time, in the order first told. A failure's time is infinite."""

    def __init__(self, parameters: int) -> None:
        self._places: dict[str, int] = {}
        self._rows, self._outcomes = np.zeros((64, parameters), np.intp), np.zeros((64, 2))

    def __contains__(self, key: str) -> bool:
        return key in self._places

    def put(self, key: str, row: Codes, time_us: float | None, compile_s: float | None) -> None:
        place = self._places.setdefault(key, len(self._places))
        if place == len(self._rows):
            self._rows, self._outcomes = np.tile(self._rows, (2, 1)), np.tile(self._outcomes, (2, 1))
        self._rows[place], self._outcomes[place] = row, (time_us or math.inf, compile_s or math.nan)

    def arrays(self) -> tuple[Codes, Floats, Floats]:
        count = len(self._places)
        return self._rows[:count], self._outcomes[:count, 0], self._outcomes[:count, 1]


class GuidedSearch:
    def __init__(self, space: Members, *, seed: int, stops: bool, priors: Sequence[Prior] = ()) -> None:
        self._generator = np.random.default_rng(seed)
        self._book, self._encoder = Codebook(space.parameters), Encoder(space.parameters)
        self._candidates = Candidates(space, self._encoder, self._generator)
        self._guides = guides_for(space, priors, self._encoder)
        encoder, guides = self._encoder, len(self._guides)
        self._surrogate = Surrogate(
            np.r_[encoder.groups, len(encoder.weights) + np.arange(guides)],
            np.r_[encoder.weights, np.full(guides, _PRIOR_DISTANCE / max(guides, 1))],
            np.r_[encoder.slopes, np.full(guides, _PRIOR_SLOPE / max(guides, 1))],
        )
        self._stops = stops
        self._drops_hopeless = stops and space.size <= _MODEST_SPACE
        self._results = _Results(len(space.parameters))
        self._in_flight: dict[str, Codes] = {}
        self._favourites = np.vstack([self._book.encode([]), *(guide.fastest for guide in self._guides)])
        self._promising = self._book.encode([])
        """The best candidates of the last proposal, which a random draw would lose."""
        self._best_us = math.inf
        self._counted = self._since_gain = 0
        """Results that were no duplicates: all of them, and those since the last progress."""
        self._asked = self._followed = 0
        """Proposals: all of them, and those that followed the priors alone."""
        self._duplicates_in_a_row = 0

    def tell(
        self, config: Config, time_us: float | None, *, compile_s: float | None = None, free: bool = False
    ) -> None:
        key, row = identity(config), self._book.encode([config])[0]
        if (row < 0).any():  # A value of another type than the space lists, such as 4.0 for 4.
            return
        self._in_flight.pop(key, None)
        self._candidates.mark(row)
        self._results.put(key, row, time_us, compile_s)
        self._counted += not free
        self._since_gain += not free
        self._duplicates_in_a_row = self._duplicates_in_a_row + 1 if free else 0
        if time_us and time_us < _GAIN * self._best_us:
            self._best_us, self._since_gain = time_us, 0

    def ask(self) -> Config | None:
        with _blas().limit(limits=1):  # The other cores are compiling, and a thread that waits for one stalls us.
            row = self._choose()
        if row is None:
            return None
        config = self._book.decode(row)
        self._asked += 1
        self.claim(config)
        return config

    def claim(self, config: Config) -> bool:
        """Note that a config is being tried. False if it was already."""
        key, row = identity(config), self._book.encode([config])[0]
        if key in self._in_flight or key in self._results:
            return False
        self._candidates.mark(row)
        self._in_flight[key] = row
        return True

    def _choose(self) -> Codes | None:
        """The candidate with the lowest merit."""
        rows, times_us, _ = self._results.arrays()
        order = np.argsort(times_us, kind="stable")
        can_model = len(order) >= _FIRST and self._best_us < math.inf
        pool = self._pool(rows[order[:_LEADERS]])
        if not len(pool):
            return None
        follows = self._followed < (_FOLLOWED_AT_ONCE if self._asked % 2 else _FOLLOWED)
        if self._guides and (follows or not can_model):
            merit = self._by_priors(pool)
        elif can_model:
            merit = self._by_model(pool, order)
            self._promising = pool[np.argsort(merit)[:100]] if len(pool) > 300 else self._promising
        else:
            merit = self._by_spread(pool, self._with_those_in_flight(rows[order]))
        return np.asarray(pool[merit.argmin()])

    def _with_those_in_flight(self, rows: Codes) -> Codes:
        return np.vstack([rows, *self._in_flight.values()])

    @property
    def has_settled(self) -> bool:
        patience = (_SETTLED_WITH_PRIORS if self._guides else _SETTLED) * (1 if self._best_us < math.inf else 8)
        stale = self._since_gain >= max(patience, (self._counted - self._since_gain) / 2)
        return self._stops and (stale or self._duplicates_in_a_row >= _ONLY_DUPLICATES)

    def _pool(self, leaders: Codes) -> Codes:
        candidates, has_leader = self._candidates, self._best_us < math.inf
        if self.has_settled:
            # It ends once no single step from the leader is untried. Stored results that have settled it end it at
            # once: their finals may have put another of the tied configs in the lead.
            steps = candidates.steps(leaders[0], 1) if has_leader and self._asked else leaders[:0]
            return self._hopeful(candidates.untried(steps))
        # An optimum often lies beside a cliff, where the model expects little. It is a step or two from a leader.
        if has_leader and self._since_gain > _STALLED and self._asked % 2 == 0:
            near = self._hopeful(candidates.near(leaders[0]))
            if len(near):
                return near
        return self._hopeful(candidates.around(leaders, self._promising, self._favourites))

    def _hopeful(self, pool: Codes) -> Codes:
        """The candidates that might still beat the leader.

        This model takes neither priors nor what the other has learnt, so that a resumed search judges as the first did.
        """
        if not (self._drops_hopeless and self._counted >= _SURE_AFTER and self._best_us < math.inf and len(pool)):
            return pool
        rows, times_us, _ = self._results.arrays()
        encoder, targets = self._encoder, np.log(np.minimum(times_us / times_us.min(), _SLOWEST_RATIO))
        targets = (targets - targets.mean()) / (targets.std() or 1.0)
        model, columns = Surrogate(encoder.groups, encoder.weights, encoder.slopes), encoder.encode(rows).columns
        for _ in range(_FRESH_FITS):
            fit = model.fit(columns, targets)
        mean, deviation = fit.predict(encoder.encode(pool).columns)
        at_best = mean - (_HOPELESS if self._asked else _HOPELESS_ON_RESUMING) * deviation
        return np.asarray(pool[at_best < targets.min()])

    def _describe(self, codes: Codes) -> tuple[Features, Floats, Floats]:
        """Features, the model's columns with each guide's score appended, and the score expected before any result."""
        features = self._encoder.encode(codes)
        if not self._guides:
            return features, features.columns, _ODD_CHARGE * features.oddness
        guessed = np.stack([guide.score(codes, features.columns) for guide in self._guides], axis=1)
        columns = np.hstack([features.columns, guessed], dtype=np.float32)
        return features, columns, _PRIOR_WEIGHT * guessed.mean(axis=1) + _ODD_CHARGE * features.oddness

    def _by_priors(self, pool: Codes) -> Floats:
        """In turns, the priors' common favourite and each one's own."""
        _, columns, expected = self._describe(pool)
        turn, self._followed = self._followed, self._followed + 1
        if turn % 2 and turn // 2 < len(self._guides):
            return columns[:, turn // 2 - len(self._guides)] + 1e-3 * expected
        return expected

    def _by_spread(self, pool: Codes, tried: Codes) -> Floats:
        """Before there is anything to model: moderate powers of two, far from each other."""
        features = self._encoder.encode(pool)
        places = features.places
        merit = 3 * _ODD_CHARGE * features.oddness + 2 * (places**2).mean(axis=1)
        if len(tried):
            others = self._encoder.encode(tried[-32:]).places
            merit -= np.sqrt(((places[:, None] - others) ** 2).sum(axis=2).min(axis=1))
        return np.asarray(merit + self._generator.normal(0, 0.1, len(pool)))

    def _by_model(self, pool: Codes, order: Codes) -> Floats:
        """An optimistic score for each candidate, plus a charge for the time that it is likely to take to compile.

        `order` lists the results from the fastest.
        """
        rows, times_us, compile_s = self._results.arrays()
        targets, ranks = scores(times_us[order]), np.arange(len(order))
        if len(order) > _MODELLED:
            half = _MODELLED // 2
            ranks = np.r_[:half, self._generator.choice(ranks[half:], half, replace=False)]
        chosen = order[ranks]
        known, columns, expected = self._describe(self._with_those_in_flight(rows[chosen]))
        residuals = targets[ranks] - expected[: len(chosen)]
        fit = self._surrogate.fit(columns, residuals - residuals.mean())
        features, columns, expected = self._describe(pool)
        mean, deviation = fit.predict(columns)
        daring = _DARING[self._asked % len(_DARING)]
        if self._since_gain > _STUCK and self._asked % 2:
            daring = _WILD
        cost = features.places @ _cost_slopes(known.places[: len(chosen)], compile_s[chosen])
        return np.asarray(expected + mean - daring * deviation + _COST_CHARGE * cost)


def _cost_slopes(places: Floats, compile_s: Floats) -> Floats:
    """How the log of the compile time grows along each parameter, by ridge regression."""
    known = np.isfinite(compile_s)
    if not known.any():
        return np.zeros(places.shape[1])
    places, logs = places[known] - places[known].mean(axis=0), np.log(compile_s[known])
    return np.linalg.solve(places.T @ places + 0.3 * np.eye(places.shape[1]), places.T @ logs)


class Hedged:
    """A search with priors, in turns with the opening of one without.

    However wrong the priors are, they cost under half of the first proposals. After those, the model has learnt how far
    to trust them.
    """

    def __init__(self, warm: GuidedSearch, cold: GuidedSearch) -> None:
        self._warm, self._cold = warm, cold
        self._turn = 0
        self._cold_asked: set[str] = set()
        self._results: dict[str, tuple[float | None, float | None]] = {}

    def ask(self) -> Config | None:
        self._turn += 1
        is_cold_turn = (self._turn == 2 or (self._turn > 2 and self._turn % 2 == 1)) and not self._warm.has_settled
        while is_cold_turn and len(self._cold_asked) < _HEDGED and (config := self._cold.ask()) is not None:
            key = identity(config)
            self._cold_asked.add(key)
            if key in self._results:
                self._cold.tell(config, self._results[key][0], compile_s=self._results[key][1])
            elif self._warm.claim(config):
                return config
        return self._warm.ask()

    def tell(
        self, config: Config, time_us: float | None, *, compile_s: float | None = None, free: bool = False
    ) -> None:
        key = identity(config)
        self._results[key] = (time_us, compile_s)
        for search in (self._warm, self._cold) if key in self._cold_asked else (self._warm,):
            search.tell(config, time_us, compile_s=compile_s, free=free)
