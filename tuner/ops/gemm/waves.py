"""How the tuned kernel's tiles fall on the SMs, which decides whether a winner suits a shape that it was not tuned on.

Two near shapes can want different tiles: 133 tiles on 132 SMs take twice as long as 132 do.
"""

import math
from collections.abc import Mapping
from typing import Any

from tuner import nearness
from tuner.space import Config
from tuner.space.operations import cdiv

TILE_SIZES = ("block_m", "block_n", "block_k", "split_k")

# Fitted to an H100. They only order tiles, and never stand in for a measurement.
_PRODUCTS_PER_US = 5.8e6
_LOADED_BYTES_PER_US = 100e3
_STORED_VALUES_PER_US = 32e3
_MEMORY_BYTES_PER_US = 3e6
_LAUNCH_US = 2.0
_PADDED_ROW_COST = 1.5
"""What TMA takes to fill a row past the edge with zeros, beyond what it takes to load one."""
_AWKWARD_COST = 1.2
"""For a tile that is multiplied in three narrow pieces, or swapped and too short for all the activations."""


def split(tiles: int, steps: int, split_k: int, sms: int) -> tuple[int, int]:
    """The parts that K is split into, and the steps in each. Splitting only serves to fill idle SMs."""
    span = cdiv(steps, max(1, min(split_k, sms // tiles)))
    return cdiv(steps, span), span


def estimate_us(config: Config, m: int, n: int, k: int, sms: int) -> float:
    block_m, block_n, block_k, split_k = (int(config[name]) for name in TILE_SIZES)
    tiles = cdiv(m, block_m) * cdiv(n, block_n)
    splits, span = split(tiles, cdiv(k, block_k), split_k, sms)
    rows = block_m + block_n + _PADDED_ROW_COST * (-m % min(block_m, 64))
    step_us = block_k * _overlapped(block_m * block_n / _PRODUCTS_PER_US, rows / _LOADED_BYTES_PER_US)
    if m > block_m if config["swap"] else block_n % 3 == 0:
        step_us *= _AWKWARD_COST
    tile_us = span * step_us + block_m * block_n / _STORED_VALUES_PER_US
    memory_us = ((m + n) * k + 2 * m * n) / _MEMORY_BYTES_PER_US
    return _LAUNCH_US * (2 if splits > 1 else 1) + _overlapped(cdiv(tiles, sms) * tile_us, memory_us)


def _overlapped(one: float, other: float) -> float:
    """Two things that go on at once take a little longer than the longer one."""
    return math.pow(one**4 + other**4, 1 / 4)


def distance(tuned: Mapping[str, Any], new: Mapping[str, Any]) -> float:
    """M counts double, as it decides the kind of tile. How the activations arrive counts for little."""
    sizes = [[each.get(name) for name in "mmnk"] for each in (tuned, new)]
    unlike = sum(tuned.get(name) != new.get(name) for name in ("given", "ue8m0"))
    quantised_apart = (tuned.get("given") == "bf16") != (new.get("given") == "bf16")
    return nearness.distance({"sizes": sizes[0]}, {"sizes": sizes[1]}) + (unlike + quantised_apart) / 100
