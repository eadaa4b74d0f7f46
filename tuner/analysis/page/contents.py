"""What the report shows, as plain values. Figures come from all trials; only lists and clouds of points are cut."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, groupby
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.analysis.comparison import Grid, compare
from tuner.analysis.importance import Codes, parameter_columns, shares
from tuner.analysis.ranking import winners
from tuner.analysis.rows import Row, plain_rows, rows_by
from tuner.records import Funnel
from tuner.store.groups import GROUP, WORKLOAD, Indices, first_rows, positions_by
from tuner.store.standings import standings

MOST_GROUPS = 400
"""A group is the trials of one workload on one gpu."""
_BUDGET_BYTES = 6_000_000
"""For the tables, heat maps and points of all groups together. Plotly itself takes 5 MB."""
_MOST_ROWS = 2000
_MOST_POINTS = 1000
_POINT_BYTES = 200
"""The budget of a group for each point: its few clouds then take about a fifth of it."""
_MOST_LEVELS = 24
_MOST_AXES = 8
_REASON_CHARACTERS = 200
_WINNER = [*GROUP, "variant", "config", "baseline", "time_us", "floor_us", "floor_ratio"]
_WINNER += ["baseline_variant", "baseline_us", "speedup"]
_REPORTED = ["smem_bytes", "registers", "spills", "reason"]


class _Trials:
    """A frame's columns as arrays, from which a group's rows are picked by position."""

    def __init__(self, frame: pd.DataFrame) -> None:
        order, ranks = standings(frame)
        self.place = np.argsort(order)
        """Where each row stands in ranked order."""
        self.rank = ranks.to_numpy(int, na_value=0)[self.place]
        """0 for a row that has none."""
        self.time_us, self.spread_us, self.elapsed_s = (
            frame[name].to_numpy(float, na_value=np.nan) for name in ("time_us", "spread_us", "elapsed_s")
        )
        self.baseline, self.imported = (frame[name].to_numpy(bool) for name in ("baseline", "imported"))
        self.parameters = parameter_columns(frame)
        self.codes: dict[str, Codes] = {}
        self.values: dict[str, NDArray[np.object_]] = {}
        """By code. The last, which the code -1 picks, is None."""
        for name in ("status", "variant", "arch", *self.parameters, *_REPORTED):
            self.codes[name], values = _distinct(frame[name])
            self.values[name] = np.array([*values, None], object)

    def cells(self, name: str, rows: Indices) -> list[Any]:
        return list(self.values[name][self.codes[name][rows]])

    def varies(self, name: str, rows: Indices) -> bool:
        codes = self.codes[name][rows]
        return len(pd.unique(codes[codes >= 0])) > 1


def _distinct(column: pd.Series) -> tuple[Codes, list[Any]]:
    """Each row's code, and the value of each code. One kernel's `True` is not another's `1`, though they are equal."""
    codes, _ = pd.factorize(column.map(repr, na_action="ignore") if column.dtype == object else column)
    return codes, column.take(first_rows(codes)).tolist()


