"""The CK pooling tile: its eight parameters, its rules, and the Gluon layout that it stands for.

M runs along the outputs and N along the window. A warp tile nominally takes `warp_tile / thread_tile` threads on each
axis. Where that is more than a warp has, CK scales the axis with more threads down (N on a tie) and repeats the tile.
"""

from collections.abc import Mapping
from math import gcd, prod
from typing import Any, NamedTuple

from tuner.ops.pooling.geometry import Pooling
from tuner.ops.pooling.patches import VECTOR_BYTES
from tuner.space import triton_rules

TILE_PARAMETERS = (
    "block_m",
    "block_n",
    "warp_m",
    "warp_n",
    "warp_tile_m",
    "warp_tile_n",
    "thread_tile_m",
    "thread_tile_n",
)

_THREADS_M = "(warp_tile_m // thread_tile_m)"
_THREADS_N = "(warp_tile_n // thread_tile_n)"
_SCALE = f"{_THREADS_M} * {_THREADS_N} // warp_size"
_SCALES_M = f"{_THREADS_M} > {_THREADS_N}"
_UNSCALED_LANES = f"min({_THREADS_M}, {_THREADS_N})"

CK_TILE_RULES = {
    "positive": " and ".join(f"{name} > 0" for name in TILE_PARAMETERS),
    "thread_div_m": "warp_tile_m % thread_tile_m == 0",
    "thread_div_n": "warp_tile_n % thread_tile_n == 0",
    "lane_multiple": f"{_THREADS_M} * {_THREADS_N} % warp_size == 0",
    "block_div_m": f"block_m * ({_SCALE} if {_SCALES_M} else 1) % (warp_m * warp_tile_m) == 0",
    "block_div_n": f"block_n * (1 if {_SCALES_M} else {_SCALE}) % (warp_n * warp_tile_n) == 0",
    "block_size": "warp_size * warp_m * warp_n <= 1024",
}
"""What Composable Kernel asks of a tile, in the order that it checks."""

CK_TRAIT_RULES = {
    "index_needs_max": "not output_index or reduce_op == 'max'",
    "pooling_dim": "pooling_dim in ('2d', '3d')",
}
"""What Composable Kernel asks of a kernel's traits."""

LAYOUT_RULES = {
    "lanes_fill_warp": f"warp_size % {_UNSCALED_LANES} == 0",
    **triton_rules.tensor("block", ["block_m", "block_n"]),
}
"""What a tile that CK accepts must also meet to be a Triton layout."""

ORDER_RULES = {
    "order_matters": (
        f"1 < {_UNSCALED_LANES} < warp_size or min(warp_m, warp_n) > 1 or min(thread_tile_m, thread_tile_n) > 1"
    )
}
"""Unless lanes, warps or a thread's elements spread along both axes, both orders give the same kernel."""


class TileLayout(NamedTuple):
    """All that a kernel sees of a tile, as (M, N) pairs. Tiles that differ only in their warp tile often share one."""

    block: tuple[int, int]
    thread_tile: tuple[int, int]
    lanes: tuple[int, int]
    warps: tuple[int, int]

    @property
    def elements_per_thread(self) -> int:
        return prod(self.block) // (prod(self.lanes) * prod(self.warps))


def tile_layout(config: Mapping[str, Any], warp_size: int) -> TileLayout:
    """The layout of a tile that meets `CK_TILE_RULES` and `LAYOUT_RULES` at this warp size."""
    block, warps, warp_tile, thread_tile = (
        (config[f"{name}_m"], config[f"{name}_n"]) for name in ("block", "warp", "warp_tile", "thread_tile")
    )
    threads_m, threads_n = warp_tile[0] // thread_tile[0], warp_tile[1] // thread_tile[1]
    lanes = (warp_size // threads_n, threads_n) if threads_m > threads_n else (threads_m, warp_size // threads_m)
    return TileLayout(block, thread_tile, lanes, warps)


def team_layout(pooling: Pooling, config: Mapping[str, Any], element_bytes: int, warp_size: int) -> TileLayout:
    """A layout in which each thread makes about `loads` vector loads, if a block has enough threads for that."""
    widest, threads = VECTOR_BYTES // element_bytes, config["num_warps"] * warp_size
    along_taps = pooling.inner == 1 and pooling.is_global
    thread_tile = (gcd(widest, pooling.inner), gcd(widest, pooling.taps) if along_taps else 1)
    vectors = -(-pooling.taps // (thread_tile[1] * config["loads"]))
    # Lanes side by side along the channels must still fill whole sectors of memory.
    side_by_side = gcd(_ceil_pow2(pooling.inner // thread_tile[0]), 4 * widest // thread_tile[0])
    team = min(_ceil_pow2(vectors), threads // side_by_side)
    lanes_n = min(team, warp_size) if pooling.inner == 1 else max(1, team // config["num_warps"])
    lanes, warps_n = (warp_size // lanes_n, lanes_n), team // lanes_n
    block = (threads // team * thread_tile[0], team * thread_tile[1])
    return TileLayout(block, thread_tile, lanes, (config["num_warps"] // warps_n, warps_n))


def _ceil_pow2(number: int) -> int:
    return 1 << (number - 1).bit_length()
