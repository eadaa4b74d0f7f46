"""The caller's tensors on their way to a worker.

Their bytes go through shared host memory, so no config can reach the caller's own. An input too large for the GPU to
hold again is the exception: the worker uses it in place, and the host's copy puts it right afterwards.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_tensor

from tuner.measure.regions import Region, View, split

_COPIES_MAY_TAKE = 0.6
"""The share of free GPU memory for a worker's two copies of an input. Results and the reference need the rest."""


@dataclass(frozen=True)
class Crate:
    """One region."""

    size: int
    device: torch.device
    path: str = ""
    handle: tuple[Any, ...] | None = None
    """For a region that is used in place."""

    def host(self) -> torch.Tensor:
        if not self.size:
            return torch.empty(0, dtype=torch.uint8)
        return torch.from_file(self.path, shared=True, size=self.size, dtype=torch.uint8)


@dataclass(frozen=True)
class Cargo:
    crates: tuple[Crate, ...]
    views: tuple[View, ...]
    requires_grad: tuple[bool, ...]

    @classmethod
    def describing(cls, tensors: Sequence[torch.Tensor]) -> Cargo:
        """Shapes alone, for a compile worker."""
        regions, views = split(tensors)
        crates = tuple(Crate(region.size, region.data.device) for region in regions)
        return cls(crates, tuple(views), tuple(tensor.requires_grad for tensor in tensors))

    def meta(self) -> list[torch.Tensor]:
        return self._tensors([torch.empty(crate.size, dtype=torch.uint8, device="meta") for crate in self.crates])

    def load(self) -> tuple[list[torch.Tensor], dict[int, torch.Tensor]]:
        """The tensors, and the host's copy of each region that is used in place, by its storage's address."""
        data, backups = [], {}
        for crate in self.crates:
            if crate.handle is None:
                data.append(crate.host().to(crate.device, copy=True))
            else:
                rebuild, args = crate.handle
                data.append(rebuild(*args))
                backups[data[-1].data_ptr()] = crate.host()
        return self._tensors(data), backups

    def _tensors(self, data: list[torch.Tensor]) -> list[torch.Tensor]:
        pairs = zip(self.views, self.requires_grad, strict=True)
        return [view.on(data[view.region]).requires_grad_(grad) for view, grad in pairs]


@contextlib.contextmanager
def ship(tensors: Sequence[torch.Tensor]) -> Iterator[Cargo]:
    """Make the tensors' bytes available to workers for as long as the context lasts."""
    with contextlib.ExitStack() as stack:
        regions, _ = split(tensors)
        in_place = _too_large_to_copy(regions)
        crates = []
        for index, region in enumerate(regions):
            descriptor = os.memfd_create("tuner-argument")
            stack.callback(os.close, descriptor)
            os.ftruncate(descriptor, region.size)
            crate = Crate(region.size, region.data.device, f"/proc/{os.getpid()}/fd/{descriptor}")
            host = region.copy_to(crate.host())
            if index in in_place:
                stack.callback(region.data.copy_, host)
                crate = replace(crate, handle=stack.enter_context(_lend(region.data)))
            crates.append(crate)
        yield replace(Cargo.describing(tensors), crates=tuple(crates))


def _too_large_to_copy(regions: list[Region]) -> set[int]:
    on_gpu = sorted((region.size, index) for index, region in enumerate(regions) if region.data.is_cuda)
    if not on_gpu:
        return set()
    device = regions[on_gpu[0][1]].data.device
    if 8 * sum(size for size, _ in on_gpu) > torch.cuda.mem_get_info(device)[0]:
        torch.cuda.empty_cache()
    room = _COPIES_MAY_TAKE * torch.cuda.mem_get_info(device)[0]
    in_place = set()
    for size, index in on_gpu:
        room -= 2 * size
        if room < 0 and not regions[index].lead:
            in_place.add(index)
    return in_place


@contextlib.contextmanager
def _lend(data: torch.Tensor) -> Iterator[tuple[Any, ...]]:
    rebuild, args = reduce_tensor(data)
    try:
        yield rebuild, args
    finally:
        # torch frees a lent storage only once its borrower lets go, which a killed worker never does.
        counter, offset = args[11:13]
        torch.UntypedStorage._release_ipc_counter_cuda(counter, offset)
