"""Plans what one thread of the patch kernel loads, combines and stores.

A thread owns a patch of *targets*, and loads the *sources* under it once. Forward, these are outputs and inputs.
Backward they change places, and a patch is made of cells, each one stride of inputs. An axis is reduced at a time,
by a schedule in which overlapping windows share their partial results.

In a *folded* plan a thread takes all the channels, and the last axis counts elements of memory and not positions, so
that loads and stores are vectors along the row. Otherwise it takes one vector of channels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby, product
from math import gcd, prod
from typing import Any, NamedTuple

from tuner.ops.pooling.geometry import Axis, Pooling

PATCH_SIZES = ("patch_d", "patch_h", "patch_w")
VECTOR_BYTES = 16

_PASS_SLAB = 32

Window = tuple[int, ...]
Joins = tuple[tuple[int, int], ...]
"""The two items that each step combines, the earlier first."""


class Side(NamedTuple):
    """A patch's sources or targets along one axis."""

    size: int
    step: int
    """From one patch to the next."""
    pitch: int
    """The axis's stride in memory."""
    accesses: tuple[tuple[int, int, bool, bool], ...]
    """Each load or store: its offset in the patch, its length, and whether it may lie before or past the tensor."""


class Span(NamedTuple):
    """One axis of a patch. Its items are the loaded elements and the results of the joins, as they arise."""

    patches: int
    source: Side
    target: Side
    joins: tuple[Joins, ...]
    """Those that follow each load. The sooner they are made, the fewer registers a thread needs."""
    results: tuple[int, ...]
    """Each target's item, or -1 for an input that no window reads."""


class Patch(NamedTuple):
    spans: tuple[Span, ...]
    folded: bool
    vector: int
    """A thread's channels, if not folded."""
    slab: int
    """The threads that lie side by side along the channels before the next patch begins."""
    slabs: int
    routes: tuple[tuple[int, Window], ...]
    """Only for the backward of max and min: each target's distance from the first in its plane, and its sources."""

    @property
    def threads(self) -> int:
        """For each step along the outer axis."""
        return self.slab * self.slabs * prod(span.patches for span in self.spans)


def patch_of(pooling: Pooling, config: Mapping[str, Any], element_bytes: int) -> Patch:
    """A config's values are upper limits, so that it fits any shape. One with no `vector` is folded."""
    sizes = tuple(config[name] for name in PATCH_SIZES[-len(pooling.axes) :])
    return _plan(replace(pooling, batch=1), sizes, config.get("vector"), config.get("slab", 0), element_bytes)


def passes(pooling: Pooling, config: Mapping[str, Any]) -> list[tuple[Pooling, dict[str, int]]]:
    """The same pooling as one of a single axis after another, each with its patch. The last axis goes first."""
    sizes = list(pooling.out_shape[2:] if pooling.backward else pooling.shape[2:])
    steps: list[tuple[Pooling, dict[str, int]]] = []
    for i, axis in reversed(list(enumerate(pooling.axes))):
        inner = pooling.inner * prod(sizes[i + 1 :])
        step = replace(pooling, batch=pooling.outer * prod(sizes[:i]), channels=inner, axes=(axis,), channels_last=True)
        if pooling.divisor_override and steps:
            step = replace(step, reduce_op="sum", divisor_override=None)
        across = {"patch_w": config["length"], "vector": config["vector"], "slab": _PASS_SLAB * config["vector"]}
        steps.append((step, across if inner > 1 else {"patch_w": config["row_length"]}))
        sizes[i] = axis.size if pooling.backward else axis.out_size
    return steps


