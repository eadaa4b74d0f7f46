"""Any Optuna sampler as a search, through ask and tell."""

from __future__ import annotations

import contextlib
import math
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from tuner.errors import TunerError
from tuner.search.in_order import shuffled
from tuner.search.members import Codebook, Members, identity
from tuner.space import Config

_PATIENCE = 8
"""Proposals in a row that may be repeats or invalid. After that, a random member is tried."""
_LAST_PATIENCE = 200
"""The same for a sampler that keeps to the user's values. After that, the search ends."""
_MOST_GRID_POINTS = 1_000_000
"""Optuna's grid holds the whole Cartesian product, and goes through it for each proposal."""


def is_sampler(value: object) -> bool:
    return "optuna" in sys.modules and isinstance(value, sys.modules["optuna"].samplers.BaseSampler)


def sampler_class(name: str) -> Any:
    """Optuna's sampler of this name, in any letter case and with or without "Sampler", or None."""
    import optuna

    wanted = re.sub(r"[-_ ]|sampler$", "", name.lower())
    known = {each.lower().removesuffix("sampler"): each for each in optuna.samplers.__all__ if each.endswith("Sampler")}
    known["optuna"] = known["tpe"]
    del known["base"], known["partialfixed"]
    return getattr(optuna.samplers, known[wanted]) if wanted in known else None


class OptunaSearch:
    """Optuna samples the Cartesian product, so repeats and invalid configs are answered here, from memory.

    They are told as bad values and not as failures, from which a sampler learns nothing.
    """

    def __init__(self, sampler: Any, space: Members, *, seed: int) -> None:
        import optuna

        self._optuna, self._space = optuna, space
        self._values: dict[str, list[Any]] = {}
        self._distributions: dict[str, optuna.distributions.BaseDistribution] = {}
        # A sampler sees indices, which keep the values' order, unless the user has given it values of their own.
        self._by_value = isinstance(sampler, optuna.samplers.GridSampler | optuna.samplers.PartialFixedSampler)
        for name, values in space.parameters.items():
            if all(type(value) in (int, float) for value in values) and not self._by_value:
                self._values[name] = sorted(values)
                self._distributions[name] = optuna.distributions.IntDistribution(0, len(values) - 1)
            else:
                self._values[name] = list(values)
                choices = values if self._by_value else range(len(values))
                self._distributions[name] = optuna.distributions.CategoricalDistribution(choices)
        self._book = Codebook(self._values)
        with self._quietly():
            sampler = self._named(sampler, seed) if isinstance(sampler, str) else sampler
            self._study = optuna.create_study(sampler=sampler)
        self._scores: dict[str, float] = {}
        self._waiting: dict[str, list[optuna.Trial]] = {}
        self._spare = shuffled(space, seed)

    def ask(self) -> Config | None:
        if len(self._scores) + len(self._waiting) >= self._space.size:
            return None
        with self._quietly():
            for _ in range(_LAST_PATIENCE if self._by_value else _PATIENCE):
                try:
                    trial = self._study.ask(self._distributions)
                except ImportError as error:
                    raise TunerError(f"this Optuna sampler needs a package that is missing: {error}") from None
                except ValueError as error:
                    raise TunerError(f"the Optuna sampler does not fit the space: {error}") from None
                config = dict(trial.params)
                if not self._by_value:
                    config = {name: values[config[name]] for name, values in self._values.items()}
                key = identity(config)
                if key in self._scores or config not in self._space:
                    self._finish(trial, self._scores.get(key, math.inf))
                elif key in self._waiting:
                    self._waiting[key].append(trial)
                else:
                    self._waiting[key] = [trial]
                    return config
        if self._by_value:
            return None
        for config in self._spare:
            if (key := identity(config)) not in self._scores and key not in self._waiting:
                self._waiting[key] = []
                return config
        return None

    def tell(
        self, config: Config, time_us: float | None, *, compile_s: float | None = None, free: bool = False
    ) -> None:
        key, codes = identity(config), self._book.encode([config])[0].tolist()
        if min(codes) < 0:  # A value of another type than the space lists, such as 4.0 for 4.
            return
        score = self._scores[key] = math.log(time_us) if time_us else math.inf
        trials = self._waiting.pop(key, [])
        with self._quietly():
            for trial in trials:
                self._finish(trial, score)
            if not trials:
                params = config if self._by_value else dict(zip(self._values, codes, strict=True))
                made = self._optuna.trial.create_trial(params=params, distributions=self._distributions, value=score)
                self._study.add_trial(made)

    def _named(self, name: str, seed: int) -> Any:
        kind = sampler_class(name)
        if kind is self._optuna.samplers.GridSampler:
            if (points := math.prod(map(len, self._values.values()))) > _MOST_GRID_POINTS:
                raise TunerError(
                    f"search {name!r} would list {points:,} combinations, past its limit of {_MOST_GRID_POINTS:,}; "
                    "choose exhaustive or random"
                )
            return kind({name: list(range(len(values))) for name, values in self._values.items()}, seed=seed)
        return kind(seed=seed)

    def _finish(self, trial: Any, score: float) -> None:
        # Grid and brute-force samplers stop the study at their last point, which raises outside `optimize`.
        with contextlib.suppress(RuntimeError):
            self._study.tell(trial, score)

    @contextlib.contextmanager
    def _quietly(self) -> Iterator[None]:
        logging = self._optuna.logging
        level = logging.get_verbosity()
        logging.set_verbosity(logging.ERROR)
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        finally:
            logging.set_verbosity(level)
