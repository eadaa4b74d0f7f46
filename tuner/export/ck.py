"""A config for Composable Kernel's pooling tile engine that builds the winners, with their kernel names."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping
from typing import Any

import pandas as pd

from tuner.analysis.rows import plain_rows

NEEDS = "a tile of a channels-last pooling workload"

_PAIRS = ("block", "warp", "warp_tile", "thread_tile")
_TILE = [f"{pair}_{axis}" for pair in _PAIRS for axis in "mn"]
_DTYPES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32"}
_OPTIONS = {"shape", "window", "stride", "padding", "dilation", "reduce_op", "output_index", "propagate_nan", "dtype"}
_WINDOWS = {"D": "Z", "H": "Y", "W": "X"}

_log = logging.getLogger(__name__)


def usable(frame: pd.DataFrame) -> pd.DataFrame:
    """The tiles of the pooling workloads that CK can compute."""
    frame = frame[(frame["op"] == "pooling") & frame.reindex(columns=_TILE).notna().all(axis=1) & ~frame["stale"]]
    possible = []
    for workload, text in frame[["workload", "options"]].drop_duplicates().to_numpy():
        options = json.loads(text)
        if obstacle := _obstacle(options):
            _log.warning("pooling %s is left out: %s.", workload, obstacle)
            continue
        possible.append(text)
        if options["reduce_op"] == "avg":
            _log.warning("pooling %s: CK's avg is a sum, so divide its result by the window's size.", workload)
    return frame[frame["options"].isin(possible)]


def _obstacle(options: Mapping[str, Any]) -> str | None:
    if not options.keys() >= _OPTIONS or options["dtype"] not in _DTYPES:
        return "it does not have the options of the built-in op"
    if options.get("layout") != "channels_last":
        return "CK pools only channels-last tensors"
    if len(options["window"]) == 1 or options.get("ceil_mode"):
        return "CK pools in 2D and 3D, and rounds output sizes down"
    if options["output_index"] and options["reduce_op"] != "max":
        return "CK gives indices only for max"
    return None


def render(winners: pd.DataFrame) -> str:
    rows = plain_rows(winners)
    first, options = rows[0], json.loads(rows[0]["options"])
    tiles = [row["config"] for row in rows]
    if first["arch"].startswith("sm"):
        _log.warning("Tiles that were tuned on 32 lanes may fail CK's rules on 64. `tuner space FILE` says if they do.")
    traits = {
        "reduce_op": "avg" if options["reduce_op"] == "sum" else options["reduce_op"],
        "output_index": options["output_index"],
        "propagate_nan": options["propagate_nan"],
        "pooling_dim": f"{len(options['window'])}d",
    }
    dtype = _DTYPES[options["dtype"]]
    kernels = [
        {"name": _kernel_name(dtype, traits, tile)} | {name: row[name] for name in ("variant", "rank", "time_us")}
        for row, tile in zip(rows, tiles, strict=True)
    ]
    document = {
        "problem": {
            "description": f"The best tiles for {first['workload']}, timed as Triton kernels on {first['gpu']}",
            "dtype": dtype,
            "arch": first["arch"],
            "kernels": kernels,
        },
        "tile_config": {name: {"values": sorted({tile[name] for tile in tiles})} for name in _TILE},
        "trait_config": {name: {"values": [value]} for name, value in traits.items()},
        "test_params": {f"problem_sizes_{traits['pooling_dim']}": [_sizes(options)]},
    }
    return json.dumps(document, indent=2) + "\n"


def _kernel_name(dtype: str, traits: Mapping[str, Any], tile: Mapping[str, int]) -> str:
    flags = ["idx" if traits["output_index"] else "noidx", "nan" if traits["propagate_nan"] else "nonan"]
    pairs = [f"{tile[f'{pair}_m']}x{tile[f'{pair}_n']}" for pair in _PAIRS]
    return "_".join(["pool", dtype, traits["pooling_dim"], traits["reduce_op"], *flags, *pairs])


def _sizes(options: Mapping[str, Any]) -> dict[str, int]:
    axes = "DHW"[-len(options["window"]) :]
    sizes = dict(zip("NC" + axes, options["shape"], strict=True))
    for number, axis in enumerate(axes):
        letter = axis.lower()
        sizes[_WINDOWS[axis]] = options["window"][number]
        sizes[f"stride_{letter}"] = options["stride"][number]
        sizes[f"dilation_{letter}"] = options["dilation"][number]
        sizes[f"pad_{letter}_left"], sizes[f"pad_{letter}_right"] = options["padding"][number]
    return sizes
