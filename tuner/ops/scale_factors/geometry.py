"""The shapes and strides of scale factors before and after a transform."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Layout: TypeAlias = Literal["k_major", "mn_major", "packed_ue8m0"]
Major: TypeAlias = Literal["k_major", "mn_major"]

SCALES_PER_WORD = 4
UE8M0_NAN = 0xFF
_TMA_ALIGNMENT = 4  # TMA wants strides in multiples of 16 bytes, and both scales and packed words take 4.


def _cdiv(a: int, b: int) -> int:
    return -(-a // b)


def strides(shape: tuple[int, ...], major: Major) -> tuple[int, ...]:
    """The strides of a ([groups,] rows, columns) tensor. MN-major columns are padded for TMA."""
    *groups, rows, columns = shape
    if major == "mn_major":
        rows = _cdiv(rows, _TMA_ALIGNMENT) * _TMA_ALIGNMENT
    matrix = (1, rows) if major == "mn_major" else (columns, 1)
    return (rows * columns, *matrix) if groups else matrix


@dataclass(frozen=True)
class Transform:
    """Lays out the scales of an `mn` x `k` operand, each of which covers `gran_mn` x `gran_k` of its values."""

    mn: int
    k: int
    gran_mn: int
    gran_k: int
    groups: int | None
    dtype: Literal["float32", "int32"]
    """int32 input holds words that are packed already."""
    layout: Layout

    @property
    def packs(self) -> bool:
        return self.layout == "packed_ue8m0" and self.dtype == "float32"

    @property
    def repeats(self) -> int:
        """The rows of the result for each row of the input: the packed layout has one for every row of the operand."""
        return self.gran_mn if self.packs else 1

    @property
    def shape(self) -> tuple[int, ...]:
        columns = _cdiv(self.k, self.gran_k * (SCALES_PER_WORD if self.dtype == "int32" else 1))
        return self._grouped(_cdiv(self.mn, self.gran_mn), columns)

    @property
    def out_shape(self) -> tuple[int, ...]:
        return self._grouped(self.mn, _cdiv(self.shape[-1], SCALES_PER_WORD)) if self.packs else self.shape

    @property
    def out_major(self) -> Major:
        return "k_major" if self.layout == "k_major" else "mn_major"

    def _grouped(self, rows: int, columns: int) -> tuple[int, ...]:
        return (rows, columns) if self.groups is None else (self.groups, rows, columns)
