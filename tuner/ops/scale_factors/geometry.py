"""The strides of float32 scales, by the name of their layout."""

from typing import Literal, TypeAlias

from tuner.ops.scale_factors.layouts import LAYOUTS

Major: TypeAlias = Literal["k_major", "mn_major"]


def strides(shape: tuple[int, ...], major: Major) -> tuple[int, ...]:
    return LAYOUTS[major].stored(shape)[1]
