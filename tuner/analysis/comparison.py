"""Sets GPUs against each other, on each workload that they have in common."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.analysis.duplicates import originals
from tuner.analysis.importance import parameter_codes, shares
from tuner.analysis.ranking import GROUP, group_ids, winners
from tuner.errors import TunerError
from tuner.store import load
from tuner.store.columns import LEADING, TRAILING
from tuner.store.files import StrPath

Results: TypeAlias = pd.DataFrame | StrPath
Row: TypeAlias = dict[str, Any]

WORKLOAD = ["op", "workload"]
UNKNOWN = "unknown"
"""The status of a config on a GPU that has no outcome for it."""

_NO_OUTCOME = ("abandoned", "duplicate", "compiled")
_LEAST_CONFIGS = 3
"""The order of fewer says nothing."""
_READ = ("gpu", "variant", "config", "options", "status", "time_us", "launches", "baseline", "imported")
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


def compare(results: Results, *more: Results) -> Comparison:
    """Compare the GPUs in folders of results or frames of trials. Stale trials and those with no GPU do not count."""
    frame = current_trials(results, *more)
    if (on_cpu := (frame["gpu"] == "cpu").to_numpy(bool)).any():
        frame = frame[~on_cpu]
    best = _winners(frame)
    firsts: dict[tuple[str, str], dict[str, int]] = {}
    for op, workload, gpu, position in best[[*GROUP, "position"]].itertuples(index=False, name=None):
        firsts.setdefault((op, workload), {})[gpu] = position

    found: dict[str, list[Row]] = {name: [] for name in _COLUMNS}
    unread = [name for name in (*LEADING, *TRAILING) if name not in _READ]
    narrow = frame.drop(columns=unread).reset_index(drop=True)
    for (op, workload), positions in positions_by(frame, WORKLOAD):
        # A loaded frame mostly has a workload's rows side by side, and a slice copies nothing.
        adjacent = positions[-1] - positions[0] < len(positions)
        rows = narrow.iloc[positions[0] : positions[-1] + 1] if adjacent else narrow.take(positions)
        for name, part in _compare_workload(rows, firsts.get((op, workload), {})).items():
            found[name] += [{"op": op, "workload": workload} | row for row in part]
    frames = {name: pd.DataFrame(found[name], columns=[*WORKLOAD, *columns]) for name, columns in _COLUMNS.items()}
    return Comparison(best=best[[*_BEST, "baseline_us", "speedup"]].sort_values(GROUP, ignore_index=True), **frames)


def current_trials(*results: Results) -> pd.DataFrame:
    """The trials of these folders and frames that are not stale."""
    frame = all_trials(*results)
    return frame[~frame["stale"].to_numpy(bool)] if frame["stale"].any() else frame


def all_trials(*results: Results) -> pd.DataFrame:
    """The trials of these folders and frames."""
    folders = [each for each in results if not isinstance(each, pd.DataFrame)]
    frames = [each for each in results if isinstance(each, pd.DataFrame)] + ([load(*folders)] if folders else [])
    for frame in frames:
        if missing := [name for name in (*LEADING, *TRAILING) if name not in frame]:
            raise TunerError(f"The frame lacks the columns {', '.join(missing)}. Select only rows from tuner.load's.")
    return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)


def positions_by(frame: pd.DataFrame, columns: list[str]) -> list[tuple[tuple[str, ...], NDArray[np.intp]]]:
    """Each combination of the columns' values, in sorted order, with the positions of its rows."""
    ids = group_ids(frame, columns)
    parts = np.split(np.argsort(ids, kind="stable"), np.cumsum(np.bincount(ids)))[:-1]
    keys = frame[columns].take([part[0] for part in parts]).itertuples(index=False, name=None)
    return sorted(zip(keys, parts, strict=True), key=lambda pair: pair[0])


