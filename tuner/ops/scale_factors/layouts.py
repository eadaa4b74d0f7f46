"""The layouts of a matrix of scales, each described once: as a small tile, and the order in which tiles follow.

A `shape` is always the logical one, ([groups,] rows, columns), with rows along M or N and columns along K.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Literal, TypeAlias

from tuner import Layout, Rejection, TensorSpec, TunerError
from tuner.mistakes import suggest
from tuner.space.archs import ARCHS
from tuner.space.operations import cdiv

Shape: TypeAlias = Sequence[int]

SCALES_PER_WORD = 4
UE8M0_NAN = 0xFF


@dataclass(frozen=True)
class SfLayout:
    """The matrix is padded to whole tiles. A *band* is a line of tiles that lie end to end; bands follow each other."""

    name: str
    tile: Layout
    """Where each (row, column) lies in its tile, which has no gaps."""
    mn_major: bool
    """Whether a band runs down the rows. Otherwise it runs along K."""
    element: Literal["float32", "ue8m0"] = "float32"
    """UE8M0 is a byte `e` for `2**(e - 127)`. The hardware reads one for each row of the operand."""
    in_words: bool = False
    """Whether the tensor is int32, each word holding four bytes along K."""
    form: Literal["matrix", "bands", "flat"] = "matrix"
    """The tensor's axes: rows and columns, without the padding; one row for each band; or just one."""
    pads: tuple[bool, bool] = (True, True)
    """For rows and columns. Where it is False, a matrix that does not fill its last tile is refused."""
    k_grouped: bool = False
    """Whether K is cut into groups, each of which is padded to whole tiles."""
    archs: tuple[str, ...] = tuple(ARCHS)
    gran_ks: tuple[int, ...] = (128,)
    """With `archs`: where a GEMM reads it, and for which lengths of a block along K."""

    def __hash__(self) -> int:
        return hash(self.name)  # Each eager call hashes its layout.

    def __repr__(self) -> str:
        return self.name.upper()

    @property
    def dtype(self) -> str:
        return "int32" if self.in_words else "uint8" if self.element == "ue8m0" else "float32"

    def padded(self, shape: Shape) -> tuple[int, ...]:
        *groups, rows, columns = shape
        height, width = self.tile.sizes
        return (*groups, cdiv(rows, height) * height, cdiv(columns, width) * width)

    def bands(self, shape: Shape) -> int:
        """In one group."""
        return int(cdiv(shape[-2 + self.mn_major], self.tile.sizes[self.mn_major]))

    def band_length(self, shape: Shape) -> int:
        """In scales."""
        return self.padded(shape)[-1 - self.mn_major] * self.tile.sizes[self.mn_major]

    def placement(self, shape: Shape) -> Layout:
        """The offset, in scales, of each element of the padded matrix."""
        *groups, rows, columns = self.padded(shape)
        counts = (rows // self.tile.sizes[0], columns // self.tile.sizes[1])
        steps = (self.tile.size, self.band_length(shape))[:: 1 if self.mn_major else -1]
        return Layout(
            [*groups, *zip(counts, self.tile.shape, strict=True)],
            [*(rows * columns for _ in groups), *zip(steps, self.tile.stride, strict=True)],
        )

    def length(self, shape: Shape) -> int:
        """The elements of `dtype` that the whole placement takes."""
        return prod(self.padded(shape)) // self._per_element

    def stored(self, shape: Shape) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shape and strides of the tensor. Those of size-1 axes are exact too, as TMA reads them."""
        *groups, rows, _ = shape
        band = self.band_length(shape) // self._per_element
        bands = cdiv(shape[-2 + self.mn_major], self.tile.sizes[self.mn_major])
        sizes, strides = {
            "matrix": ((rows, bands), (1, band)) if self.mn_major else ((bands, band), (band, 1)),
            "bands": ((bands, band), (band, 1)),
            "flat": ((bands * band,), (1,)),
        }[self.form]
        return (*groups, *sizes), (*[bands * band for _ in groups], *strides)

    def spec(self, shape: Shape) -> TensorSpec:
        sizes, strides = self.stored(shape)
        return TensorSpec(element=self.dtype, shape=sizes, order=strides)

    def holds(self, tensor_shape: Shape, tensor_stride: Shape, shape: Shape) -> bool:
        """Whether a tensor's elements lie where this layout puts them."""
        return Layout(tensor_shape, tensor_stride) == Layout(*self.stored(shape))

    @property
    def indexing(self) -> tuple[int, ...]:
        """For `kernels.scale_offset`: `mn_major`, the tile's sizes, then each part's axis, step, size and stride."""
        parts = [
            (axis, prod(inner.size for inner in parts[position + 1 :]), *part)
            for axis, parts in enumerate(self.tile.axes)
            for position, part in enumerate(parts)
            if part.size > 1
        ]
        return (int(self.mn_major), *self.tile.sizes, *(number for part in parts for number in part))

    def why_not_hold(self, shape: Shape) -> Rejection | None:
        """Why a matrix has no place in this layout."""
        names = ("mn" if self.k_grouped else "rows", "cols")
        for name, size, unit, pads in zip(names, shape[-2:], self.tile.sizes, self.pads, strict=True):
            if not pads and size % unit:
                reason = f"{self.name} needs {name} to be a multiple of {unit}, not {size}; pad the operand"
                return Rejection(f"{name}_not_multiple_of_{unit}", reason)
        return None

    def why_not_read(self, gran_k: int, arch: str) -> Rejection | None:
        """Why no GEMM on an arch reads this layout for such blocks."""
        if arch not in self.archs:
            return Rejection("arch", f"{self.name} is read on {', '.join(self.archs)}, not on {arch}")
        if gran_k not in self.gran_ks:
            return Rejection("recipe", f"{self.name} is for gran_k in {self.gran_ks}, not {gran_k}")
        return None

    @property
    def _per_element(self) -> int:
        return SCALES_PER_WORD if self.in_words else 1


K_MAJOR = SfLayout("k_major", Layout((1, 1)), mn_major=False)
MN_MAJOR_DENSE = SfLayout("mn_major_dense", Layout((1, 1)), mn_major=True, archs=("sm90",))
# TMA wants strides in multiples of 16 bytes, which is 4 rows of scales or of words.
MN_MAJOR = SfLayout("mn_major", Layout((4, 1)), mn_major=True)
PACKED_UE8M0 = SfLayout(
    "packed_ue8m0",
    Layout((4, SCALES_PER_WORD)),
    mn_major=True,
    element="ue8m0",
    in_words=True,
    archs=("sm100",),
    gran_ks=(32, 128),
)
K_GROUPED = replace(PACKED_UE8M0, name="k_grouped", form="bands", pads=(False, True), k_grouped=True)
SWIZZLE_128X4 = SfLayout(
    "swizzle_128x4",
    Layout((32, 4, 4)).permute((1, 0, 2)).reshape((128, 4)),
    mn_major=False,
    element="ue8m0",
    form="flat",
    archs=("sm100", "sm120"),
    gran_ks=(16, 32),
)
CDNA4_32 = SfLayout(
    "cdna4_32",
    Layout((2, 32, 4)).permute((1, 2, 0)).reshape((32, 8)),
    mn_major=False,
    element="ue8m0",
    form="bands",
    pads=(False, False),
    archs=("gfx950",),
    gran_ks=(32,),
)
CDNA4_16 = replace(CDNA4_32, name="cdna4_16", tile=Layout((4, 16, 2, 2)).permute((3, 1, 2, 0)).reshape((32, 8)))

LAYOUTS = {
    layout.name: layout
    for layout in (K_MAJOR, MN_MAJOR, PACKED_UE8M0, MN_MAJOR_DENSE, K_GROUPED, SWIZZLE_128X4, CDNA4_16, CDNA4_32)
}


def get_layout(layout: SfLayout | str) -> SfLayout:
    if isinstance(layout, SfLayout):
        return layout
    if not isinstance(layout, str) or layout not in LAYOUTS:
        raise TunerError(f"unknown layout {layout!r}; {suggest(str(layout), LAYOUTS)}")
    return LAYOUTS[layout]
