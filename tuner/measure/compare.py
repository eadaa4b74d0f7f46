"""How far a result is from the expected one, and how far it may be."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

_BY_DTYPE = {torch.float64: 1e-10, torch.float32: 5e-5, torch.float16: 4e-3, torch.bfloat16: 2e-2}
"""A few units in the last place for 16 bits. Wider types leave room for long sums in any order."""

_BY_MATRIX_OPERAND = {"tf32": 5e-3, "f16": 5e-3, "bf16": 2e-2, "f8": 2e-2}

_CANCELLED_ULPS = 16
_LEAST_MASK = 1e3
"""Below this, a few far smaller values are more likely to be what rounding has left of zeros."""


def leaves(value: Any) -> list[torch.Tensor]:
    """The tensors, arrays, numbers and strings in what a function returned. Anything else is not a result."""
    if isinstance(value, torch.Tensor):
        return [value.detach()]
    if isinstance(value, str | bytes):
        return leaves(np.frombuffer(value.encode() if isinstance(value, str) else value, np.uint8))
    if isinstance(value, SimpleNamespace):
        return leaves(vars(value))
    if isinstance(value, bool | int | float | complex | np.ndarray | np.generic):
        return [torch.from_numpy(np.array(value))]
    if isinstance(value, Mapping):
        return leaves([value[key] for key in sorted(value, key=str)])
    if dataclasses.is_dataclass(value):
        return leaves([getattr(value, field.name) for field in dataclasses.fields(value)])
    return [leaf for each in value for leaf in leaves(each)] if isinstance(value, tuple | list) else []


def default_tolerance(dtypes: Iterable[torch.dtype], matrix_operands: Iterable[str]) -> float:
    """That of the coarsest type that a result went through. Integers are exact."""
    real = [dtype.to_real() for dtype in dtypes]
    if not all(dtype.is_floating_point for dtype in real):
        return 0.0
    own = [_BY_DTYPE.get(dtype) or torch.finfo(dtype).eps for dtype in real]
    return max(own + [_BY_MATRIX_OPERAND[name] for name in matrix_operands])


def tolerance_for(dtypes: Sequence[torch.dtype], matrix_operands: Iterable[str], given: float | None) -> float:
    """A given tolerance covers floats, and int8, which holds rounded floats. Other integers may be indices."""
    default = default_tolerance(dtypes, matrix_operands)
    return given if given is not None and (default or dtypes[0] == torch.int8) else default


class Target:
    """One expected tensor."""

    def __init__(self, expected: torch.Tensor) -> None:
        self.expected = expected.clone()
        self._prepared: dict[tuple[torch.dtype, torch.device], tuple[torch.Tensor, torch.Tensor]] = {}

    @property
    def is_all_nan(self) -> bool:
        """Then nearly any config would match it."""
        return bool(self.expected.numel()) and all(
            each.isnan().all() for each in (self.expected[(0,) * self.expected.dim()].cpu(), self.expected)
        )

    def error(self, actual: torch.Tensor) -> float:
        """The largest of |actual - expected| / (|expected| + scale). A misplaced NaN or infinity is infinite."""
        if not actual.numel():
            return 0.0
        key = (actual.dtype, actual.device)
        got = _widen(actual)
        if not got.is_floating_point() and torch.equal(got, _widen(self.expected.to(actual.device))):
            return 0.0
        if key not in self._prepared:
            expected = self.expected.to(actual.device)
            rounded = expected.to(actual.dtype) if got.is_floating_point() else expected.double()
            wide = _widen(rounded)
            self._prepared[key] = wide, _denominator(wide, rounded.dtype)
        wide, denominator = self._prepared[key]
        errors = (got - wide).abs_().div_(denominator)
        worst = errors.max().item()
        if math.isnan(worst):
            errors.masked_fill_((got == wide) | (got.isnan() & wide.isnan()), 0.0)
            worst = errors.nan_to_num_(math.inf, math.inf).max().item()
        if not got.is_floating_point():
            return max(worst, math.ulp(0.0))
        if default_tolerance([actual.dtype], ()) < worst < math.inf and errors.dim() and errors.shape[-1] > 1:
            return _worst_but_cancelled(errors, got, wide)
        return worst


def _worst_but_cancelled(errors: torch.Tensor, got: torch.Tensor, expected: torch.Tensor) -> float:
    """One element of a row may be a difference that keeps the rounding of its terms, as a probability minus 1 does."""
    largest = min(1.0, expected.abs().nan_to_num_(0.0, 0.0).max().item())
    worst, at = errors.max(-1, keepdim=True)
    off = (got.gather(-1, at) - expected.gather(-1, at)).abs()
    is_rounding = off <= _CANCELLED_ULPS * torch.finfo(expected.dtype).eps * largest
    return errors.scatter_(-1, at, worst.masked_fill(is_rounding, 0.0)).max().item()


def _widen(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    if not tensor.is_floating_point():
        return tensor.long()
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _denominator(expected: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Each element's own size plus that of its row, since a sum that cancels keeps the error of its terms.

    The row's size is held near the tensor's typical size, so that a few huge values, such as a mask's, hide nothing.
    """
    size = expected.abs().nan_to_num_(0.0, 0.0)
    flat = size.reshape(-1)
    sample = flat[:: flat.numel() // 16_384 | 1].cpu().numpy()
    sample = _without_mask(np.sort(sample[sample > 0].astype(np.float64)))
    typical = min(3 * float(np.quantile(sample, 0.25)), float(sample.mean())) if sample.size else 0.0
    scale = size.mean(-1, keepdim=True).clamp_(typical, min(64 * typical, torch.finfo(size.dtype).max))
    return size.add_(scale.add_(torch.finfo(dtype).smallest_normal))


def _without_mask(sizes: np.ndarray) -> np.ndarray:
    """Of sorted sizes. A mask such as -1e9 may fill most of a result: one huge value, far above all smaller ones."""
    for start in np.flatnonzero((sizes[1:] >= _LEAST_MASK) & (sizes[1:] / 64 > sizes[:-1])) + 1:
        alike = np.searchsorted(sizes / 1.04, sizes[start]) - start
        if alike >= max(4, (len(sizes) - start) / 64):  # The rest may be where two masks add up.
            return sizes[:start]
    return sizes