@lru_cache(maxsize=1024)
def _plan(pooling: Pooling, sizes: tuple[int, ...], vector: int | None, slab: int, element_bytes: int) -> Patch:
    widest = VECTOR_BYTES // element_bytes
    folded, inner = vector is None, pooling.inner
    spans, windows = [], []
    for i, (axis, size) in enumerate(zip(pooling.axes, sizes, strict=True)):
        later = pooling.axes[i + 1 :]
        fold = (inner, widest) if folded and not later else (1, 1)
        pitches = [inner // fold[0] * prod(getattr(each, name) for each in later) for name in ("size", "out_size")]
        span, its_windows = _span(pooling, axis, size, pitches, *fold)
        spans.append(span)
        windows.append(its_windows)
    routes = _routes(pooling, spans, windows, inner if folded else 1) if pooling.backward and pooling.selects else ()
    if vector is None:
        return Patch(tuple(spans), True, 1, 1, 1, routes)
    vector = gcd(inner, vector, widest)
    lanes = max(each for each in range(1, max(1, min(slab, inner) // vector) + 1) if inner // vector % each == 0)
    if 2 * lanes * vector <= min(slab, inner):  # No divisor is near, and a thin slab would waste cache lines.
        lanes = inner // vector
    return Patch(tuple(spans), False, vector, lanes, inner // vector // lanes, routes)


def _span(
    pooling: Pooling, axis: Axis, most: int, pitches: Sequence[int], channels: int, widest: int
) -> tuple[Span, list[Window]]:
    """`channels` are folded into the axis, along which an access takes up to `widest` elements."""
    cells = axis.cells(pooling.backward)
    patches = -(-cells // most)
    keeps_vectors = widest > 1 and patches > 1 and axis.size * channels % 2 == 0
    length = most if keeps_vectors else -(-cells // patches)
    inputs = (axis.size * channels, length * axis.stride * channels, pitches[0])
    outputs = (axis.out_size * channels, length * channels, pitches[1])
    source, target = (outputs, inputs) if pooling.backward else (inputs, outputs)

    def exists(offset: int) -> bool:
        """In some patch. A load that is always masked would also meet ptxas 12.8's fault with a constant -inf."""
        patch = max(0, -(offset // source[1]))
        return patch < patches and patch * source[1] + offset < source[0]

    targets = range(min(target[:2]))
    read = axis.readers if pooling.backward else axis.taps
    offsets = [[each * channels + i % channels for each in read(i // channels)] for i in targets]
    offsets = [[each for each in window if exists(each)] for window in offsets]
    loads = _side(sorted({each for window in offsets for each in window}), *source, patches, widest)
    loaded = [start + i for start, length, _, _ in loads.accesses for i in range(length)]
    items = {offset: item for item, offset in enumerate(loaded)}
    windows = [tuple(items[each] for each in window) for window in offsets]
    is_routed = pooling.backward and pooling.selects
    joins, results = schedule([(item,) for item in items.values()] if is_routed else windows, len(items))
    return Span(patches, loads, _side(targets, *target, patches, widest), *_early(joins, results, loads)), windows


def _early(joins: Joins, results: Sequence[int], loads: Side) -> tuple[tuple[Joins, ...], tuple[int, ...]]:
    """Moves each join up to the last load that it needs, and numbers the items in that order."""
    ready = [number for number, (_, length, _, _) in enumerate(loads.accesses) for _ in range(length)]
    for left, right in joins:
        ready.append(max(ready[left], ready[right]))
    renamed = {-1: -1} | {item: new for new, item in enumerate(sorted(range(len(ready)), key=ready.__getitem__))}
    after: list[list[tuple[int, int]]] = [[] for _ in loads.accesses]
    for item, (left, right) in enumerate(joins, start=len(ready) - len(joins)):
        after[ready[item]].append((renamed[left], renamed[right]))
    return tuple(map(tuple, after)), tuple(renamed[item] for item in results)


def _side(offsets: Sequence[int], size: int, step: int, pitch: int, patches: int, widest: int) -> Side:
    """Aligned accesses that cover these offsets. Each lies wholly inside or outside the axis."""
    vector = gcd(widest, size, step if patches > 1 else 0)
    accesses = []
    for _, group in groupby(offsets, lambda offset: offset // vector):
        first, *rest = group
        length = 1
        while rest and first // length != rest[-1] // length:
            length *= 2
        start = first - first % length
        accesses.append((start, length, start < 0, (patches - 1) * step + start >= size))
    return Side(size, step if patches > 1 else 0, pitch, tuple(accesses))


def schedule(windows: Sequence[Window], items: int) -> tuple[Joins, tuple[int, ...]]:
    """Joins that reduce each window of items, keeping their order, and the item that holds each result.

    Windows that share a core are each a suffix that ends with it and a prefix that follows it (van Herk; Gil and
    Werman). That takes three joins a window whatever its size, and a sum never has a term subtracted from it.
    """
    joins: list[tuple[int, int]] = []
    known: dict[Window, int] = {(): -1} | {(item,): item for item in range(items)}

    def join(left: Window, right: Window) -> Window:
        if left + right not in known:
            known[left + right] = items + len(joins)
            joins.append((known[left], known[right]))
        return left + right

    def prefix(window: Window) -> Window:
        for end in range(1, len(window)):
            join(window[:end], window[end : end + 1])
        return window

    for leader in windows:
        if leader in known:
            continue
        end = leader[-1]
        group = [window for window in windows if end in window and window not in known]
        core = prefix(tuple(item for item in leader if all(item in window for window in group)))
        for window in reversed(group):
            suffix = core
            for item in reversed(window[: window.index(core[0])]):
                suffix = join((item,), suffix)
        for window in group:
            cut = window.index(end) + 1
            join(window[:cut], prefix(window[cut:]))
    return tuple(joins), tuple(known[window] for window in windows)


def _routes(
    pooling: Pooling, spans: Sequence[Span], windows: Sequence[Sequence[Window]], channels: int
) -> tuple[tuple[int, Window], ...]:
    routes = []
    for target in product(*map(enumerate, windows)):
        distance, sources = 0, [0]
        for axis, span, (offset, window) in zip(pooling.axes, spans, target, strict=True):
            distance = distance * axis.size + (offset // channels if span is spans[-1] else offset)
            sources = [each * len(span.results) + item for each in sources for item in window]
        routes.append((distance, tuple(sources)))
    return tuple(routes)
