"""What Triton's front end and verifier refuse, as rules to merge into a space, so that such configs never compile.

Each function gives a dict of expressions, named after the thing that it checks:

    rules = tensor("acc", ["BLOCK_M", "BLOCK_N"]) | dot("BLOCK_K", bits=16) | thread_limit()
    Space(parameters, rules, get_arch("sm90").constants())

Wherever a size is asked for, it may be a parameter's name, an expression or an int. Wherever a tensor's shape or type
is, it may be a `tuner.TensorSpec`, as a workload describes its tensors.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

from tuner.errors import TunerError
from tuner.layout import TensorSpec
from tuner.space.archs import ARCHS

Size: TypeAlias = str | int
Shape: TypeAlias = Sequence[Size]

MAX_ELEMENTS = 2**20
_TMA_BYTES = 16
_TMA_RANKS = range(1, 6)


@dataclass(frozen=True)
class Blocked:
    """The arguments of a Gluon `BlockedLayout`."""

    size_per_thread: Shape
    threads_per_warp: Shape
    warps_per_cta: Shape
    order: Shape

    def __post_init__(self) -> None:
        if len({len(_terms(field)) for field in vars(self).values()}) > 1:
            raise TunerError(f"{self}: the four lists differ in length; give each one entry for every axis")


@dataclass(frozen=True)
class TensorType:
    """A `TensorSpec` for a tensor inside a kernel, whose parts may depend on the config."""

    shape: Shape
    dtype: str | None = None
    """An expression: a parameter's name, or a quoted string such as "'fp16'". None matches any."""
    layout: Blocked | None = None
    """None matches any."""


def element_count(name: str, shape: Shape | TensorSpec) -> dict[str, str]:
    """At most 2**20 elements. A tensor that exists only as the result of a broadcast counts too."""
    return {f"{name}_elements": f"{_product(shape)} <= {MAX_ELEMENTS}"}


def powers_of_two(name: str, sizes: Shape | TensorSpec) -> dict[str, str]:
    """As every axis of a tensor, and so the length of every `tl.arange`, must be."""
    return {f"{name}_pow2": _all(f"is_pow2({size})" for size in _terms(sizes))}


def tensor(name: str, shape: Shape | TensorSpec) -> dict[str, str]:
    """Both rules that every tensor must meet, in the verifier's order."""
    return element_count(name, shape) | powers_of_two(name, shape)


def thread_limit(num_warps: Size = "num_warps") -> dict[str, str]:
    """Triton compiles a block of too many threads, and refuses it only on loading."""
    return powers_of_two("num_warps", [num_warps]) | {
        "thread_limit": f"{_product([num_warps, 'warp_size'])} <= max_threads"
    }


def blocked_layout(
    name: str, layout: Blocked, *, shape: Shape | TensorSpec | None = None, num_warps: Size | None = None
) -> dict[str, str]:
    """A layout that is sound, fills a warp and, if `num_warps` is given, the block. It may exceed its tensor."""
    rank = len(layout.order)
    if shape is not None and len(sizes := _terms(shape)) != rank:
        raise TunerError(f"layout {name!r} has {rank} axes and its tensor {sizes} has {len(sizes)}; match them")
    rules = powers_of_two(name, [*layout.size_per_thread, *layout.threads_per_warp, *layout.warps_per_cta])
    rules[f"{name}_order"] = _all(f"{axis} in [{', '.join(_terms(layout.order))}]" for axis in range(rank))
    rules[f"{name}_lanes"] = f"{_product(layout.threads_per_warp)} == warp_size"
    if num_warps is not None:
        rules[f"{name}_warps"] = f"{_product(layout.warps_per_cta)} == {_product([num_warps])}"
    return rules


def same_shape(name: str, *shapes: Shape | TensorSpec) -> dict[str, str]:
    """For the pointers, mask, values and result of a load or a store, after any broadcast."""
    return {f"{name}_shape": _equal(name, shapes)}


def same_encoding(name: str, *layouts: Blocked | None) -> dict[str, str]:
    """For the operands of an elementwise operation. None stands for a value with no layout, which matches any."""
    fields = [[size for field in vars(layout).values() for size in field] for layout in layouts if layout]
    return {f"{name}_encoding": _equal(name, fields)}


def equivalent_types(name: str, *types: TensorType | TensorSpec) -> dict[str, str]:
    """One shape, element type and layout: for a variable that a loop carries, or that both branches of an `if` set."""
    specs = [each for each in types if isinstance(each, TensorSpec)]
    symbolic = [each for each in types if isinstance(each, TensorType)]
    dtypes = [each.dtype for each in symbolic if each.dtype is not None]
    conditions = [_equal(name, [[each] for each in dtypes])]
    conditions += [f"{dtype} in {list(spec.spellings)}" for dtype in _terms(dtypes) for spec in specs]
    conditions += [f"{a.element!r} == {b.element!r}" for a, b in pairwise(specs)]
    return (
        same_shape(name, *(each.shape for each in types))
        | {f"{name}_dtype": _all(each for each in conditions if each != "True")}
        | same_encoding(name, *(each.layout for each in symbolic))
    )


def dot(k: Size, *, bits: Size = 16, name: str = "dot") -> dict[str, str]:
    """On NVIDIA, `tl.dot` needs K of 16 or more, and 32 or more for operands of 8 bits. AMD has no minimum."""
    amd = [arch for arch in ARCHS if arch.startswith("gfx")]
    size, width = _terms([k, bits])
    return {f"{name}_min_k": f"{size} >= (1 if arch in {amd} else 32 if {width} == 8 else 16)"}


def descriptor(name: str, spec: TensorSpec, block: Shape) -> dict[str, str]:
    """A TMA descriptor that moves blocks of a tensor. Its address, which no spec holds, must be 16-byte aligned too."""
    sizes, rank = _terms(block), len(spec.shape)
    if len(sizes) != rank or rank not in _TMA_RANKS:
        raise TunerError(f"descriptor {name!r} has a block {sizes} for a tensor {spec.shape}; give both 1 to 5 axes")
    *outer, last = spec.stride
    aligned = [f"{stride * spec.element_bytes} % {_TMA_BYTES} == 0" for stride in outer]
    return (
        {f"{name}_strides": _all([f"{last} == 1", *aligned])}
        | tensor(name, block)
        | {f"{name}_row_bytes": f"{sizes[-1]} * {spec.element_bytes} >= {_TMA_BYTES}"}
    )


def _terms(sizes: Shape | TensorSpec) -> list[str]:
    """Each size as text that is safe beside any operator."""
    if isinstance(sizes, TensorSpec):
        sizes = sizes.shape
    if isinstance(sizes, str | int):
        raise TunerError(f"{sizes!r} is not a list of sizes; write [{sizes!r}]")
    return [text if text.isidentifier() or text.isdigit() else f"({text})" for text in map(str, sizes)]


def _product(sizes: Shape | TensorSpec) -> str:
    return " * ".join(_terms(sizes)) or "1"


def _all(conditions: Iterable[str]) -> str:
    return " and ".join(dict.fromkeys(conditions)) or "True"


def _equal(name: str, lists: Sequence[Shape | TensorSpec]) -> str:
    terms = [_terms(each) for each in lists]
    if len({len(each) for each in terms}) > 1:
        raise TunerError(f"the tensors of {name!r} differ in rank, so no config could pass; give them the same axes")
    return _all(f"{a} == {b}" for left, right in pairwise(terms) for a, b in zip(left, right, strict=True) if a != b)
