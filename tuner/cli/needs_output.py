"""What `tuner compare --arch` prints."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from tuner.analysis.comparison import UNKNOWN
from tuner.analysis.needs import NEEDS, REJECTED, Needs
from tuner.analysis.rows import Row, plain_rows, rows_by
from tuner.cli.output import config_text, print_json, say
from tuner.cli.tables import say_table, say_wrapped
from tuner.store.groups import WORKLOAD

_REASON_CHARACTERS = 160


def show_needs(found: Needs, archs: Sequence[str], *, most: int, as_json: bool) -> None:
    valid, configs = plain_rows(found.valid), plain_rows(found.configs)
    if as_json:
        print_json({"timed": False, "archs": archs, "valid": valid, "configs": configs})
        return
    say_wrapped(f"{', '.join(archs)}: compiled, not timed", style="bold")
    say_wrapped("Each config shows: bytes of shared memory / registers / bytes spilled.")
    valid_of = rows_by(valid, WORKLOAD)
    configs_of = rows_by(configs, WORKLOAD)
    for key in valid_of | configs_of:
        say()
        say(" ".join(key), style="bold")
        counts = {row["arch"]: f"{row['valid']:,}" for row in valid_of.get(key, ())}
        _say_workload(archs, [counts.get(arch, UNKNOWN) for arch in archs], configs_of.get(key, []), most)


def _say_workload(archs: Sequence[str], counts: Sequence[str], rows: Sequence[Row], most: int) -> None:
    """`rows` has a row for each config and arch."""
    by_config = rows_by((row | {"name": f"{row['variant']} {config_text(row['config'])}"} for row in rows), ["name"])
    # Configs that more archs have an outcome for come first.
    shown = sorted(by_config.values(), key=lambda outcomes: sum(row["status"] == UNKNOWN for row in outcomes))[:most]
    lines = [[f"config {number}", *map(_needs_cell, outcomes)] for number, outcomes in enumerate(shown, 1)]
    say_table(["", *archs], [["valid configs", *counts], *lines], labels=1)
    for number, outcomes in enumerate(shown, 1):
        say_wrapped(f"{number}: {outcomes[0]['name']}", indent=2)
        for reason in _reasons(outcomes):
            say_wrapped(reason, indent=5, style="yellow")
    if len(by_config) > len(shown):
        say_wrapped(f"{len(shown)} of {len(by_config):,} configs are shown; use --trials or --json for more.", indent=2)


def _needs_cell(row: Row) -> str:
    if row["status"] != "compiled":
        return str(row["status"])
    return "/".join("?" if row[name] is None else f"{row[name]:.0f}" for name in NEEDS)


def _reasons(outcomes: Sequence[Row]) -> list[str]:
    archs: dict[str, list[str]] = {}
    for row in outcomes:
        if row["status"] != "compiled" and row["reason"]:
            rule = f"rejected by {row['reason'].partition(': ')[0]}"
            reason = rule if row["status"] == REJECTED else row["reason"]
            archs.setdefault(textwrap.shorten(reason, _REASON_CHARACTERS), []).append(row["arch"])
    return [f"{', '.join(names)}: {reason}" for reason, names in archs.items()]
