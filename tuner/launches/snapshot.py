"""A launch's arguments as they were, kept in host memory so that the program's GPU memory is left alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from tuner.launches.arguments import map_tensors, tensors_in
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
        regions, self._views = split(tensors_in(named))
        self._devices = [region.data.device for region in regions]
        self._data = [region.data if _is_held(region) and not region.lead else _on_host(region) for region in regions]
        # Empty tensors keep the places, and none of the program's memory.
        self._frame = map_tensors(dict(named), lambda _: torch.empty(0))

    def restored(self) -> dict[str, Any]:
        """The arguments, on their devices."""
        data = [
            each if each.is_cuda else each.to(device, copy=True)
            for each, device in zip(self._data, self._devices, strict=True)
        ]
        in_turn = (view.on(data[view.region]) for view in self._views)
        named: dict[str, Any] = map_tensors(self._frame, lambda _: next(in_turn))
        return named


def _on_host(region: Region) -> torch.Tensor:
    data = torch.empty(region.size, dtype=torch.uint8, device="cpu")
    region.copy_to(data)
    return data