def gather(frame: pd.DataFrame, funnels: Sequence[Funnel]) -> Row:
    groups = positions_by(frame, GROUP)
    keys = sorted(groups)
    total = {"trials": len(frame), "groups": len(keys), "workloads": len({key[:2] for key in keys})}
    shown = keys[:MOST_GROUPS]
    if shown != keys:
        frame = frame.take(np.concatenate([groups[key] for key in shown]))
        groups = positions_by(frame, GROUP)
    budget_bytes = _BUDGET_BYTES // len(shown)
    trials, outcomes = _Trials(frame), frame[list(Grid.COLUMNS)]
    comparison = {name: rows_by(rows, WORKLOAD) for name, rows in compare(frame).to_rows().items() if name != "best"}
    funnels_of: dict[tuple[str, ...], list[Funnel]] = {}
    for each in funnels:
        funnels_of.setdefault((each.op, each.workload, each.gpu), []).append(each)

    workloads = []
    for (op, workload), of_workload in groupby(shown, lambda key: key[:2]):
        compared = {name: part.get((op, workload), []) for name, part in comparison.items()}
        gpus = [
            {"gpu": key[2]} | _group(trials, groups[key], funnels_of.get(key, []), budget_bytes)
            for key in sorted(of_workload, key=lambda key: key[2] == "cpu")
        ]
        cloud = None
        if compared_gpus := {row["run_on"] for row in compared["losses"]}:
            rows = np.sort(np.concatenate([groups[op, workload, gpu] for gpu in compared_gpus]))
            cloud = _times_side_by_side(outcomes.take(rows[~trials.baseline[rows]]), _points(budget_bytes))
        workloads.append({"op": op, "workload": workload, "gpus": gpus, "cloud": cloud} | compared)
    return {
        "total": total,
        "shown_groups": len(shown),
        "gpus": sorted({key[2] for key in keys} - {"cpu"}),
        "winners": plain_rows(winners(frame).sort_values(GROUP)[_WINNER]),
        "workloads": workloads,
    }


def _group(trials: _Trials, rows: Indices, funnels: Sequence[Funnel], budget_bytes: int) -> Row:
    rows = rows[np.argsort(trials.place[rows])]
    timed = rows[(trials.rank[rows] > 0) & (trials.time_us[rows] > 0)]
    tuned = timed[~trials.baseline[timed]]
    parameters = [name for name in trials.parameters if trials.codes[name][rows].max() >= 0]
    codes = {name: trials.codes[name][tuned] for name in ("variant", *parameters)}
    importance = shares(np.log(trials.time_us[tuned]), codes)
    axes = list(importance) or [name for name in parameters if trials.varies(name, tuned)]
    return {
        "trials": len(rows),
        "imported": int(trials.imported[rows].sum()),
        "funnel": _funnel(Counter(trials.cells("status", rows)), funnels),
        "importance": list(importance.items()),
        "heat_maps": _within(budget_bytes * 0.3, _heat_maps(trials, tuned, axes[:_MOST_AXES])),
        "history": _history(trials, tuned if len(tuned) else timed, _points(budget_bytes)),
        "table": _table(trials, rows, parameters, budget_bytes * 0.5),
    }


def _funnel(statuses: Counter[str], funnels: Sequence[Funnel]) -> Row:
    rejected = sum((Counter(each.rejected) for each in funnels), Counter[str]())
    # Counts are floats because a space may have more configs than a 64-bit integer holds.
    stages = [
        (name, float(sum(getattr(each, name) for each in funnels))) for name in ("enumerated", "valid") if funnels
    ]
    stages += [("tried", statuses.total()), ("not duplicates", statuses.total() - statuses["duplicate"])]
    if statuses["compiled"]:
        stages.append(("compiled, not timed", statuses["compiled"]))
    stages.append(("timed", statuses["ok"]))
    by_rule = [(rule, float(number)) for rule, number in rejected.items()]
    return {"stages": stages, "rejected": by_rule, "statuses": dict(statuses.most_common())}


def _heat_maps(trials: _Trials, timed: Indices, axes: Sequence[str]) -> Iterator[Row]:
    """The best time for each pair of values, starting with the pairs of the most important parameters."""
    time_us = trials.time_us[timed]
    levels = {name: _levels(trials.codes[name][timed], trials.values[name]) for name in axes}
    for x, y in sorted(combinations(axes, 2), key=lambda pair: axes.index(pair[1])):
        (x_places, xs, x_cut), (y_places, ys, y_cut) = levels[x], levels[y]
        # The last row and column take the trials whose place is -1.
        best_us = np.full((len(ys) + 1, len(xs) + 1), np.inf)
        np.minimum.at(best_us, (y_places, x_places), time_us)
        if np.isfinite(cells := best_us[:-1, :-1]).any():
            yield {"x": x, "y": y, "xs": xs, "ys": ys, "time_us": _rounded(cells), "cut": x_cut or y_cut}


