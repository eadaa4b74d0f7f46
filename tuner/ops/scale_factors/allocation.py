"""Empty results, which every variant fills."""

import torch

from tuner.ops.scale_factors.layouts import SfLayout, Shape
from tuner.ops.scale_factors.problems import Quantization

_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def packs(sf: torch.Tensor, layout: SfLayout) -> bool:
    return layout.element == "ue8m0" and sf.dtype == torch.float32


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """A view as integers, which every arch and every Torch call can move."""
    return tensor.view(_INTEGERS[tensor.dtype.itemsize])


def empty_scales(layout: SfLayout, shape: Shape, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """For scales that come as `dtype`. Its storage has room for all the padding, so that whole tiles can be written."""
    if layout.in_words or dtype == torch.float32:
        dtype = getattr(torch, layout.dtype)
    sizes, strides = layout.stored(shape)
    if layout.form == "matrix" and layout.padded(shape)[-2] != shape[-2]:
        return torch.empty(layout.length(shape), dtype=dtype, device=device).as_strided(sizes, strides)
    return torch.empty_strided(sizes, strides, dtype=dtype, device=device)


def storage(stored: torch.Tensor, layout: SfLayout, shape: Shape) -> torch.Tensor:
    """All of a result of `empty_scales` in one line, with an integer for each scale."""
    line = stored.as_strided((layout.length(shape),), (1,))
    return line.view(torch.uint8) if layout.in_words else bits(line)


def empty_quantized(x: torch.Tensor, quantization: Quantization) -> tuple[torch.Tensor, torch.Tensor]:
    """The values are K-major, except for a K-grouped GEMM, which reads them MN-major."""
    layout = quantization.layout
    if layout.k_grouped:
        q = torch.empty_strided(x.shape, (1, x.shape[0]), dtype=torch.float8_e4m3fn, device=x.device)
    else:
        q = torch.empty(x.shape, dtype=torch.float8_e4m3fn, device=x.device)
    return q, empty_scales(layout, quantization.scales(x.shape), torch.float32, x.device)
