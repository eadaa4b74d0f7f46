"""A module that needs only Triton: the winners as `triton.Config`s, and a look-up by workload."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tuner.analysis import rank
from tuner.analysis.rows import plain_rows, rows_by
from tuner.errors import TunerError
from tuner.store.groups import GROUP

NEEDS = "a config with parameters"

_COMPILE_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_log = logging.getLogger(__name__)

_HEAD = '''\
"""Tuned Triton configs, written by `tuner export`. Names must match exactly: no gpu stands in for another."""

from collections import namedtuple

import triton

Winner = namedtuple("Winner", "variant time_us config")

# By op, workload and gpu, best first.
WINNERS = {
'''
_TAIL = '''\
}


def lookup(op, workload, gpu):
    """The best Winner. `gpu` is the device's name, as torch.cuda.get_device_name() gives it."""
    if (op, workload, gpu) not in WINNERS:
        raise KeyError(f"nothing was tuned for {(op, workload, gpu)}, only for {list(WINNERS)}")
    return WINNERS[op, workload, gpu][0]


def configs(op, gpu, variant=None):
    """One variant's distinct configs over all workloads, for triton.autotune."""
    found = [each for (o, _, g), winners in WINNERS.items() if (o, g) == (op, gpu) for each in winners]
    variants = sorted({each.variant for each in found})
    if variant is None and len(variants) == 1:
        variant = variants[0]
    if variant not in variants:
        raise KeyError(f"the variants of {op!r} on {gpu!r} are {variants}, and variant is {variant!r}")
    return list({str(each.config): each.config for each in found if each.variant == variant}.values())
'''


def usable(frame: pd.DataFrame) -> pd.DataFrame:
    """A baseline is no `triton.Config`, so the best config takes its place."""
    for op, workload, gpu, variant in rank(frame, 1).query("baseline")[[*GROUP, "variant"]].to_numpy():
        _log.warning("%s %s on %s: the baseline %s is the fastest, and is not exported.", op, workload, gpu, variant)
    return frame[~frame["baseline"] & (frame["config"] != "{}")]


def check_replaceable(path: Path) -> None:
    """An export is a whole module, so it would wipe out the kernels that a user means it for."""
    text = path.read_bytes() if path.suffix == ".py" and path.is_file() else b""
    if re.search(rb"(?m)^(import |from |def |class |\w+ = )", text) and b"written by `tuner export`" not in text:
        raise TunerError(f"Cannot export to {path}: it holds code that is no earlier export. Name a new file.")


def render(winners: pd.DataFrame) -> str:
    lines = []
    for key, rows in rows_by(plain_rows(winners), GROUP).items():
        lines.append(f"    {key!r}: [\n")
        lines += [
            f"        Winner({row['variant']!r}, {row['time_us']!r}, {_config(row['config'])}),\n" for row in rows
        ]
        lines.append("    ],\n")
    return _HEAD + "".join(lines) + _TAIL


def _config(config: Mapping[str, Any]) -> str:
    kwargs = ", ".join(f"{name!r}: {_literal(value)}" for name, value in config.items() if name not in _COMPILE_OPTIONS)
    options = "".join(f", {name}={_literal(config[name])}" for name in _COMPILE_OPTIONS if name in config)
    return f"triton.Config({{{kwargs}}}{options})"


def _literal(value: Any) -> str:
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)
