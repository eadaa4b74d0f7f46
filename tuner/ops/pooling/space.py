"""Where each variant applies, and the configs that a sweep tries unless its file lists others."""

from math import gcd

from tuner import Space, Workload
from tuner.ops.pooling.geometry import Axis, Pooling
from tuner.ops.pooling.patches import PATCH_SIZES, VECTOR_BYTES
from tuner.ops.pooling.tiles import CK_TILE_RULES, LAYOUT_RULES, ORDER_RULES, TileLayout, tile_layout
from tuner.ops.pooling.workloads import ELEMENT_BYTES, recall
from tuner.space import Config
from tuner.space.archs import Arch

_MOST_FOLDED_CHANNELS = 7
# A patch is unrolled whole. These limits keep its compile to a few seconds, and its results in registers.
_MOST_VECTORS = 640
_MOST_ELEMENTS = 1200
_MOST_REGISTERS = 200
_MOST_ALONG_AN_AXIS = 320
_MOST_PASS_WINDOW = 256


def tile_space(workload: Workload, arch: Arch) -> Space | None:
    return _tiles(workload, arch, CK_TILE_RULES | LAYOUT_RULES)


def ck_order_space(workload: Workload, arch: Arch) -> Space | None:
    return _tiles(workload, arch, CK_TILE_RULES | LAYOUT_RULES | ORDER_RULES)


def team_space(workload: Workload, arch: Arch) -> Space | None:
    if recall(workload.options)[0].backward:
        return None
    return _space({"loads": [2, 4, 8, 16, 32, 64], "num_warps": [4, 8, 16, 32]}, {}, arch)


def gather_space(workload: Workload, arch: Arch) -> Space | None:
    if not recall(workload.options)[0].backward:
        return None
    return _space({"elements": [1, 2, 4, 8], "num_warps": [4, 8]}, {"elements_pow2": "is_pow2(elements)"}, arch)


