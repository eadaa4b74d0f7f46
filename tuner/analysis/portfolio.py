"""A short list of configs that, between them, come closest to the best on every workload."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.analysis.duplicates import originals
from tuner.analysis.ranking import rank
from tuner.analysis.rows import plain_rows
from tuner.errors import TunerError
from tuner.store.groups import GROUP, group_ids

MAX_SIZE = 256

_OUTCOME = ["status", "reason", "time_us", "spread_us", "samples", "timing", "error", "reference"]
# The search stops after looking at this many timings, which keeps its result the same on every machine.
_EFFORT = 100_000_000
_LEAST_STEP = 10_000
_EPSILON = 1e-9


@dataclass(frozen=True)
class Portfolio:
    """The list for one op on one gpu. A loss of 0.05 means 5% more time than the workload's best config takes."""

    op: str
    gpu: str
    members: list[dict[str, Any]]
    """The `variant` and `config` of each."""
    loss: float
    """The geometric mean over the workloads in `losses`."""
    losses: dict[str, float]
    """By workload, for its fastest member."""
    uncovered: list[str]
    """The workloads on which no member was verified and timed."""
    optimal: bool
    """False if the search stopped before it had ruled out every other list."""
    trials: pd.DataFrame
    """The members' ranked trials."""


def portfolios(frame: pd.DataFrame, size: int) -> list[Portfolio]:
    """For each op and gpu, at most `size` configs that cover the most workloads, and then lose least over them."""
    if not 1 <= size <= MAX_SIZE:
        raise TunerError(f"The portfolio's size is {size}, but must be from 1 to {MAX_SIZE}.")
    rows = frame[~frame["stale"] & ~frame["baseline"]].reset_index(drop=True)
    # A config that is another's duplicate on one workload may be a kernel of its own on the next.
    outcomes = rows[_OUTCOME].take(originals(rows, [*GROUP, "variant"])).reset_index(drop=True)
    timed = rank(rows.assign(**{name: outcomes[name] for name in _OUTCOME}))
    return [_portfolio(each, size) for _, each in timed.groupby(["op", "gpu"], sort=False)]


def _portfolio(rows: pd.DataFrame, size: int) -> Portfolio:
    configs, workloads = group_ids(rows, ["variant", "config"]), group_ids(rows, ["workload"])
    ratios = rows["time_us"] / rows.groupby("workload")["time_us"].transform("min")
    search = _Search(configs, workloads, np.log(ratios.to_numpy(float)))
    search.extend([], search.uncovered(), np.ones(configs.max() + 1, bool), size)

    # A member that later ones outdid on every workload is left out.
    listed = np.flatnonzero(np.isin(configs, search.best))
    fastest = pd.Series(ratios.to_numpy()[listed], listed).groupby(workloads[listed]).idxmin().to_numpy(np.intp)
    losses = dict(zip(rows["workload"].take(fastest), (ratios.take(fastest) - 1).tolist(), strict=True))
    trials = rows[np.isin(configs, configs[fastest])]
    members = plain_rows(trials.drop_duplicates(["variant", "config"]))
    return Portfolio(
        op=rows["op"].iloc[0],
        gpu=rows["gpu"].iloc[0],
        members=[{"variant": row["variant"], "config": row["config"]} for row in members],
        loss=float(np.expm1(np.log1p(list(losses.values())).mean())),
        losses=losses,
        uncovered=[name for name in rows["workload"].unique() if name not in losses],
        optimal=search.finished,
        trials=trials,
    )


class _Search:
    """Branch and bound on the sum of log ratios. Its first descent is the greedy choice."""

    def __init__(self, configs: NDArray[np.intp], workloads: NDArray[np.intp], costs: NDArray[np.float64]) -> None:
        cheapest = pd.Series(costs).groupby([configs, workloads]).min()
        self._configs, self._workloads = (cheapest.index.get_level_values(level).to_numpy() for level in (0, 1))
        self._costs = cheapest.to_numpy(float)
        self._effort = _EFFORT
        self._least = np.inf
        self.best: list[int] = []
        self.finished = True

    def uncovered(self) -> NDArray[np.float64]:
        """The cost of each workload with no member, which outweighs any loss on all the others."""
        count = self._workloads.max() + 1
        return np.full(count, 1 + count * self._costs.max())

    def extend(self, chosen: list[int], costs: NDArray[np.float64], allowed: NDArray[np.bool_], room: int) -> None:
        total = costs.sum()
        if total < self._least - _EPSILON:
            self._least, self.best = total, chosen
        if not room:
            return
        self._effort -= max(len(self._costs), _LEAST_STEP)
        gains = np.bincount(self._configs, np.maximum(costs[self._workloads] - self._costs, 0)) * allowed
        order = np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > _EPSILON)]
        allowed = allowed.copy()
        for place, config in enumerate(order):
            # Configs gain no more together than they do apart.
            if max(total - gains[order[place : place + room]].sum(), 0) >= self._least - _EPSILON:
                return
            if place and self._effort < 0:
                self.finished = False
                return
            allowed[config] = False
            own = slice(*np.searchsorted(self._configs, [config, config + 1]))
            lower = costs.copy()
            np.minimum.at(lower, self._workloads[own], self._costs[own])
            self.extend([*chosen, config], lower, allowed, room - 1)
