"""A launch's arguments as they were, kept in host memory so that the program's GPU memory is left alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from tuner.launches.arguments import map_tensors, tensors_in
from tuner.measure.buffers import bits
from tuner.measure.regions import Region, split

_LARGEST_SHARE = 0.25
"""Of a GPU's memory. A larger tensor would not fit beside itself and a worker's copies, so it is held, not copied."""


def _is_held(region: Region) -> bool:
    device = region.data.device
    return region.data.is_cuda and region.size > _LARGEST_SHARE * torch.cuda.get_device_properties(device).total_memory


def bytes_to_copy(named: Mapping[str, Any]) -> int:
    return sum(region.size for region in split(tensors_in(named))[0] if not _is_held(region))


class Snapshot:
    """Copies keep their strides, alignment and aliasing."""

    def __init__(self, named: Mapping[str, Any]) -> None:
        tensors = tensors_in(named)
        regions, self._views = split(tensors)
        self._devices = [region.data.device for region in regions]
        self._data = [region.data if _is_held(region) and not region.lead else _on_host(region) for region in regions]
        copied = [number for number, view in enumerate(self._views) if not self._data[view.region].is_cuda]
        self._uniform = {number for number in copied if _is_uniform(tensors[number])}
        # Empty tensors keep the places, and none of the program's memory.
        self._frame = map_tensors(dict(named), lambda _: torch.empty(0))

    def note_results(self, named: Mapping[str, Any]) -> None:
        """After the launch. What it has written is an output, however uniform it was before."""
        tensors = tensors_in(named)
        self._uniform = {number for number in self._uniform if _is_uniform(tensors[number])}

    def restored(self, *, varied: bool = False) -> dict[str, Any]:
        """The arguments, on their devices.

        A wrong block size can give the right result on all ones or all zeros. With `varied`, such inputs get noise.
        """
        data = [
            each if each.is_cuda else each.to(device, copy=True)
            for each, device in zip(self._data, self._devices, strict=True)
        ]
        tensors = [view.on(data[view.region]) for view in self._views]
        for number in sorted(self._uniform) if varied else ():
            _add_noise(tensors[number], number)
        in_turn = iter(tensors)
        named: dict[str, Any] = map_tensors(self._frame, lambda _: next(in_turn))
        return named


def _on_host(region: Region) -> torch.Tensor:
    data = torch.empty(region.size, dtype=torch.uint8, device="cpu")
    region.copy_to(data)
    return data


def _is_uniform(tensor: torch.Tensor) -> bool:
    if not tensor.is_floating_point() or (raw := bits(tensor.detach())).numel() < 2:
        return False
    return bool(raw.amin() == raw.amax())


def _add_noise(tensor: torch.Tensor, seed: int) -> None:
    distinct = bits(tensor).view(tensor.dtype)
    generator = torch.Generator(tensor.device).manual_seed(seed)
    noise = torch.rand(distinct.shape, generator=generator, dtype=torch.float32, device=tensor.device)
    value = float(distinct[(0,) * distinct.dim()].float().nan_to_num(0.0, 0.0, 0.0))
    distinct.copy_(noise.mul_(0.5).add_(0.5).mul_(value or 1.0))