def records(frame: pd.DataFrame) -> list[Row]:
    """The rows as plain values for JSON: None for what is missing, and a dict for the config."""
    names = list(frame.columns)
    cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    rows = [dict(zip(names, row, strict=True)) for row in cells]
    return [row | {"config": json.loads(row["config"])} for row in rows] if "config" in names else rows


def _winners(frame: pd.DataFrame) -> pd.DataFrame:
    numbered = frame[[*_BEST, "status", "stale", "spread_us", "baseline"]].assign(position=np.arange(len(frame)))
    return winners(numbered)


def _compare_workload(rows: pd.DataFrame, firsts: dict[str, int]) -> dict[str, list[Row]]:
    """`firsts` has the label of each gpu's winner in the index of `rows`."""
    options = {rows["gpu"].iloc[row]: rows["options"].iloc[row] for row in np.flatnonzero(~rows["gpu"].duplicated())}
    alike: dict[str, list[str]] = {}
    for gpu in sorted(options):
        alike.setdefault(options[gpu], []).append(gpu)
    gpus = max(alike.values(), key=len)
    left_out = [
        {"gpu": gpu, "reason": f"its options differ from those on {gpus[0]}: {_differences(text, options[gpus[0]])}"}
        for gpu, text in sorted(options.items())
        if gpu not in gpus
    ]
    if len(gpus) == 1:
        return {"left_out": left_out or [{"gpu": gpus[0], "reason": "no other GPU has this workload"}]}
    if not firsts.keys() & gpus:
        return {"left_out": left_out + [{"gpu": gpu, "reason": "no GPU has a winner"} for gpu in gpus]}
    grid = Grid(rows[rows["gpu"].isin(gpus)] if left_out else rows)
    won = {gpu: int(grid.rows.index.searchsorted(firsts[gpu])) for gpu in gpus if gpu in firsts}
    best_us = np.array([grid.rows["time_us"].iloc[won[gpu]] if gpu in won else np.nan for gpu in gpus])
    correlations, parameters = _pairs(grid)
    return {
        "losses": list(_losses(grid, won, best_us)),
        "portable": list(_portable(grid, best_us)),
        "correlations": correlations,
        "parameters": parameters,
        "left_out": left_out,
    }


def _differences(options: str, others: str) -> str:
    ours, theirs = json.loads(options), json.loads(others)
    names = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
    return ", ".join(f"{name} is {ours.get(name)!r}, not {theirs.get(name)!r}" for name in names)


class Grid:
    """One workload's outcomes, with a line for each config and a column for each gpu."""

    def __init__(self, rows: pd.DataFrame) -> None:
        self.rows = rows
        columns, names = pd.factorize(rows["gpu"], sort=True)
        self.gpus = list(names)
        self.lines = group_ids(rows, ["variant", "config"])
        """The line of each row."""
        self.examples = np.flatnonzero(np.diff(np.maximum.accumulate(self.lines), prepend=-1))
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

    def timed_on_both(self, a: int, b: int) -> NDArray[np.intp]:
        """A line for each distinct kernel that has a time in both columns. Baselines are not tuned, so are left out."""
        lines = np.flatnonzero(self._tuned & np.isfinite(self.time_us[:, a] + self.time_us[:, b]))
        kernels = pd.Index(self.outcomes[lines, a] * len(self.rows) + self.outcomes[lines, b])
        return np.compress(~kernels.duplicated(), lines)


def _losses(grid: Grid, won: dict[str, int], best_us: NDArray[np.float64]) -> Iterator[Row]:
    statuses = grid.rows["status"].array
    for (tuned_on, row), (column, run_on) in product(won.items(), enumerate(grid.gpus)):
        outcome, time_us = grid.outcomes[grid.lines[row], column], grid.time_us[grid.lines[row], column]
        status = UNKNOWN if outcome < 0 else statuses[outcome]
        if status in _NO_OUTCOME or (status == "ok" and np.isnan(time_us)):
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


def _pairs(grid: Grid) -> tuple[list[Row], list[Row]]:
    codes = {name: each[grid.examples] for name, each in parameter_codes(grid.rows).items()}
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
