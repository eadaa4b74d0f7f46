"""What Triton's front end and verifier refuse, as rules to merge into a space, so that such configs never compile.

Each function gives a dict of expressions, named after the thing that it checks:

    rules = tensor("acc", ["BLOCK_M", "BLOCK_N"]) | dot("BLOCK_K", bits=16) | thread_limit()
    Space(parameters, rules, get_arch("sm90").constants())

Wherever a size is asked for, it may be a parameter's name, an expression or an int.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

from tuner.errors import TunerError
from tuner.space.archs import ARCHS

Size: TypeAlias = str | int
Shape: TypeAlias = Sequence[Size]

MAX_ELEMENTS = 2**20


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
    shape: Shape
    dtype: str | None = None
    """An expression: a parameter's name, or a quoted string such as "'fp16'". None matches any."""
    layout: Blocked | None = None
    """None matches any."""


def element_count(name: str, shape: Shape) -> dict[str, str]:
    """At most 2**20 elements. A tensor that exists only as the result of a broadcast counts too."""
    return {f"{name}_elements": f"{_product(shape)} <= {MAX_ELEMENTS}"}


def powers_of_two(name: str, sizes: Shape) -> dict[str, str]:
    """As every axis of a tensor, and so the length of every `tl.arange`, must be."""
    return {f"{name}_pow2": _all(f"is_pow2({size})" for size in _terms(sizes))}


def tensor(name: str, shape: Shape) -> dict[str, str]:
    """Both rules that every tensor must meet, in the verifier's order."""
    return element_count(name, shape) | powers_of_two(name, shape)


def thread_limit(num_warps: Size = "num_warps") -> dict[str, str]:
    """Triton compiles a block of too many threads, and refuses it only on loading."""
    return powers_of_two("num_warps", [num_warps]) | {
        "thread_limit": f"{_product([num_warps, 'warp_size'])} <= max_threads"
    }


def blocked_layout(
    name: str, layout: Blocked, *, shape: Shape | None = None, num_warps: Size | None = None
) -> dict[str, str]:
    """A layout that is sound, fills a warp and, if `num_warps` is given, the block. It may exceed its tensor."""
    rank = len(layout.order)
    if shape is not None and len(shape) != rank:
        raise TunerError(f"layout {name!r} has {rank} axes and its tensor {list(shape)} has {len(shape)}; match them")
    rules = powers_of_two(name, [*layout.size_per_thread, *layout.threads_per_warp, *layout.warps_per_cta])
    rules[f"{name}_order"] = _all(f"{axis} in [{', '.join(_terms(layout.order))}]" for axis in range(rank))
    rules[f"{name}_lanes"] = f"{_product(layout.threads_per_warp)} == warp_size"
    if num_warps is not None:
        rules[f"{name}_warps"] = f"{_product(layout.warps_per_cta)} == {_product([num_warps])}"
    return rules


def same_shape(name: str, *shapes: Shape) -> dict[str, str]:
    """For the pointers, mask, values and result of a load or a store, after any broadcast."""
    return {f"{name}_shape": _equal(name, shapes)}


def same_encoding(name: str, *layouts: Blocked | None) -> dict[str, str]:
    """For the operands of an elementwise operation. None stands for a value with no layout, which matches any."""
    fields = [[size for field in vars(layout).values() for size in field] for layout in layouts if layout]
    return {f"{name}_encoding": _equal(name, fields)}


def equivalent_types(name: str, *types: TensorType) -> dict[str, str]:
    """One shape, element type and layout: for a variable that a loop carries, or that both branches of an `if` set."""
    dtypes = [[each.dtype] for each in types if each.dtype is not None]
    return (
        same_shape(name, *(each.shape for each in types))
        | {f"{name}_dtype": _equal(name, dtypes)}
        | same_encoding(name, *(each.layout for each in types))
    )


def dot(k: Size, *, bits: Size = 16, name: str = "dot") -> dict[str, str]:
    """On NVIDIA, `tl.dot` needs K of 16 or more, and 32 or more for operands of 8 bits. AMD has no minimum."""
    amd = [arch for arch in ARCHS if arch.startswith("gfx")]
    size, width = _terms([k, bits])
    return {f"{name}_min_k": f"{size} >= (1 if arch in {amd} else 32 if {width} == 8 else 16)"}


def _terms(sizes: Shape) -> list[str]:
    """Each size as text that is safe beside any operator."""
    if isinstance(sizes, str | int):
        raise TunerError(f"{sizes!r} is not a list of sizes; write [{sizes!r}]")
    return [text if text.isidentifier() or text.isdigit() else f"({text})" for text in map(str, sizes)]


def _product(sizes: Shape) -> str:
    return " * ".join(_terms(sizes)) or "1"


def _all(conditions: Iterable[str]) -> str:
    return " and ".join(dict.fromkeys(conditions)) or "True"


def _equal(name: str, lists: Sequence[Shape]) -> str:
    terms = [_terms(each) for each in lists]
    if len({len(each) for each in terms}) > 1:
        raise TunerError(f"the tensors of {name!r} differ in rank, so no config could pass; give them the same axes")
    return _all(f"{a} == {b}" for left, right in pairwise(terms) for a, b in zip(left, right, strict=True) if a != b)
