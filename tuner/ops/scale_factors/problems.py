"""What a variant is asked to do, apart from the tensors that it does it to."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.ops.scale_factors.layouts import K_GROUPED, SfLayout, Shape
from tuner.space.operations import cdiv

E4M3_MAX = 448.0
SMALLEST_AMAX = 1e-4
"""Keeps the scale of a block of zeros above 0."""
MOST_K_GROUPS = 4096
"""Each program reads all their lengths."""
_LARGEST_BLOCK = 2**16
"""One program holds a whole block in registers."""


@dataclass(frozen=True)
class KGroups:
    """What the host needs to know of the groups along K. Their lengths stay on the device, and may change."""

    gran_k: int
    columns: int
    padded_columns: int
    """With each group padded to whole words."""

    @classmethod
    def of(cls, ks: Sequence[int], gran_k: int) -> "KGroups":
        counts = [cdiv(k, gran_k) for k in ks]
        width = K_GROUPED.tile.sizes[1]
        return cls(gran_k, sum(counts), width * sum(cdiv(count, width) for count in counts))


@dataclass(frozen=True)
class Transform:
    """Moves a matrix of scales into a layout. float32 is packed if the layout holds UE8M0; all else keeps its bits."""

    layout: SfLayout
    repeats: int = 1
    """The rows of the result for each row of the input."""
    rows: int | None = None
    """Those of the result, if they differ from the input's."""
    k_groups: KGroups | None = None

    def scales(self, sf_shape: Shape) -> tuple[int, ...]:
        """The logical shape of the result."""
        *groups, rows, columns = sf_shape
        columns = self.k_groups.padded_columns if self.k_groups else columns
        return (*groups, rows if self.rows is None else self.rows, columns)


@dataclass(frozen=True)
class Quantization:
    """Turns an operand into float8_e4m3fn, and a scale for each `gran_mn` x `gran_k` values."""

    gran_mn: int
    gran_k: int
    layout: SfLayout
    ue8m0: bool = False
    """Round the scales up to powers of two even if the layout could hold others."""
    k_groups: KGroups | None = None

    @property
    def rounds(self) -> bool:
        return self.ue8m0 or self.layout.element == "ue8m0"

    def transform(self, x_shape: Shape) -> Transform:
        """What would bring one scale for each block into the layout."""
        if self.layout.element == "ue8m0":
            return Transform(self.layout, self.gran_mn, x_shape[-2], self.k_groups)
        return Transform(self.layout)

    def blocks(self, x_shape: Shape) -> tuple[int, ...]:
        *groups, rows, columns = x_shape
        return (*groups, cdiv(rows, self.gran_mn), cdiv(columns, self.gran_k))

    def scales(self, x_shape: Shape) -> tuple[int, ...]:
        """The logical shape of the scales that the layout holds."""
        return self.transform(x_shape).scales(self.blocks(x_shape))


def why_not_quantize(gran_mn: int, gran_k: int, ks: Sequence[int] | None) -> str | None:
    if any(size < 1 or size & (size - 1) for size in (gran_mn, gran_k)) or gran_mn * gran_k > _LARGEST_BLOCK:
        return f"a block is {gran_mn} x {gran_k}; quantise in powers of two, with at most {_LARGEST_BLOCK} values"
    if ragged := [k for k in ks or () if k % gran_k]:
        return f"ks has {ragged[0]}, so a block would span two groups; pad each to a multiple of {gran_k}"
    return None
