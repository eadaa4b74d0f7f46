"""What the report shows, as plain values. Figures come from all trials; only lists and clouds of points are cut."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tuner.analysis.comparison import WORKLOAD, Grid, Row, compare, positions_by, records
from tuner.analysis.importance import parameter_codes, parameter_columns, shares
from tuner.analysis.ranking import GROUP, standings, winners
from tuner.records import Funnel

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
_WINNER = [*GROUP, "variant", "config", "baseline", "time_us", "baseline_us", "speedup", "floor_us", "floor_ratio"]
_REPORTED = ["smem_bytes", "registers", "spills", "reason"]


def gather(frame: pd.DataFrame, funnels: Sequence[Funnel]) -> Row:
    groups = positions_by(frame, GROUP)
    total = {"trials": len(frame), "groups": len(groups), "workloads": len({key[:2] for key, _ in groups})}
    if len(groups) > MOST_GROUPS:
        frame = frame.take(np.concatenate([positions for _, positions in groups[:MOST_GROUPS]]))
    budget_bytes = _BUDGET_BYTES // min(len(groups), MOST_GROUPS)
    comparison = {name: records(part) for name, part in vars(compare(frame)).items() if name != "best"}
    funnels_of: dict[tuple[str, ...], list[Funnel]] = {}
    for each in funnels:
        funnels_of.setdefault((each.op, each.workload, each.gpu), []).append(each)

    workloads = []
    for key, positions in positions_by(frame, WORKLOAD):
        rows = frame.take(positions)
        compared = {
            name: [row for row in part if (row["op"], row["workload"]) == key] for name, part in comparison.items()
        }
        gpus = [
            {"gpu": gpu} | _group(rows.take(part), funnels_of.get((*key, gpu), []), budget_bytes)
            for (gpu,), part in positions_by(rows, ["gpu"])
        ]
        gpus.sort(key=lambda group: group["gpu"] == "cpu")
        cloud = _times_side_by_side(rows, {row["run_on"] for row in compared["losses"]}, _points(budget_bytes))
        workloads.append({"op": key[0], "workload": key[1], "gpus": gpus, "cloud": cloud} | compared)
    return {
        "total": total,
        "shown_groups": min(len(groups), MOST_GROUPS),
        "gpus": sorted({key[2] for key, _ in groups} - {"cpu"}),
        "winners": records(winners(frame).sort_values(GROUP)[_WINNER]),
        "workloads": workloads,
    }


def _group(rows: pd.DataFrame, funnels: Sequence[Funnel], budget_bytes: int) -> Row:
    order, ranks = standings(rows)
    rows = rows.take(order).assign(rank=ranks)
    timed = rows[rows["rank"].notna() & (rows["time_us"] > 0)]
    tuned = timed[~timed["baseline"]]
    importance = shares(np.log(tuned["time_us"].to_numpy(float)), parameter_codes(tuned))
    axes = list(importance) or [name for name in parameter_columns(tuned) if tuned[name].nunique() > 1]
    return {
        "trials": len(rows),
        "imported": int(rows["imported"].sum()),
        "funnel": _funnel(rows, funnels),
        "importance": list(importance.items()),
        "heat_maps": _within(budget_bytes * 0.3, _heat_maps(tuned, axes[:_MOST_AXES])),
        "history": _history(tuned if len(tuned) else timed, _points(budget_bytes)),
        "table": _table(rows, budget_bytes * 0.5),
    }


def _funnel(rows: pd.DataFrame, funnels: Sequence[Funnel]) -> Row:
    statuses = {str(status): int(number) for status, number in rows["status"].value_counts().items()}
    rejected = sum((Counter(each.rejected) for each in funnels), Counter[str]())
    # Counts are floats because a space may have more configs than a 64-bit integer holds.
    stages = [
        (name, float(sum(getattr(each, name) for each in funnels))) for name in ("enumerated", "valid") if funnels
    ]
    stages += [("tried", len(rows)), ("not duplicates", len(rows) - statuses.get("duplicate", 0))]
    if "compiled" in statuses:
        stages.append(("compiled, not timed", statuses["compiled"]))
    stages.append(("timed", statuses.get("ok", 0)))
    return {"stages": stages, "rejected": [(rule, float(n)) for rule, n in rejected.items()], "statuses": statuses}


def _heat_maps(timed: pd.DataFrame, axes: Sequence[str]) -> Iterator[Row]:
    """The best time for each pair of values, starting with the pairs of the most important parameters."""
    time_us = timed["time_us"].to_numpy(float)
    levels = {name: _levels(timed[name]) for name in axes}
    for x, y in sorted(combinations(axes, 2), key=lambda pair: axes.index(pair[1])):
        (x_codes, xs, x_cut), (y_codes, ys, y_cut) = levels[x], levels[y]
        # The last row and column take the trials whose code is -1.
        best_us = np.full((len(ys) + 1, len(xs) + 1), np.inf)
        np.minimum.at(best_us, (y_codes, x_codes), time_us)
        if np.isfinite(cells := best_us[:-1, :-1]).any():
            yield {"x": x, "y": y, "xs": xs, "ys": ys, "time_us": _rounded(cells), "cut": x_cut or y_cut}


def _levels(column: pd.Series) -> tuple[NDArray[np.intp], list[str], bool]:
    """Codes, labels in order, and whether values were left out. The rows are best first, so slow values go first."""
    codes, values = pd.factorize(column)
    listed = values.tolist()[:_MOST_LEVELS]
    order = sorted(range(len(listed)), key=lambda code: (isinstance(listed[code], str), listed[code]))
    places = np.full(len(values) + 1, -1)
    places[order] = np.arange(len(order))
    return places[codes], [str(listed[code]) for code in order], len(values) > len(listed)


def _history(timed: pd.DataFrame, most: int) -> Row:
    points = timed[["elapsed_s", "time_us"]].dropna().sort_values("elapsed_s").to_numpy(float)
    best_us = np.minimum.accumulate(points[:, 1])
    steps = np.flatnonzero(np.diff(best_us, prepend=np.inf))
    return {
        "count": len(points),
        "points": _rounded(points[_spaced(len(points), most)].T),
        "steps": _rounded(points[steps[_spaced(len(steps), most)]].T),
    }


def _times_side_by_side(rows: pd.DataFrame, gpus: set[str], most: int) -> Row | None:
    """The times of the configs that two or more of the GPUs timed, with a list for each GPU."""
    rows = rows[rows["gpu"].isin(gpus) & ~rows["baseline"]]
    if rows.empty:
        return None
    grid = Grid(rows)
    times = grid.time_us[np.isfinite(grid.time_us).sum(axis=1) > 1]
    return {"gpus": grid.gpus, "count": len(times), "time_us": _rounded(times[_spaced(len(times), most)].T)}


def _table(rows: pd.DataFrame, budget_bytes: float) -> Row:
    """The best trials, and up to a fifth as many of those without a rank, so that failures stay in sight."""
    ranked, others = rows[rows["rank"].notna()].head(_MOST_ROWS), rows[rows["rank"].isna()].head(_MOST_ROWS)
    turns = np.concatenate([np.arange(len(ranked)), np.arange(len(others)) * 5 + 0.5])
    arch = ["arch"] if rows["arch"].nunique() > 1 else []
    both = pd.concat([ranked, others]) if len(ranked) and len(others) else rows.head(_MOST_ROWS)
    both = both[["rank", "time_us", "spread_us", "status", "variant", *arch, *parameter_columns(rows), *_REPORTED]]
    both = both.assign(reason=both["reason"].str[:_REASON_CHARACTERS]).round({"time_us": 4, "spread_us": 4})
    both = both.loc[:, (both.notna() & (both.astype(str) != "")).any()]
    cells = [list(row.values()) for row in records(both)]
    wanted = np.argsort(turns, kind="stable")[:_MOST_ROWS]
    kept = len(_within(budget_bytes, (cells[position] for position in wanted)))
    return {"columns": list(both.columns), "rows": [cells[position] for position in np.sort(wanted[:kept])]}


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


def _spaced(count: int, most: int) -> NDArray[np.intp]:
    """Up to `most` positions, evenly spaced, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def _rounded(table: NDArray[np.float64]) -> list[list[float]]:
    return [[float(f"{value:.5g}") for value in row] for row in table.tolist()]
