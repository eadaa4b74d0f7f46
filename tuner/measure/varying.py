"""Noise for inputs that hold one value throughout. Most wrong configs are right on the zeros or ones of a warm-up."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

import torch

from tuner.measure.buffers import bits


def vary_inputs(tensors: Mapping[int, torch.Tensor], written: Callable[[], Collection[int]]) -> None:
    """In place. `written` runs a launch on copies of the tensors, and gives the numbers of those that it changes.

    Those keep their value, as a kernel may count on a cleared output. Integers are left alone: they may be indices.
    """
    uniform = {number: first for number, each in tensors.items() if (first := _only_value(each)) is not None}
    if not uniform:
        return
    outputs: Collection[int] = uniform
    try:
        for number, value in uniform.items():
            _fill_with_noise(tensors[number], value, seed=number)
        outputs = written()
    finally:
        for number in uniform.keys() & outputs:
            bits(tensors[number]).fill_(int(bits(uniform[number])))


def _only_value(tensor: torch.Tensor) -> torch.Tensor | None:
    """On the CPU. None unless all of at least two elements are one finite float."""
    if not tensor.is_floating_point() or tensor.dtype == torch.float4_e2m1fn_x2 or (raw := bits(tensor)).numel() < 2:
        return None
    first, last = (raw[(end,) * raw.dim()].to("cpu", copy=True) for end in (0, -1))
    value = first.view(tensor.dtype)
    return value if first == last and value.double().isfinite() and raw.amin() == raw.amax() else None


def _fill_with_noise(tensor: torch.Tensor, value: torch.Tensor, *, seed: int) -> None:
    """Between half the value and all of it, or all of 1 for zero. Drawing bit patterns needs no temporary tensor."""
    most = value.double() if value.double() else torch.ones((), dtype=torch.float64, device="cpu")
    low, high = sorted(int(bits(each.to(tensor.dtype))) for each in (most / 2, most))
    bits(tensor).random_(low, high + 1, generator=torch.Generator(tensor.device).manual_seed(seed))
