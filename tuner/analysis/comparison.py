"""Sets GPUs against each other, on each workload that they have in common."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.analysis.duplicates import originals
from tuner.analysis.importance import Codes, parameter_columns, shares
from tuner.analysis.ranking import winners
from tuner.analysis.rows import Row, plain_rows
from tuner.analysis.trials import Results, current_trials
from tuner.errors import TunerError
from tuner.records import UNJUDGED
from tuner.store.groups import GROUP, WORKLOAD, Indices, first_rows, group_ids, positions_by

UNKNOWN = "unknown"
"""The status of a config on a GPU that has no outcome for it."""

_LEAST_CONFIGS = 3
"""The order of fewer says nothing."""
_BEST = [
    *(*GROUP, "arch", "variant", "config", "time_us", "floor_us", "floor_ratio"),
    *("timing", "source", "triton_version", "imported"),
]
_COLUMNS = {
    "losses": ["tuned_on", "run_on", "status", "time_us", "best_us", "time_ratio"],
    "correlations": ["gpu_a", "gpu_b", "configs", "spearman"],
    "portable": ["variant", "config", "configs", "worst_time_ratio", "mean_time_ratio"],
    "parameters": ["gpu_a", "gpu_b", "parameter", "share"],
    "left_out": ["gpu", "reason"],
}


@dataclass(frozen=True, eq=False)
class Comparison:
    """Dataframes that each start with the columns `op` and `workload`."""

    best: pd.DataFrame
    """The winner of each workload and gpu, beside its floor and its baseline."""
    losses: pd.DataFrame
    """How the winner of the GPU `tuned_on` does on the GPU `run_on`.

    `time_ratio` is its time there over that of `run_on`'s own winner: 1 is no loss, and 1.25 is 25% more time. It is
    missing unless `status` is `ok`. A winner that `run_on` never tried has the status `unknown`.
    """
    correlations: pd.DataFrame
    """For each pair of GPUs, Spearman's rank correlation over the distinct kernels that both timed."""
    portable: pd.DataFrame
    """Of the configs timed on every GPU, the one whose worst `time_ratio` is least."""
    parameters: pd.DataFrame
    """For each pair of GPUs, the share of the variance in their log time ratio that each parameter explains alone."""
    left_out: pd.DataFrame
    """The workloads of a gpu that are not compared, and why."""

    def loss_matrix(self, op: str | None = None, workload: str | None = None) -> pd.DataFrame:
        """One workload's `time_ratio`, with a row for each `tuned_on` and a column for each `run_on`."""
        rows = self.losses
        for column, name in (("op", op), ("workload", workload)):
            rows = rows if name is None else rows[rows[column] == name]
        if (found := len(rows[WORKLOAD].drop_duplicates())) != 1:
            known = self.losses[WORKLOAD].drop_duplicates().itertuples(index=False, name=None)
            raise TunerError(
                f"op={op!r} and workload={workload!r} match {found} compared workloads; "
                f"name one of: {', '.join(map(str, known)) or 'none, since no workload was timed on two GPUs'}"
            )
        return rows.set_index(["tuned_on", "run_on"])["time_ratio"].unstack()

    def to_rows(self) -> dict[str, list[Row]]:
        """Each frame as plain values, by name."""
        return {name: plain_rows(frame) for name, frame in vars(self).items()}


