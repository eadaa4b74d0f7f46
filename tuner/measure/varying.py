"""Noise for inputs that hold one value throughout. Most wrong configs are right on the zeros or ones of a warm-up."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence

import torch

from tuner.measure.buffers import bits
from tuner.measure.compare import Target, default_tolerance

_PERIOD = 65_521
"""A prime, so that the pattern is in step with no tile."""
_FACTORS = ((-2.0, 2.0), (0.5, 2.0))
"""Noise of both signs hides least. Positive noise suits roots and logarithms."""
_SHRINKING = (0.05, 1.0)
"""It keeps a sign and a probability valid. A Torch call may assert on those, or loop until it converges."""

Probe = Callable[[], tuple[Collection[int], Sequence[torch.Tensor]]]
"""Makes a call on copies, and gives the numbers of the tensors that it changes, and its results."""


def vary_inputs(tensors: Mapping[int, torch.Tensor], run: Probe) -> None:
    """In place, for a launch.

    What it changes keeps its value, as a kernel may count on a cleared output. So does all if noise makes it overflow.
    """
    constant = {number: value for number, each in tensors.items() if (value := only_value(each)) is not None}
    for factors in _FACTORS if constant else ():
        kept: Collection[int] = constant
        try:
            for number, value in constant.items():
                _fill_with_noise(tensors[number], float(value), factors, seed=number)
            written, results = run()
            if constant.keys() <= {*written} or not any(map(_has_overflowed, results)):
                kept = written
                return
        finally:
            for number in constant.keys() & kept:
                _fill(tensors[number], constant[number])


def vary_arguments(tensors: Mapping[int, torch.Tensor], run: Probe, *, only_if_read: bool) -> bool:
    """In place, for a function's arguments that each hold one float. False if noise in them is of no use.

    A reference may ignore one, to which a config adds its result, or give an answer that was worked out beforehand.
    """
    constant = {number: value for number, each in tensors.items() if (value := only_value(each)) is not None}
    for number, value in constant.items():
        _fill_with_noise(tensors[number], float(value), _SHRINKING, seed=number)
    written, results = run()
    if any(map(_has_overflowed, results)):
        return False
    targets, kept = [Target(each) for each in results], constant.keys() & written
    for number in constant.keys() - kept if only_if_read else ():
        _fill(tensors[number], constant[number])
        pairs = zip(targets, run()[1], strict=True)
        if all(target.error(each) <= default_tolerance([each.dtype], ()) for target, each in pairs):
            kept.add(number)
        else:
            _fill_with_noise(tensors[number], float(constant[number]), _SHRINKING, seed=number)
    for number in kept:
        _fill(tensors[number], constant[number])
    return kept != constant.keys()


def is_constant(tensor: torch.Tensor) -> bool:
    raw = bits(tensor.detach())
    if raw.numel() < 2:
        return True
    first, last = (raw[(end,) * raw.dim()].item() for end in (0, -1))
    return first == last and bool(raw.amin() == raw.amax())


def only_value(tensor: torch.Tensor) -> torch.Tensor | None:
    """On the CPU. None unless all of at least two elements are one finite float: integers may be indices."""
    if not _holds_floats(tensor) or (raw := bits(tensor.detach())).numel() < 2 or not is_constant(tensor):
        return None
    value = raw[(0,) * raw.dim()].to("cpu", copy=True).view(tensor.dtype)
    return value if math.isfinite(value) else None


def _fill(tensor: torch.Tensor, value: torch.Tensor) -> None:
    bits(tensor).fill_(int(bits(value)))


def _fill_with_noise(tensor: torch.Tensor, value: float, factors: tuple[float, float], *, seed: int) -> None:
    """Every third element keeps the value, so that a mask which is compared with 0 or 1 still lets some through."""
    raw, limits = bits(tensor), torch.finfo(tensor.dtype)
    pattern = torch.empty(min(_PERIOD, raw.numel()), dtype=torch.float64, device="cpu")
    pattern.uniform_(*factors, generator=torch.Generator().manual_seed(seed))
    pattern.mul_(value or 1.0).clamp_(limits.min, limits.max)[::3] = value
    noise = bits(pattern.to(tensor.dtype)).to(raw.device).repeat(math.ceil(raw.numel() / len(pattern)))
    raw.copy_(noise[: raw.numel()].view(raw.shape))


def _has_overflowed(result: torch.Tensor) -> bool:
    """Minus infinity does not count, as masks hold it."""
    return _holds_floats(result) and bool(result.numel()) and not result.float().amax() < math.inf


def _holds_floats(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.dtype != torch.float4_e2m1fn_x2
