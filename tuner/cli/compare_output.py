"""What `tuner compare` prints."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import pandas as pd
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tuner.analysis.comparison import UNKNOWN, WORKLOAD, Comparison, records
from tuner.analysis.needs import NEEDS, REJECTED, Needs
from tuner.cli.output import config_text, plural, print_json, say, stdout, time_text

_MOST_DETAILED = 4
_MOST_LEFT_OUT = 3
_LEAST_SHARE = 0.1
_REASON_CHARACTERS = 160
_TIME_RATIO = "the time of tuned_on's winner on run_on, over that of run_on's own winner; 1 is no loss"


def show_comparison(comparison: Comparison, *, details: bool, as_json: bool) -> None:
    if as_json:
        print_json({"time_ratio": _TIME_RATIO} | {name: records(frame) for name, frame in vars(comparison).items()})
        return
    losses = comparison.losses
    compared = len(losses[WORKLOAD].drop_duplicates())
    details |= compared <= _MOST_DETAILED
    gpus = sorted({*comparison.best["gpu"], *losses["run_on"]})
    _prose(f"{', '.join(gpus)}: {plural(compared, 'workload')} in common", style="bold")
    for op, of_op in losses.groupby("op"):
        say()
        _say_table(str(op), of_op, comparison.best[comparison.best["op"] == op])
    if compared:
        say()
        if comparison.best["floor_ratio"].notna().any():
            _prose("floor: the best time over that of a plain copy of as many bytes")
        _prose("on GPU: the extra time that the row's winner takes there, over that GPU's own")
    if (losses["status"] == UNKNOWN).any():
        _prose("unknown: never timed there; on that GPU, run `tuner sweep FILE --winners DIR`")
    _say_caveats(comparison.best.merge(losses[WORKLOAD].drop_duplicates()))
    for key, rows in losses.groupby(WORKLOAD) if details else ():
        say()
        _say_details(comparison, (str(key[0]), str(key[1])), _short_names(list(rows["run_on"].unique())))
    if not details:
        _say_overall(comparison)
    left_out = comparison.left_out
    if len(left_out):
        say()
    for row in records(left_out if details else left_out.head(_MOST_LEFT_OUT)):
        _prose(f"Left out: {row['op']} {row['workload']} on {row['gpu']}: {row['reason']}", style="yellow")
    if not details and len(left_out) > _MOST_LEFT_OUT:
        _prose(f"--details lists {len(left_out) - _MOST_LEFT_OUT} more that are left out.", style="yellow")


def _say_caveats(best: pd.DataFrame) -> None:
    if best["imported"].any():
        _prose(f"imported, not measured by tile-tuner: {', '.join(best[best['imported']]['gpu'].unique())}")
    measured = best[~best["imported"]]
    for column, key, what in (
        ("timing", WORKLOAD, "timing methods"),
        ("triton_version", WORKLOAD, "releases of Triton"),
        ("source", [*WORKLOAD, "variant"], "versions of the code"),
    ):
        if mixed := int((measured.groupby(key)[column].nunique() > 1).sum()):
            _prose(f"The GPUs used different {what} on {plural(mixed, 'workload')}.", style="yellow")


def _say_table(op: str, losses: pd.DataFrame, best: pd.DataFrame) -> None:
    gpus = sorted(losses["run_on"].unique())
    short = _short_names(gpus)
    won = {(row["workload"], row["gpu"]): row for row in records(best)}
    has_floor = any(row["floor_ratio"] for row in won.values())
    lines = []
    for workload, of_workload in losses.groupby("workload"):
        cells = {(row["tuned_on"], row["run_on"]): row for row in records(of_workload)}
        for number, gpu in enumerate(of_workload["run_on"].unique()):
            row = won.get((workload, gpu))
            line = ["" if number else str(workload), short[gpu], time_text(row["time_us"]) if row else "no winner"]
            if has_floor:
                line.append(f"{row['floor_ratio']:.2f}x" if row and row["floor_ratio"] else "")
            lines.append(line + ["-" if each == gpu else _loss_cell(cells.get((gpu, each))) for each in gpus])
    _table([op, "gpu", "best", *["floor"] * has_floor, *(f"on {short[gpu]}" for gpu in gpus)], lines, labels=2)


def _loss_cell(row: dict[str, Any] | None) -> str:
    if row is None:
        return ""
    return _loss(row["time_ratio"]) if row["status"] == "ok" else str(row["status"])


def _loss(ratio: float) -> str:
    return f"{ratio - 1:+z,.{1 if ratio < 2 else 0}%}"


def _say_details(comparison: Comparison, key: tuple[str, str], short: dict[str, str]) -> None:
    def of_workload(frame: pd.DataFrame) -> list[dict[str, Any]]:
        return records(frame[(frame["op"] == key[0]) & (frame["workload"] == key[1])])

    say(" ".join(dict.fromkeys(key)), style="bold")
    pairs, parameters = of_workload(comparison.correlations), of_workload(comparison.parameters)
    for pair in pairs:
        gpus = pair["gpu_a"], pair["gpu_b"]
        text = f"{short[gpus[0]]} and {short[gpus[1]]}: " if len(pairs) > 1 else ""
        if pair["spearman"] is None:
            text += f"no rank correlation, with {plural(pair['configs'], 'kernel')} timed on both"
        else:
            text += f"rank correlation {pair['spearman']:.2f} over {plural(pair['configs'], 'kernel')}"
        _prose(text, indent=2)
        causes = [row for row in parameters if (row["gpu_a"], row["gpu_b"]) == gpus and row["share"] >= _LEAST_SHARE]
        if causes:
            listed = ", ".join(f"{row['parameter']} ({row['share']:.0%})" for row in causes[:2])
            _prose(f"difference explained by {listed}", indent=4 if len(pairs) > 1 else 2)
    portable = of_workload(comparison.portable)
    for row in portable:
        _prose(f"most portable, {_loss(row['worst_time_ratio'])} at worst: {_named(row)}", indent=2)
    if not portable:
        _prose("most portable: unknown, since no config was timed on every GPU", indent=2)


def _say_overall(comparison: Comparison) -> None:
    say()
    if len(spearman := comparison.correlations["spearman"].dropna()):
        _prose(f"Rank correlation: {spearman.median():.2f} in the median, and {spearman.min():.2f} at least.")
    if len(worst := comparison.portable["worst_time_ratio"]):
        _prose(f"Most portable configs: {_loss(worst.median())} in the median, and {_loss(worst.max())} at worst.")
    parameters = comparison.parameters
    causes = parameters[parameters["share"] >= _LEAST_SHARE].drop_duplicates([*WORKLOAD, "gpu_a", "gpu_b"])
    if len(causes):
        _prose(f"Differences go most often with: {', '.join(causes['parameter'].value_counts().index[:3])}.")
    _prose("--details or --workload NAME shows these for each workload.")


def show_needs(found: Needs, archs: Sequence[str], *, most: int, as_json: bool) -> None:
    if as_json:
        print_json({"timed": False, "archs": archs, "valid": records(found.valid), "configs": records(found.configs)})
        return
    _prose(f"{', '.join(archs)}: compiled, not timed", style="bold")
    _prose("Each config shows: bytes of shared memory / registers / bytes spilled.")
    valid = {(row["op"], row["workload"], row["arch"]): row["valid"] for row in records(found.valid)}
    for op, workload in (
        pd.concat([found.valid[WORKLOAD], found.configs[WORKLOAD]]).drop_duplicates().itertuples(index=False)
    ):
        rows = found.configs[(found.configs["op"] == op) & (found.configs["workload"] == workload)]
        # Configs that more archs have an outcome for come first.
        known = (rows["status"] != UNKNOWN).groupby([rows["variant"], rows["config"]], sort=False).sum()
        shown = known.sort_values(ascending=False, kind="stable").index[:most]
        counts = [f"{valid[op, workload, arch]:,}" if (op, workload, arch) in valid else UNKNOWN for arch in archs]
        lines, legend = [["valid configs", *counts]], []
        for number, (variant, config) in enumerate(shown, 1):
            outcomes = records(rows[(rows["variant"] == variant) & (rows["config"] == config)])
            lines.append([f"config {number}", *map(_needs_cell, outcomes)])
            legend.append((f"{number}: {_named(outcomes[0])}", _reasons(outcomes)))
        say()
        say(f"{op} {workload}", style="bold")
        _table(["", *archs], lines, labels=1)
        for name, reasons in legend:
            _prose(name, indent=2)
            for reason in reasons:
                _prose(reason, indent=5, style="yellow")
        if len(known) > len(shown):
            _prose(f"{len(shown)} of {len(known):,} configs are shown; use --trials or --json for more.", indent=2)


def _needs_cell(row: dict[str, Any]) -> str:
    if row["status"] != "compiled":
        return str(row["status"])
    return "/".join("?" if row[name] is None else f"{row[name]:.0f}" for name in NEEDS)


def _reasons(outcomes: Sequence[dict[str, Any]]) -> list[str]:
    archs: dict[str, list[str]] = {}
    for row in outcomes:
        if row["status"] != "compiled" and row["reason"]:
            rule = f"rejected by {row['reason'].partition(': ')[0]}"
            reason = rule if row["status"] == REJECTED else row["reason"]
            archs.setdefault(textwrap.shorten(reason, _REASON_CHARACTERS), []).append(row["arch"])
    return [f"{', '.join(names)}: {reason}" for reason, names in archs.items()]


def _named(row: dict[str, Any]) -> str:
    return f"{row['variant']} {config_text(row['config'])}".rstrip()


def _short_names(gpus: Sequence[str]) -> dict[str, str]:
    """The model alone, such as H100, where that tells a GPU from the others."""
    models = [found[0] if (found := re.search(r"\b[A-Za-z]*\d\S*", gpu)) else gpu for gpu in gpus]
    return {gpu: model if models.count(model) == 1 else gpu for gpu, model in zip(gpus, models, strict=True)}


def _table(headers: Sequence[str], lines: Sequence[Sequence[str]], *, labels: int) -> None:
    """The first `labels` columns are text, and the others figures."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for number, header in enumerate(headers):
        table.add_column(Text(header), justify="left" if number < labels else "right", overflow="fold")
    for line in lines:
        table.add_row(Padding.indent(Text(line[0]), 2), *map(Text, line[1:]))
    stdout.print(table)


def _prose(text: str, *, indent: int = 0, style: str = "") -> None:
    """Tables fit the console's width also in a pipe, so the text around them does too."""
    first, *rest = Text(text).wrap(stdout, max(stdout.width - indent - 2, 20))
    say(first.plain, indent=indent, style=style)
    for line in rest:
        say(line.plain, indent=indent + 2, style=style)
