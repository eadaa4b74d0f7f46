"""Ranked trials as `sweep` and `rank` print them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pandas as pd

from tuner.analysis.ranking import beside_baselines, rank
from tuner.analysis.rows import Row, plain_rows
from tuner.cli.output import config_text, plural, say, time_text
from tuner.store.groups import GROUP

_COLUMNS = (
    *("op", "workload", "variant", "gpu", "arch", "rank", "tied_with", "time_us", "spread_us", "timing", "baseline"),
    *("baseline_variant", "baseline_us", "speedup", "floor_us", "floor_ratio", "bandwidth_gbs", "reference", "error"),
    *("smem_bytes", "registers", "spills", "imported", "config"),
)
_TIMING_REMARKS = {"eager": "timed by eager launches, which inflate short kernels"}
_REFERENCE_REMARKS = {
    "": "not verified: it has no result to compare",
    "default": "no reference: checked against the default config",
    "majority": "no reference: checked against the result that most configs gave",
}


def ranked_rows(frame: pd.DataFrame, top: int) -> list[Row]:
    """The `top` best trials of each workload and gpu as plain values, each beside its baseline."""
    ranked = rank(frame)
    ranked["tied_with"] = ranked.groupby([*GROUP, "rank"])["rank"].transform("size") - 1
    best = beside_baselines(ranked.groupby(GROUP).head(top), ranked)
    return [{name: row[name] for name in _COLUMNS} for row in plain_rows(best)]


def say_ranked(rows: Sequence[Row], *, indent: int) -> None:
    """Print the rows of one workload and gpu, then what they are measured against."""
    for row in rows:
        place = f"{row['rank']}{'=' if row['tied_with'] else '.'}"
        say(f"{place:<3} {_headline(row)}", indent=indent, style="green" if row["rank"] == 1 else "")
        if row["config"]:
            say(config_text(row["config"]), indent=indent + 4)
    best = rows[0]
    remarks = []
    if best["tied_with"]:
        remarks.append(f"{plural(best['tied_with'] + 1, 'config')} tie for first within the noise")
    yardsticks = []
    if best["baseline_us"] and not best["baseline"]:
        yardsticks.append(f"{best['baseline_variant']} {time_text(best['baseline_us'])}")
    if best["floor_us"]:
        yardsticks.append(f"memory floor {time_text(best['floor_us'])}")
    if yardsticks:
        remarks.append(", ".join(yardsticks) + _where(best))
    if best["timing"] and not best["imported"]:
        remarks += [_TIMING_REMARKS.get(best["timing"], ""), _REFERENCE_REMARKS.get(best["reference"], "")]
    for remark in filter(None, remarks):
        say(remark, indent=indent)


def no_winner_text(statuses: Mapping[str, int]) -> str:
    """Why a workload with trials of these statuses, none of them ok, has no winner."""
    counts = ", ".join(f"{number:,} {status}" for status, number in statuses.items())
    return f"no winner: no config was verified and timed ({counts or 'none was tried'})"


def _headline(row: Row) -> str:
    parts = [time_text(row["time_us"], row["spread_us"]) + _where(row)]
    parts.append(f"{row['variant']} (baseline)" if row["baseline"] else row["variant"])
    if row["speedup"] and not row["baseline"]:
        parts.append(f"{row['speedup']:.2f}x the speed of {row['baseline_variant']}")
    if row["floor_ratio"]:
        parts.append(f"{row['floor_ratio']:.2f}x the floor")
    if row["imported"] and row["variant"] != "imported":
        parts.append("imported")
    return "  ".join(parts)


def _where(row: Row) -> str:
    return " on the CPU" if row["timing"] == "cpu" else ""