def compare(results: Results, *more: Results) -> Comparison:
    """Compare the GPUs in folders of results or frames of trials. Stale trials and those with no GPU do not count."""
    frame = current_trials(results, *more)
    if (on_cpu := (frame["gpu"] == "cpu").to_numpy(bool)).any():
        frame = frame[~on_cpu]
    best = winners(frame[[*_BEST, "status", "stale", "spread_us", "baseline"]].assign(position=np.arange(len(frame))))
    firsts: dict[tuple[str, str], dict[str, int]] = {}
    for op, workload, gpu, position in best[[*GROUP, "position"]].itertuples(index=False, name=None):
        firsts.setdefault((op, workload), {})[gpu] = position

    found: dict[str, list[Row]] = {name: [] for name in _COLUMNS}
    narrow = frame[[*Grid.COLUMNS, "options"]].reset_index(drop=True)
    codes = {name: pd.factorize(frame[name])[0] for name in ["variant", *parameter_columns(frame)]}
    for (op, workload), positions in sorted(positions_by(frame, WORKLOAD).items()):
        # A loaded frame mostly has a workload's rows side by side, and a slice copies nothing.
        adjacent = positions[-1] - positions[0] < len(positions)
        rows = narrow.iloc[positions[0] : positions[-1] + 1] if adjacent else narrow.take(positions)
        for name, part in _compare_workload(rows, firsts.get((op, workload), {}), codes).items():
            found[name] += [{"op": op, "workload": workload} | row for row in part]
    frames = {name: pd.DataFrame(found[name], columns=[*WORKLOAD, *columns]) for name, columns in _COLUMNS.items()}
    return Comparison(best=best[[*_BEST, "baseline_us", "speedup"]].sort_values(GROUP, ignore_index=True), **frames)


def _compare_workload(rows: pd.DataFrame, firsts: dict[str, int], codes: dict[str, Codes]) -> dict[str, list[Row]]:
    """The index of `rows` has their positions in the whole frame, as `firsts` has each gpu's winner's."""
    gpus, left_out = _comparable(rows)
    if len(gpus) == 1:
        return {"left_out": left_out or [{"gpu": gpus[0], "reason": "no other GPU has this workload"}]}
    if not firsts.keys() & gpus:
        return {"left_out": left_out + [{"gpu": gpu, "reason": "no GPU has a winner"} for gpu in gpus]}
    grid = Grid(rows[rows["gpu"].isin(gpus)] if left_out else rows)
    won = {gpu: int(grid.rows.index.searchsorted(firsts[gpu])) for gpu in gpus if gpu in firsts}
    best_us = np.array([grid.rows["time_us"].iloc[won[gpu]] if gpu in won else np.nan for gpu in gpus])
    examples = grid.rows.index.to_numpy()[grid.examples]
    correlations, parameters = _pairs(grid, {name: each[examples] for name, each in codes.items()})
    return {
        "losses": list(_losses(grid, won, best_us)),
        "portable": list(_portable(grid, best_us)),
        "correlations": correlations,
        "parameters": parameters,
        "left_out": left_out,
    }


def _comparable(rows: pd.DataFrame) -> tuple[list[str], list[Row]]:
    """The most gpus that agree on a workload's options, and why each other one is left out.

    Another tool's file states no options, so its rows are taken to be of the workload that they name.
    """
    key = ["gpu", "options", "imported"]
    firsts = first_rows(group_ids(rows, key))
    settings = list(zip(*(rows[name].array[firsts] for name in key), strict=True))
    options = {gpu: text for gpu, text, imported in reversed(settings) if not (imported and text == "{}")}
    alike: dict[str, list[str]] = {}
    for gpu in sorted(options):
        alike.setdefault(options[gpu], []).append(gpu)
    kept = max(alike.values(), key=len, default=[])
    left_out = [
        {"gpu": gpu, "reason": f"its options differ from those on {kept[0]}: {_differences(text, options[kept[0]])}"}
        for gpu, text in sorted(options.items())
        if gpu not in kept
    ]
    return sorted({gpu for gpu, _, _ in settings if gpu in kept or gpu not in options}), left_out


def _differences(options: str, others: str) -> str:
    ours, theirs = json.loads(options), json.loads(others)
    names = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
    return ", ".join(f"{name} is {ours.get(name)!r}, not {theirs.get(name)!r}" for name in names)


