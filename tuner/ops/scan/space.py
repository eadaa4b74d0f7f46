"""The configs of each Triton variant."""

from collections.abc import Mapping, Sequence
from typing import Any

from tuner import Space, Workload
from tuner.ops.scan.workloads import ITEM_BYTES, fits_on_chip, padded, read
from tuner.space import Config, triton_rules
from tuner.space.archs import Arch

_ANYWHERE: Config = {"num_warps": 8, "num_stages": 2, "precision": "ieee", "overlap": False}
CHUNKED_DEFAULT: Config = {"chunk": 16, "carry_chunk": 8, "rows": 16, **_ANYWHERE}
TREE_DEFAULT: Config = {"rows": 64, "tile": 64, "depth": 32, **_ANYWHERE}

_RULES = (
    triton_rules.thread_limit()
    | triton_rules.powers_of_two("rows", ["rows"])
    | {
        "keeps_float32": "precision in ('tf32x3', 'bf16x6', 'ieee')",
        "tf32_units": "precision != 'tf32x3' or has_tf32",
        "float64_is_ieee": "precision == 'ieee' or item_bytes < 8",
    }
)


def sequential(workload: Workload, arch: Arch) -> Space:
    return _space(workload, arch, {"rows": [16], "num_warps": _warps(workload)}, {})


def chunked(workload: Workload, arch: Arch) -> Space | None:
    size = read(workload)
    if not fits_on_chip(size.state_dim, size.hidden_dim):
        return None
    parameters = {"chunk": [2, 4, 8, 16, 32, 64, 128, 256], "carry_chunk": [2, 3, 4, 6, 8, 16]}
    parameters |= {"rows": [16, 32, 64, 128], "num_warps": _warps(workload)}
    return _space(workload, arch, parameters, {"chunks_shorten": "chunk >= 2 and carry_chunk >= 2"})


def tree(workload: Workload, arch: Arch) -> Space:
    parameters = {"rows": [32, 64, 128], "tile": [32, 64, 128], "depth": [32, 64], "num_warps": [4, 8]}
    rules = triton_rules.tensor("tile", ["rows", "tile"]) | triton_rules.powers_of_two("depth", ["depth"])
    return _space(workload, arch, parameters, rules | {"deep_enough": "depth >= 16"})


def _warps(workload: Workload) -> list[int]:
    """With too few, a thread cannot hold its share of the matrices."""
    size = read(workload)
    tile = min(64, padded(max(size.state_dim, size.hidden_dim)))
    return [warps for warps in (1, 2, 4, 8) if warps >= tile // 16]


def _space(workload: Workload, arch: Arch, parameters: Mapping[str, Sequence[Any]], rules: Mapping[str, str]) -> Space:
    shared: dict[str, Sequence[Any]] = {"num_stages": [2, 3], "precision": ["tf32x3", "bf16x6", "ieee"]}
    shared["overlap"] = [True, False] if arch.has_tma else [False]  # Both came with sm90.
    constants = {"has_tf32": arch.name.startswith("sm"), "item_bytes": ITEM_BYTES[read(workload).dtype]}
    return Space({**parameters, **shared}, _RULES | dict(rules), arch.constants() | constants)
