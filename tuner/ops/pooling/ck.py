"""Reads the JSON configs of Composable Kernel's pooling tile engine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from tuner import Space, TunerError, Workload
from tuner.ops.options import Flag, NonNegative, Positive, check_keys, read_table, read_value
from tuner.ops.pooling.space import kernel_key
from tuner.ops.pooling.tiles import CK_TILE_RULES, CK_TRAIT_RULES, LAYOUT_RULES, TILE_PARAMETERS
from tuner.ops.pooling.workloads import expand, read, sizes_name
from tuner.space.archs import Arch

VARIANTS = ("aten", "tile", "tile_ck_order")
"""Those that a CK file sweeps: its tiles, beside torch."""

_SECTIONS = ("problem", "test_params", "tile_config", "trait_config")

_Whole = Annotated[int, Meta(description="a whole number")]
_Wholes = Annotated[list[int], Meta(min_length=1, description="a list of whole numbers, not empty")]
_Words = Annotated[list[str], Meta(min_length=1, description="a list of strings, not empty")]
_Flags = Annotated[list[Flag], Meta(min_length=1, description="[true], [false] or [true, false]")]
_Problems = Annotated[list[Any], Meta(description="a list of problem sizes")]

# CK's values for a name that a section leaves out, and for a file with no traits at all.
_DEFAULT_TILES = {name: [1] for name in TILE_PARAMETERS} | {
    "block_m": [64, 128, 256],
    "block_n": [1, 2],
    "warp_tile_m": [128],
    "thread_tile_m": [1, 2, 4],
}
_DEFAULT_TRAITS: dict[str, list[Any]] = {
    "reduce_op": ["min", "max", "avg"],
    "output_index": [True, False],
    "propagate_nan": [True, False],
    "pooling_dim": ["2d", "3d"],
}
_ONE_TRAIT: dict[str, list[Any]] = {
    "reduce_op": ["max"],
    "output_index": [True],
    "propagate_nan": [False],
    "pooling_dim": ["2d"],
}

# CK's "avg" has no divisor.
_REDUCE_OPS = {"max": "max", "min": "min", "avg": "sum", "sum": "sum"}

_AXES = {"2d": "HW", "3d": "DHW"}
_WINDOW_KEYS = {"D": "Z", "H": "Y", "W": "X"}
_DEFAULT_PROBLEMS: dict[str, dict[str, Any]] = {
    "2d": {"shape": [16, 64, 56, 56], "window": 3, "stride": 2, "padding": 1},
    "3d": {"shape": [2, 64, 16, 28, 28], "window": 2, "stride": 2},
}
_MAX_RANGE = 100_000


class _Range(msgspec.Struct):
    min: _Whole
    max: _Whole
    step: Positive = 1
    exclude: Annotated[list[int], Meta(description="a list of whole numbers")] = msgspec.field(default_factory=list)


@dataclass(frozen=True)
class CkConfig:
    place: str
    parameters: dict[str, list[int]]
    """The values of the eight tile parameters, in CK's order."""
    trait_values: dict[str, list[Any]]
    problems: dict[str, list[dict[str, Any]]]
    """For "2d" and "3d", the options that describe each problem's sizes."""

    def tiles(self, arch: Arch) -> Space:
        """The tiles that CK would build at this arch's warp size."""
        return Space(self.parameters, CK_TILE_RULES, arch.constants())

    def traits(self) -> Space:
        return Space(self.trait_values, CK_TRAIT_RULES)

    def kernels(self, arch: Arch) -> int:
        """How many distinct Triton layouts those tiles come to, for one set of traits."""
        expressible = Space(self.parameters, CK_TILE_RULES | LAYOUT_RULES, arch.constants())
        return len({kernel_key(config, arch) for config in expressible})

    def workloads(self) -> list[Workload]:
        """Each valid set of traits on each problem of its rank, in fp16 and channels last."""
        workloads = {}
        for traits in self.traits():
            reduce_op = str(traits["reduce_op"])
            if reduce_op not in _REDUCE_OPS:
                raise TunerError(
                    f"{self.place}: trait_config.reduce_op has {reduce_op!r}; choose from {', '.join(_REDUCE_OPS)}"
                )
            flags = {name: traits[name] for name in ("output_index", "propagate_nan")}
            for problem in self.problems[str(traits["pooling_dim"])]:
                [workload] = expand(Workload("", {**problem, **flags, "reduce_op": _REDUCE_OPS[reduce_op]}))
                workloads[_name(workload.options)] = workload.options
        if not workloads:
            raise TunerError(
                f"{self.place}: CK's rules reject every combination in trait_config; "
                'output_index needs reduce_op "max", and pooling_dim is "2d" or "3d"'
            )
        return [Workload(name, options) for name, options in workloads.items()]