def patch_space(workload: Workload, arch: Arch) -> Space | None:
    pooling, dtype = recall(workload.options)
    if pooling.inner == 1:
        return None
    widest = gcd(pooling.inner, VECTOR_BYTES // ELEMENT_BYTES[dtype])
    vectors = [each for each in (1, 2, 4, 8) if widest // 4 <= each <= widest]
    channels = {"vector": vectors, "slab": [64, 512] if pooling.inner > 64 else [512]}
    return _patches(pooling, dtype, arch, channels, "1", f"min(vector, {widest})", _MOST_VECTORS)


def row_space(workload: Workload, arch: Arch) -> Space | None:
    pooling, dtype = recall(workload.options)
    if pooling.inner > _MOST_FOLDED_CHANNELS:
        return None
    return _patches(pooling, dtype, arch, {}, str(pooling.inner), str(pooling.inner), _MOST_ELEMENTS)


def separable_space(workload: Workload, arch: Arch) -> Space | None:
    pooling, _ = recall(workload.options)
    spans = [max(axis.window, axis.stride) for axis in pooling.axes]
    if pooling.output_index or pooling.has_empty_window() or max(spans) > _MOST_PASS_WINDOW:
        return None
    if sum(axis.window > 1 for axis in pooling.axes) < 2 or not any(axis.overlaps for axis in pooling.axes):
        return None
    lengths = {"length": [4, 8, 16, 32], "row_length": [4, 8, 16] if pooling.inner == 1 else [8], "vector": [2, 4, 8]}
    stride = max(axis.stride for axis in pooling.axes)
    rules = {"unrolled": f"max(length, row_length) * {stride} + {max(spans)} <= {_MOST_ALONG_AN_AXIS}"}
    return _unless_empty(_space(lengths | {"chunk_mib": [8, 16, 128], "num_warps": [4]}, rules, arch))


def _patches(
    pooling: Pooling, dtype: str, arch: Arch, others: dict[str, list[int]], values: str, channels: str, most: int
) -> Space | None:
    """At each position a thread has so many `channels`, which are so many `values` in its code."""
    if pooling.has_empty_window():
        return None
    axes = dict(zip(PATCH_SIZES[-len(pooling.axes) :], pooling.axes, strict=True))
    sizes = {name: _patch_sizes(pooling, axes[name], name) if name in axes else [1] for name in PATCH_SIZES}
    counts = [_counts(pooling, axis, name) for name, axis in axes.items()]
    sources, targets, routes = (" * ".join(each) for each in zip(*counts, strict=True))
    steps = f"max({sources}, {routes if pooling.backward and pooling.selects else targets})"
    only_compares = pooling.selects and not pooling.output_index
    held_bytes = ELEMENT_BYTES[dtype] if only_compares else max(4, ELEMENT_BYTES[dtype]) + 4 * pooling.output_index
    rules = {
        "unrolled": f"{steps} * {values} <= {most // 2 if pooling.output_index else most}",
        "axis_length": " and ".join(f"{each} * {values} <= {_MOST_ALONG_AN_AXIS}" for each, _, _ in counts),
        "registers": f"{targets} * {channels} * {held_bytes} <= {4 * _MOST_REGISTERS}",
    }
    return _unless_empty(_space(sizes | others | {"num_warps": [2, 4, 8]}, rules, arch))


def _unless_empty(space: Space) -> Space | None:
    """If its smallest config is too large, so are all."""
    return None if space.why({name: listed[0] for name, listed in space.parameters.items()}) else space


def _patch_sizes(pooling: Pooling, axis: Axis, name: str) -> list[int]:
    """Long patches pay where windows overlap, or along a row, where they make loads wide."""
    is_row = name == PATCH_SIZES[-1] and pooling.inner <= _MOST_FOLDED_CHANNELS
    longest = 32 if axis.window > 4 * axis.stride else 8 if axis.overlaps or is_row else 2
    return [each for each in (1, 2, 4, 8, 16, 32) if each <= longest and each < 2 * axis.cells(pooling.backward)]


def _counts(pooling: Pooling, axis: Axis, name: str) -> tuple[str, str, str]:
    """Along one axis, expressions for the most sources and targets of a patch, and for the pairs that they make."""
    cells = f"min({name}, {axis.cells(pooling.backward)})"
    pairs = f"{cells} * {max(axis.window, axis.stride)}"
    if pooling.backward:
        return f"({cells} + {(axis.extent - 1) // axis.stride})", f"{cells} * {axis.stride}", pairs
    return f"min(({cells} - 1) * {axis.stride} + {axis.extent}, {cells} * {axis.window})", cells, pairs


def _space(parameters: dict[str, list[int]], rules: dict[str, str], arch: Arch) -> Space:
    general = {
        "positive": " and ".join(f"{name} > 0" for name in parameters),
        "warps": "is_pow2(num_warps) and num_warps * warp_size <= max_threads",
    }
    return Space(parameters, general | rules, arch.constants())


def kernel_key(config: Config, arch: Arch) -> TileLayout:
    return tile_layout(config, arch.warp_size)


def _tiles(workload: Workload, arch: Arch, rules: dict[str, str]) -> Space | None:
    """Adjacent outputs can share a vector load only along an even number of channels.

    Elsewhere the adjacent elements are a window's taps, so blocks are shorter and reach further along the window.
    """
    pooling, _ = recall(workload.options)
    if pooling.backward:
        return None
    if pooling.inner % 2 == 0:
        block_m, block_n, thread_tile_m = [128, 256, 512, 1024, 2048], [1, 2, 4], [2, 4, 8]
    else:
        block_m, block_n, thread_tile_m = [32, 64, 128, 256, 512, 1024], [1, 2, 4, 8], [1, 2]
    parameters = {
        "block_m": block_m,
        "block_n": block_n,
        "warp_m": [2, 4, 8],
        "warp_n": [1, 2],
        "warp_tile_m": [arch.warp_size * width for width in thread_tile_m],
        "warp_tile_n": block_n,
        "thread_tile_m": thread_tile_m,
        "thread_tile_n": [1, 2],
    }
    return Space(parameters, rules, arch.constants())