def _levels(codes: Codes, values: NDArray[np.object_]) -> tuple[Indices, list[str], bool]:
    """Each row's place on an axis or -1, the axis's labels, and whether it leaves values out.

    The rows are best first, so the values that it leaves out are the slowest.
    """
    present = pd.unique(codes[codes >= 0])
    listed = sorted(present[:_MOST_LEVELS], key=lambda code: (isinstance(values[code], str), values[code]))
    places = np.full(len(values), -1)
    places[listed] = np.arange(len(listed))
    return places[codes], [str(values[code]) for code in listed], len(present) > len(listed)


def _history(trials: _Trials, timed: Indices, most: int) -> Row:
    timed = timed[~np.isnan(trials.elapsed_s[timed])]
    timed = timed[np.argsort(trials.elapsed_s[timed], kind="stable")]
    points = np.stack([trials.elapsed_s[timed], trials.time_us[timed]])
    steps = np.flatnonzero(np.diff(np.minimum.accumulate(points[1]), prepend=np.inf))
    return {
        "count": len(timed),
        "points": _rounded(points[:, _spaced(len(timed), most)]),
        "steps": _rounded(points[:, steps[_spaced(len(steps), most)]]),
    }


def _times_side_by_side(rows: pd.DataFrame, most: int) -> Row | None:
    """The times of the configs that two or more GPUs timed, with a list for each GPU."""
    if rows.empty:
        return None
    grid = Grid(rows)
    times = grid.time_us[np.isfinite(grid.time_us).sum(axis=1) > 1]
    return {"gpus": grid.gpus, "count": len(times), "time_us": _rounded(times[_spaced(len(times), most)].T)}


def _table(trials: _Trials, rows: Indices, parameters: Sequence[str], budget_bytes: float) -> Row:
    """The best trials, and up to a fifth as many of those without a rank, so that failures stay in sight."""
    ranked = np.count_nonzero(trials.rank[rows])
    turns = np.concatenate([np.arange(ranked), np.arange(len(rows) - ranked) * 5 + 0.5])
    wanted = np.argsort(turns, kind="stable")[:_MOST_ROWS]
    arch = ["arch"] if trials.varies("arch", rows) else []
    rows = rows[wanted]
    columns: dict[str, list[Any]] = {"rank": [rank or None for rank in trials.rank[rows].tolist()]}
    for name, times in (("time_us", trials.time_us[rows]), ("spread_us", trials.spread_us[rows])):
        columns[name] = [None if math.isnan(each) else each for each in times.round(4).tolist()]
    columns |= {name: trials.cells(name, rows) for name in ("status", "variant", *arch, *parameters, *_REPORTED)}
    columns["reason"] = [reason[:_REASON_CHARACTERS] for reason in columns["reason"]]
    columns = {name: cells for name, cells in columns.items() if any(cell not in (None, "") for cell in cells)}
    kept = _within(budget_bytes, zip(*columns.values(), strict=True))
    return {"columns": list(columns), "rows": [kept[turn] for turn in np.argsort(wanted[: len(kept)])]}


def _within(budget_bytes: float, items: Iterable[Any]) -> list[Any]:
    """The first items, as many as the budget holds and at least one."""
    kept: list[Any] = []
    for item in items:
        budget_bytes -= len(msgspec.json.encode(item))
        if budget_bytes < 0 and kept:
            break
        kept.append(item)
    return kept


def _points(budget_bytes: int) -> int:
    return min(budget_bytes // _POINT_BYTES, _MOST_POINTS)


def _spaced(count: int, most: int) -> Indices:
    """Up to `most` positions, evenly spaced, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def _rounded(table: NDArray[np.float64]) -> list[list[float]]:
    return [[float(f"{value:.5g}") for value in row] for row in table.tolist()]