def is_ck_config(document: Mapping[str, Any]) -> bool:
    return any(section in document for section in ("tile_config", "trait_config", "test_params"))


def read_ck_config(document: Mapping[str, Any], place: str) -> CkConfig:
    """Check a parsed file. `place` names it in errors."""
    sections = check_keys(document, _SECTIONS, place)
    if "tile_config" not in sections:
        raise TunerError(
            f'{place}: there is no "tile_config", so there are no tiles; add one ({{}} gives the defaults)'
        )
    tiles = check_keys(sections["tile_config"], TILE_PARAMETERS, f"{place}: tile_config")
    parameters = {name: _tile_values(entry, f"{place}: tile_config.{name}") for name, entry in tiles.items()}
    traits = _traits(sections["trait_config"], f"{place}: trait_config") if "trait_config" in sections else _ONE_TRAIT
    problems = _problems(sections.get("test_params", {}), f"{place}: test_params")
    return CkConfig(place, _DEFAULT_TILES | parameters, traits, problems)


def _tile_values(entry: object, place: str) -> list[int]:
    """A list, or a range that includes both ends."""
    fields = check_keys(entry, ("values", *_Range.__struct_fields__), place)
    if "values" in fields and len(fields) > 1:
        raise TunerError(f'{place}: has both "values" and a range; keep one of them')
    if "values" in fields or not fields:
        return _listed(fields, _Wholes, place)
    span = read_table(fields, _Range, place)
    count = (span.max - span.min) // span.step + 1
    if count > _MAX_RANGE:
        raise TunerError(f"{place}: the range has {count:,} values; raise step to leave {_MAX_RANGE:,} at most")
    values = sorted(set(range(span.min, span.max + 1, span.step)) - set(span.exclude))
    if not values:
        raise TunerError(f"{place}: the range {fields} has no values; keep min at or below max, and exclude less")
    return values


def _traits(section: object, place: str) -> dict[str, list[Any]]:
    return _DEFAULT_TRAITS | {
        name: _listed(entry, _Flags if isinstance(_DEFAULT_TRAITS[name][0], bool) else _Words, f"{place}.{name}")
        for name, entry in check_keys(section, _DEFAULT_TRAITS, place).items()
    }


def _listed(entry: object, kind: Any, place: str) -> list[Any]:
    return list(read_value(check_keys(entry, ("values",), place).get("values", []), kind, f"{place}.values"))


def _problems(section: object, place: str) -> dict[str, list[dict[str, Any]]]:
    keys = {rank: f"problem_sizes_{rank}" for rank in _AXES}
    lists = check_keys(section, keys.values(), place)
    problems = {}
    for rank, key in keys.items():
        entries = read_value(lists.get(key, []), _Problems, f"{place}.{key}")
        listed = [_problem(entry, _AXES[rank], f"{place}.{key}[{i}]") for i, entry in enumerate(entries)]
        problems[rank] = listed or [_DEFAULT_PROBLEMS[rank]]
    return problems


def _problem(entry: object, axes: str, place: str) -> dict[str, Any]:
    shape_keys, window_keys = ["N", "C", *axes], [_WINDOW_KEYS[axis] for axis in axes]
    stride_keys, dilation_keys, left_keys, right_keys = (
        [pattern.format(axis) for axis in axes.lower()]
        for pattern in ("stride_{}", "dilation_{}", "pad_{}_left", "pad_{}_right")
    )
    fields: list[Any] = [(key, Positive) for key in shape_keys + window_keys]
    fields += [(key, Positive, 1) for key in stride_keys + dilation_keys]
    fields += [(key, NonNegative, 0) for key in left_keys + right_keys]
    sizes = msgspec.structs.asdict(read_table(entry, msgspec.defstruct("Problem", fields), place))
    options = {
        "shape": [sizes[key] for key in shape_keys],
        "window": [sizes[key] for key in window_keys],
        "stride": [sizes[key] for key in stride_keys],
        "dilation": [sizes[key] for key in dilation_keys],
        "padding": [[sizes[left], sizes[right]] for left, right in zip(left_keys, right_keys, strict=True)],
    }
    read(Workload("", options), place)
    return options


def _name(options: Mapping[str, Any]) -> str:
    """Such as `max_idx_nonan/16x64x56x56_k3_s2_p1`: the traits, then the sizes that tell problems apart."""
    index, nan = "idx" if options["output_index"] else "noidx", "nan" if options["propagate_nan"] else "nonan"
    return f"{options['reduce_op']}_{index}_{nan}/{sizes_name(options)}"
