"""The tiles that a sweep tries unless its file lists others."""

from tuner import Space, Workload
from tuner.ops.pooling.tiles import CK_TILE_RULES, LAYOUT_RULES, ORDER_RULES, TileLayout, tile_layout
from tuner.ops.pooling.workloads import read
from tuner.space import Config
from tuner.space.archs import Arch


def tile_space(workload: Workload, arch: Arch) -> Space:
    return Space(_parameters(workload, arch), CK_TILE_RULES | LAYOUT_RULES, arch.constants())


def ck_order_space(workload: Workload, arch: Arch) -> Space:
    return Space(_parameters(workload, arch), CK_TILE_RULES | LAYOUT_RULES | ORDER_RULES, arch.constants())


def kernel_key(config: Config, arch: Arch) -> TileLayout:
    return tile_layout(config, arch.warp_size)


def _parameters(workload: Workload, arch: Arch) -> dict[str, list[int]]:
    """Adjacent outputs can share a vector load only along an even number of channels.

    Elsewhere the adjacent elements are a window's taps, so blocks are shorter and reach further along the window.
    """
    pooling, _ = read(workload)
    if pooling.inner % 2 == 0:
        block_m, block_n, thread_tile_m = [128, 256, 512, 1024, 2048], [1, 2, 4], [2, 4, 8]
    else:
        block_m, block_n, thread_tile_m = [32, 64, 128, 256, 512, 1024], [1, 2, 4, 8], [1, 2]
    return {
        "block_m": block_m,
        "block_n": block_n,
        "warp_m": [2, 4, 8],
        "warp_n": [1, 2],
        "warp_tile_m": [arch.warp_size * width for width in thread_tile_m],
        "warp_tile_n": block_n,
        "thread_tile_m": thread_tile_m,
        "thread_tile_n": [1, 2],
    }
