"""Tensors as views of stretches of bytes, so that a copy keeps their strides, alignment and aliasing."""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tuner.errors import TunerError

ALIGNMENT = 256


@dataclass(frozen=True)
class View:
    region: int
    offset_bytes: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    stride: tuple[int, ...]

    def on(self, data: torch.Tensor) -> torch.Tensor:
        """This view of a region's bytes. Its storage is those bytes and no more."""
        storage = data.untyped_storage()
        if data.numel() != storage.nbytes():
            storage = storage[data.storage_offset() : data.storage_offset() + data.numel()]
        empty = torch.empty(0, dtype=self.dtype, device=data.device)
        return empty.set_(storage, self.offset_bytes // self.dtype.itemsize, self.shape, self.stride)


@dataclass(frozen=True)
class Region:
    """The part of one storage that some tensors cover."""

    data: torch.Tensor
    lead: int
    """Bytes that go before `data` in a copy, for a storage that is itself not aligned."""

    @property
    def size(self) -> int:
        return self.lead + self.data.numel()

    def copy_to(self, host: torch.Tensor) -> torch.Tensor:
        """Into new host memory of this size. Gives the part that holds `data`."""
        host[:: mmap.PAGESIZE] = 0  # On all cores. The copy would fault pages in one by one, and take 3 times as long.
        return host[self.lead :].copy_(self.data)


def span_bytes(tensor: torch.Tensor) -> int:
    """From a tensor's first byte to its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size() if tensor.numel() else 0


def split(tensors: Sequence[torch.Tensor]) -> tuple[list[Region], list[View]]:
    """The regions that these tensors cover, and each tensor as a view of one."""
    by_storage: dict[object, list[int]] = {}
    for index, tensor in enumerate(tensors):
        _check_plain(tensor)
        key = (tensor.device, tensor.untyped_storage().data_ptr()) if tensor.numel() else index
        by_storage.setdefault(key, []).append(index)
    regions: list[Region] = []
    views: dict[int, View] = {}
    for indices in by_storage.values():
        members = [tensors[index] for index in indices]
        starts = [int(each.storage_offset()) * each.element_size() if each.numel() else 0 for each in members]
        low = min(starts) // ALIGNMENT * ALIGNMENT
        high = max(start + span_bytes(each) for start, each in zip(starts, members, strict=True))
        storage = max((each.untyped_storage() for each in members), key=lambda each: each.nbytes())
        data = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage, low, (high - low,), (1,))
        lead = storage.data_ptr() % 16
        for index, start, each in zip(indices, starts, members, strict=True):
            views[index] = View(len(regions), lead + start - low, each.dtype, tuple(each.shape), each.stride())
        regions.append(Region(data, lead))
    return regions, [views[index] for index in range(len(tensors))]


def _check_plain(tensor: torch.Tensor) -> None:
    odd = tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta
    if odd or tensor.is_conj() or tensor.is_neg() or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise TunerError(
            f"an argument is a {type(tensor).__name__} with layout {tensor.layout} on {tensor.device}, which cannot "
            "be copied byte for byte; pass the dense CPU or GPU tensors that it is made of"
        )