class Grid:
    """One workload's outcomes, with a line for each config and a column for each gpu."""

    COLUMNS = ("gpu", "variant", "config", "status", "time_us", "launches", "baseline", "imported")
    """What it reads of the rows."""

    def __init__(self, rows: pd.DataFrame) -> None:
        self.rows = rows
        columns, names = pd.factorize(rows["gpu"], sort=True)
        self.gpus = list(names)
        self.lines = group_ids(rows, ["variant", "config"])
        """The line of each row."""
        self.examples = first_rows(self.lines)
        """A row of each line."""
        holders = originals(rows, ["gpu"])
        time_us = rows["time_us"].to_numpy(float, na_value=np.nan)
        time_us = np.where((rows["status"] == "ok").to_numpy(bool) & (time_us > 0), time_us, np.nan)
        # Joined frames may hold a trial twice. As in ranking the faster counts, so it is written last.
        order = np.argsort(time_us[holders])[::-1]
        self.outcomes = np.full((len(self.examples), len(names)), -1)
        """The row with the outcome, or -1."""
        self.outcomes[self.lines[order], columns[order]] = holders[order]
        self.time_us = np.append(time_us, np.nan)[self.outcomes]
        self._tuned = ~rows["baseline"].to_numpy(bool)[self.examples]

    def timed_on_both(self, a: int, b: int) -> Indices:
        """A line for each distinct kernel that has a time in both columns. Baselines are not tuned, so are left out."""
        lines = np.flatnonzero(self._tuned & np.isfinite(self.time_us[:, a] + self.time_us[:, b]))
        kernels = pd.Index(self.outcomes[lines, a] * len(self.rows) + self.outcomes[lines, b])
        return np.compress(~kernels.duplicated(), lines)


def _losses(grid: Grid, won: dict[str, int], best_us: NDArray[np.float64]) -> Iterator[Row]:
    statuses = grid.rows["status"].array
    for (tuned_on, row), (column, run_on) in product(won.items(), enumerate(grid.gpus)):
        outcome, time_us = grid.outcomes[grid.lines[row], column], grid.time_us[grid.lines[row], column]
        status = UNKNOWN if outcome < 0 else statuses[outcome]
        if status in UNJUDGED or (status == "ok" and np.isnan(time_us)):
            status = UNKNOWN
        yield {"tuned_on": tuned_on, "run_on": run_on, "status": status, "time_us": time_us} | {
            "best_us": best_us[column],
            "time_ratio": time_us / best_us[column],
        }


def _portable(grid: Grid, best_us: NDArray[np.float64]) -> Iterator[Row]:
    ratios = grid.time_us / best_us
    worst, mean = ratios.max(axis=1), np.exp(np.log(ratios).mean(axis=1))
    if configs := int(np.isfinite(worst).sum()):
        least = np.flatnonzero(worst == np.nanmin(worst))
        line = least[mean[least].argmin()]
        example = {name: grid.rows[name].iloc[grid.examples[line]] for name in ("variant", "config")}
        yield example | {"configs": configs, "worst_time_ratio": worst[line], "mean_time_ratio": mean[line]}


def _pairs(grid: Grid, codes: dict[str, Codes]) -> tuple[list[Row], list[Row]]:
    """The correlation of each pair of gpus, and what explains their difference. `codes` are by line."""
    correlations, parameters = [], []
    for (a, gpu_a), (b, gpu_b) in combinations(enumerate(grid.gpus), 2):
        lines = grid.timed_on_both(a, b)
        times = grid.time_us[lines][:, [a, b]]
        pair: Row = {"gpu_a": gpu_a, "gpu_b": gpu_b}
        spearman = pd.DataFrame(times).corr("spearman", min_periods=_LEAST_CONFIGS).to_numpy()[0, 1]
        correlations.append(pair | {"configs": len(lines), "spearman": spearman})
        explained = shares(np.log(times[:, 0] / times[:, 1]), {name: each[lines] for name, each in codes.items()})
        parameters += [pair | {"parameter": name, "share": share} for name, share in explained.items()]
    return correlations, parameters
