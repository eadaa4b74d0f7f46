"""What `tuner compare` prints."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import pandas as pd

from tuner.analysis.comparison import UNKNOWN, Comparison
from tuner.analysis.rows import Row, plain_rows, rows_by
from tuner.cli.output import config_text, plural, print_json, say, time_text
from tuner.cli.tables import say_table, say_wrapped
from tuner.store.groups import WORKLOAD

_MOST_DETAILED = 4
_MOST_LEFT_OUT = 3
_LEAST_SHARE = 0.1
_TIME_RATIO = "the time of tuned_on's winner on run_on, over that of run_on's own winner; 1 is no loss"


def show_comparison(comparison: Comparison, *, details: bool, as_json: bool) -> None:
    if as_json:
        print_json({"time_ratio": _TIME_RATIO} | comparison.to_rows())
        return
    losses = comparison.losses
    compared = len(losses[WORKLOAD].drop_duplicates())
    details |= compared <= _MOST_DETAILED
    gpus = sorted({*comparison.best["gpu"], *losses["run_on"]})
    say_wrapped(f"{', '.join(gpus)}: {plural(compared, 'workload')} in common", style="bold")
    for op, of_op in losses.groupby("op"):
        say()
        _say_op(str(op), of_op, comparison.best[comparison.best["op"] == op])
    if compared:
        say()
        if comparison.best["floor_ratio"].notna().any():
            say_wrapped("floor: the best time over that of a plain copy of as many bytes")
        say_wrapped("on GPU: the extra time that the row's winner takes there, over that GPU's own")
    if (losses["status"] == UNKNOWN).any():
        say_wrapped("unknown: never timed there; on that GPU, run `tuner sweep FILE --winners DIR`")
    _say_caveats(comparison.best.merge(losses[WORKLOAD].drop_duplicates()))
    if details:
        by_workload = {name: rows_by(rows, WORKLOAD) for name, rows in comparison.to_rows().items()}
        for key in by_workload["losses"]:
            say()
            say(" ".join(dict.fromkeys(key)), style="bold")
            _say_details({name: part.get(key, []) for name, part in by_workload.items()})
    else:
        _say_overall(comparison)
    left_out = comparison.left_out
    if len(left_out):
        say()
    for row in plain_rows(left_out if details else left_out.head(_MOST_LEFT_OUT)):
        say_wrapped(f"Left out: {row['op']} {row['workload']} on {row['gpu']}: {row['reason']}", style="yellow")
    if not details and len(left_out) > _MOST_LEFT_OUT:
        say_wrapped(f"--details lists {len(left_out) - _MOST_LEFT_OUT} more that are left out.", style="yellow")


def _say_caveats(best: pd.DataFrame) -> None:
    if best["imported"].any():
        say_wrapped(f"imported, not measured by tile-tuner: {', '.join(best[best['imported']]['gpu'].unique())}")
    measured = best[~best["imported"]]
    for column, key, what in (
        ("timing", WORKLOAD, "timing methods"),
        ("triton_version", WORKLOAD, "releases of Triton"),
        ("source", [*WORKLOAD, "variant"], "versions of the code"),
    ):
        if mixed := int((measured.groupby(key)[column].nunique() > 1).sum()):
            say_wrapped(f"The GPUs used different {what} on {plural(mixed, 'workload')}.", style="yellow")


def _say_op(op: str, losses: pd.DataFrame, best: pd.DataFrame) -> None:
    gpus = sorted(losses["run_on"].unique())
    short = _short_names(gpus)
    won = {(row["workload"], row["gpu"]): row for row in plain_rows(best)}
    has_floor = any(row["floor_ratio"] for row in won.values())
    lines = []
    for (workload,), rows in rows_by(plain_rows(losses), ["workload"]).items():
        cells = {(row["tuned_on"], row["run_on"]): row for row in rows}
        for number, gpu in enumerate(dict.fromkeys(run_on for _, run_on in cells)):
            row = won.get((workload, gpu))
            line = ["" if number else workload, short[gpu], time_text(row["time_us"]) if row else "no winner"]
            if has_floor:
                line.append(f"{row['floor_ratio']:.2f}x" if row and row["floor_ratio"] else "")
            lines.append(line + ["-" if each == gpu else _loss_cell(cells.get((gpu, each))) for each in gpus])
    say_table([op, "gpu", "best", *["floor"] * has_floor, *(f"on {short[gpu]}" for gpu in gpus)], lines, labels=2)


def _loss_cell(row: Row | None) -> str:
    if row is None:
        return ""
    return _loss(row["time_ratio"]) if row["status"] == "ok" else str(row["status"])


def _loss(ratio: float) -> str:
    return f"{ratio - 1:+z,.{1 if ratio < 2 else 0}%}"


def _say_details(compared: Mapping[str, list[Row]]) -> None:
    """`compared` has one workload's rows of each frame."""
    short = _short_names(list(dict.fromkeys(row["run_on"] for row in compared["losses"])))
    pairs, parameters = compared["correlations"], compared["parameters"]
    for pair in pairs:
        gpus = pair["gpu_a"], pair["gpu_b"]
        text = f"{short[gpus[0]]} and {short[gpus[1]]}: " if len(pairs) > 1 else ""
        if pair["spearman"] is None:
            text += f"no rank correlation, with {plural(pair['configs'], 'kernel')} timed on both"
        else:
            text += f"rank correlation {pair['spearman']:.2f} over {plural(pair['configs'], 'kernel')}"
        say_wrapped(text, indent=2)
        causes = [row for row in parameters if (row["gpu_a"], row["gpu_b"]) == gpus and row["share"] >= _LEAST_SHARE]
        if causes:
            listed = ", ".join(f"{row['parameter']} ({row['share']:.0%})" for row in causes[:2])
            say_wrapped(f"difference explained by {listed}", indent=4 if len(pairs) > 1 else 2)
    for row in compared["portable"]:
        config = f"{row['variant']} {config_text(row['config'])}"
        say_wrapped(f"most portable, {_loss(row['worst_time_ratio'])} at worst: {config}", indent=2)
    if not compared["portable"]:
        say_wrapped("most portable: unknown, since no config was timed on every GPU", indent=2)


def _say_overall(comparison: Comparison) -> None:
    say()
    if len(spearman := comparison.correlations["spearman"].dropna()):
        say_wrapped(f"Rank correlation: {spearman.median():.2f} in the median, and {spearman.min():.2f} at least.")
    if len(worst := comparison.portable["worst_time_ratio"]):
        say_wrapped(f"Most portable configs: {_loss(worst.median())} in the median, and {_loss(worst.max())} at worst.")
    parameters = comparison.parameters
    causes = parameters[parameters["share"] >= _LEAST_SHARE].drop_duplicates([*WORKLOAD, "gpu_a", "gpu_b"])
    if len(causes):
        say_wrapped(f"Differences go most often with: {', '.join(causes['parameter'].value_counts().index[:3])}.")
    say_wrapped("--details or --workload NAME shows these for each workload.")


def _short_names(gpus: Sequence[str]) -> dict[str, str]:
    """The model alone, such as H100, where that tells a GPU from the others."""
    models = [found[0] if (found := re.search(r"\b[A-Za-z]*\d\S*", gpu)) else gpu for gpu in gpus]
    return {gpu: model if models.count(model) == 1 else gpu for gpu, model in zip(gpus, models, strict=True)}
