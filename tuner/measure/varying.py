"""Noise for inputs that hold one value throughout. Most wrong configs are right on the zeros or ones of a warm-up."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection, Mapping, Sequence

import torch

from tuner.measure.buffers import bits

_PERIOD = 65_521
"""A prime, so that the pattern is in step with no tile."""
_MOST_FACTOR = 2.0
_LEAST_FACTORS = (-2.0, 0.5)
"""Noise of both signs hides least. Positive noise suits roots and logarithms."""

Probe = Callable[[], tuple[Collection[int], Sequence[torch.Tensor]]]
"""Makes a call on copies, and gives the numbers of the tensors that it changes, and its results."""


def vary_inputs(tensors: Mapping[int, torch.Tensor], run: Probe) -> dict[int, torch.Tensor]:
    """In place. Gives the value that each tensor with noise had.

    What the call changes keeps its value, as a kernel may count on a cleared output. So does all if noise overflows.
    """
    constant = {number: value for number, each in tensors.items() if (value := only_value(each)) is not None}
    for least in _LEAST_FACTORS if constant else ():
        kept: Collection[int] = constant
        try:
            for number, value in constant.items():
                _fill_with_noise(tensors[number], float(value), least, seed=number)
            written, results = run()
            if constant.keys() <= {*written} or not any(map(_has_overflowed, results)):
                kept = written
                return {number: value for number, value in constant.items() if number not in kept}
        finally:
            for number in constant.keys() & kept:
                _fill(tensors[number], constant[number])
    return {}


def vary_placeholders(tensors: Mapping[int, torch.Tensor], run: Probe) -> Collection[int]:
    """As `vary_inputs`, for arguments that the user chose: beside real data, a constant may be meant as it is.

    A tensor that the call never reads keeps its value, as a config may add its result to it.
    """
    floats = {number: each for number, each in tensors.items() if _holds_floats(each) and each.numel() > 1}
    constant = {number: each for number, each in floats.items() if only_value(each) is not None}
    if not constant:
        return ()
    written, results = run()
    is_blank = bool(results) and all(only_value(each) is not None for each in results)
    if constant.keys() <= {*written} or (floats.keys() - {*constant, *written} and not is_blank):
        return ()
    varied: dict[int, torch.Tensor] = {}
    with contextlib.suppress(Exception):  # The function may refuse noise, as it would a negative probability.
        varied = vary_inputs(constant, run)
        noisy = [bits(each).clone() for each in run()[1]]
        for number, value in list(varied.items()):
            noise = bits(tensors[number]).clone()
            _fill(tensors[number], value)
            if all(map(torch.equal, noisy, map(bits, run()[1]))):
                del varied[number]
            else:
                bits(tensors[number]).copy_(noise)
    return varied


def only_value(tensor: torch.Tensor) -> torch.Tensor | None:
    """On the CPU. None unless all of at least two elements are one finite float: integers may be indices."""
    if not _holds_floats(tensor) or (raw := bits(tensor.detach())).numel() < 2:
        return None
    first, last = (raw[(end,) * raw.dim()].to("cpu", copy=True) for end in (0, -1))
    value = first.view(tensor.dtype)
    return value if first == last and math.isfinite(value) and raw.amin() == raw.amax() else None


def _fill(tensor: torch.Tensor, value: torch.Tensor) -> None:
    bits(tensor).fill_(int(bits(value)))


def _fill_with_noise(tensor: torch.Tensor, value: float, least: float, *, seed: int) -> None:
    """Every third element keeps the value, so that a mask which is compared with 0 or 1 still lets some through."""
    raw, limits = bits(tensor), torch.finfo(tensor.dtype)
    pattern = torch.empty(min(_PERIOD, raw.numel()), dtype=torch.float64, device="cpu")
    pattern.uniform_(least, _MOST_FACTOR, generator=torch.Generator().manual_seed(seed))
    pattern.mul_(value or 1.0).clamp_(limits.min, limits.max)[::3] = value
    noise = bits(pattern.to(tensor.dtype)).to(raw.device).repeat(math.ceil(raw.numel() / len(pattern)))
    raw.copy_(noise[: raw.numel()].view(raw.shape))


def _has_overflowed(result: torch.Tensor) -> bool:
    """Minus infinity does not count, as masks hold it."""
    return _holds_floats(result) and bool(result.numel()) and not result.float().amax() < math.inf


def _holds_floats(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.dtype != torch.float4_e2m1fn_x2
