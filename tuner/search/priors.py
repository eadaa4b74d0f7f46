"""Timings from elsewhere (another workload, GPU or version of the kernel) as a guess at each config's rank here."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tuner.records import Trial
from tuner.search.features import Encoder
from tuner.search.members import Codebook, Codes, Floats, Index, Members
from tuner.search.surrogate import Fit, Surrogate, scores
from tuner.space import Value

_SOFTNESS = 0.005
_MODELLED = 128


@dataclass(frozen=True)
class Prior:
    configs: Sequence[Mapping[str, Value]]
    times_us: Sequence[float | None]
    """None where a config failed."""

    @classmethod
    def of(cls, trials: Sequence[Trial]) -> Prior:
        return cls([each.config for each in trials], [each.time_us for each in trials])


class Guide:
    """A prior's view of one space: a score for any config, lower for faster."""

    def __init__(self, codes: Codes, times: Floats, encoder: Encoder) -> None:
        order = np.argsort(times)
        self._codes, self._encoder = codes[order], encoder
        self._scores = scores(times[order], _SOFTNESS)
        self._index = Index(self._codes)
        self.fastest = self._codes[: min(64, int(np.isfinite(times).sum()))]

    def score(self, codes: Codes, columns: Floats) -> Floats:
        found = self._index.find(codes)
        result = self._scores[found]
        if (unseen := found < 0).any():
            result[unseen] = self._model.predict(columns[unseen])[0].clip(min=self._scores[0])
        return result

    @functools.cached_property
    def _model(self) -> Fit:
        count, half = len(self._codes), _MODELLED // 2
        rows = np.union1d(np.arange(min(half, count)), np.linspace(0, count - 1, half).astype(int))
        encoder = self._encoder
        surrogate = Surrogate(encoder.groups, encoder.weights, encoder.slopes)
        return surrogate.fit(encoder.encode(self._codes[rows]).columns, self._scores[rows])


def guides_for(space: Members, priors: Sequence[Prior], encoder: Encoder) -> list[Guide]:
    """Of each prior, the configs whose values the space lists. A parameter that it lacks takes its first value."""
    book, guides = Codebook(space.parameters), []
    for prior in priors:
        if not prior.configs or not prior.configs[0].keys() & space.parameters.keys():
            continue
        codes = book.encode(prior.configs)
        for axis, (name, values) in enumerate(space.parameters.items()):
            if len(values) == 1 or name not in prior.configs[0]:
                codes[:, axis] = 0
        times = np.array(prior.times_us, float)
        listed = (codes >= 0).all(axis=1)
        if np.isfinite(times[listed]).any():
            guides.append(Guide(codes[listed], times[listed], encoder))
    return guides
