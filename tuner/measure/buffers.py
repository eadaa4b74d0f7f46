"""A worker's private copies of the arguments, between guard bands, in as many sets as timing needs.

The function always sees the same tensor objects, wherever it keeps them; `bind` swaps the bytes behind them.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tuner.measure.regions import ALIGNMENT, span_bytes, split

GUARD_BYTES = 8192


@functools.cache
def _noise(device: torch.device) -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (4 * GUARD_BYTES,), dtype=torch.uint8, generator=generator, device="cpu").to(device)


def _guarded(size: int, device: torch.device, salt: int) -> torch.Tensor:
    """Room for `size` bytes between two bands of noise. Bands differ, so copying one onto another shows."""
    row = torch.empty(2 * GUARD_BYTES + size + -size % ALIGNMENT, dtype=torch.uint8, device=device)
    for band, noise in _bands(row, size, salt):
        band.copy_(noise)
    return row


def _bands(row: torch.Tensor, size: int, salt: int) -> list[tuple[torch.Tensor, torch.Tensor]]:
    noise = _noise(row.device)[salt * 40 % GUARD_BYTES :]
    return [(band, noise[: len(band)]) for band in (row[:GUARD_BYTES], row[GUARD_BYTES + size :])]


def _intact(row: torch.Tensor, size: int, salt: int) -> bool:
    return all(torch.equal(band, noise) for band, noise in _bands(row, size, salt))


def checksum(data: torch.Tensor) -> torch.Tensor:
    """Of contiguous bytes, with no temporary: they may fill most of the GPU."""
    whole = len(data) // 8 * 8
    return data[:whole].view(torch.int64).sum() + data[whole:].sum()


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory as integers, with each element of a broadcast axis once."""
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    shape = [size if stride else min(size, 1) for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    dtype = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()]
    return tensor.as_strided(shape, tensor.stride()).view(dtype)


Image = list[torch.Tensor]
"""The bytes of every region, guard bands included."""


class Buffers:
    def __init__(self, tensors: Sequence[torch.Tensor], backups: Mapping[int, torch.Tensor]) -> None:
        self.tensors = list(tensors)
        regions, self.views = split(self.tensors)
        self._sizes = [region.size for region in regions]
        self._in_place: dict[int, tuple[torch.Tensor, torch.Tensor, int]] = {}
        self.original: Image = []
        for index, region in enumerate(regions):
            if (backup := backups.get(region.data.data_ptr())) is not None:
                self._in_place[index] = (region.data, backup, int(checksum(backup)))
                self.original.append(_guarded(0, region.data.device, index))
            else:
                self.original.append(_guarded(region.size, region.data.device, index))
                self.original[-1][GUARD_BYTES + region.lead : GUARD_BYTES + region.size] = region.data
        self._banks = [row[None] for row in self.original]
        self._bound: dict[int, list[torch.Tensor]] = {}
        self.bind(0)  # Lets go of the first copy before the next is made.
        del regions
        self.sets = 0
        self.grow(1)
        self._restore_in_place()

    @property
    def copied_bytes(self) -> int:
        """What one set takes, with the gaps in strided tensors."""
        return sum(size for index, size in enumerate(self._sizes) if index not in self._in_place)

    def grow(self, sets: int) -> None:
        if sets > self.sets:
            self.sets = sets
            self._banks = [row.repeat(sets, 1) for row in self.original]
            self._bound.clear()
            self.bind(0)

    def view(self, index: int, image: Image | None = None) -> torch.Tensor:
        """One of the tensors, in an image or else in the first set."""
        view = self.views[index]
        if view.region in self._in_place:
            return view.on(self._in_place[view.region][0])
        row = self._banks[view.region][0] if image is None else image[view.region]
        return view.on(row[GUARD_BYTES : GUARD_BYTES + self._sizes[view.region]])

    def bind(self, number: int) -> None:
        """Point the tensors at one set."""
        if number not in self._bound:
            image = [bank[number] for bank in self._banks]
            self._bound[number] = [self.view(index, image) for index in range(len(self.tensors))]
        for tensor, view in zip(self.tensors, self._bound[number], strict=True):
            tensor.data = view
            tensor.grad = None

    def reset(self, image: Image, *, all_sets: bool = False) -> None:
        for bank, row in zip(self._banks, image, strict=True):
            (bank if all_sets else bank[:1]).view(torch.int64).copy_(row.view(torch.int64))
        self.bind(0)

    def changed(self, image: Image) -> list[int]:
        """The tensors of the first set that differ from an image."""
        regions = self._changed_regions(image)
        lent = self._restore_in_place()
        return [
            index
            for index, view in enumerate(self.views)
            if view.region in lent
            or (view.region in regions and not torch.equal(bits(self.view(index)), bits(self.view(index, image))))
        ]

    def overrun(self, image: Image, written: Sequence[int]) -> int | None:
        """A tensor beside which something was written. This puts `written` back as they are in the image."""
        for index in written:
            bits(self.view(index)).copy_(bits(self.view(index, image)))
        regions = self._changed_regions(image)
        return next((index for index, view in enumerate(self.views) if view.region in regions), None)

    def holding(self, tensor: torch.Tensor) -> list[int]:
        """The tensors that share memory with this one."""

        def extent(each: torch.Tensor) -> tuple[int, int]:
            return each.data_ptr(), each.data_ptr() + span_bytes(each)

        start, end = extent(tensor)
        others = [extent(self.view(index)) for index in range(len(self.tensors))]
        return [index for index, (low, high) in enumerate(others) if max(low, start) < min(high, end)]

    def is_in_place(self, index: int) -> bool:
        return self.views[index].region in self._in_place

    def _changed_regions(self, image: Image) -> set[int]:
        pairs = enumerate(zip(self._banks, image, strict=True))
        return {
            index for index, (bank, row) in pairs if not torch.equal(*(x.view(torch.int64) for x in (bank[0], row)))
        }

    def _restore_in_place(self) -> set[int]:
        changed = {index for index, (data, _, total) in self._in_place.items() if int(checksum(data)) != total}
        for index in changed:
            data, backup, _ = self._in_place[index]
            data.copy_(backup)
        return changed


class GuardedAllocations(TorchFunctionMode):
    """Poisons what `torch.empty` and its kin return, and puts it between guard bands.

    Otherwise the allocator would hand a config the very memory in which the last one left the right answer.
    """

    _ALLOCATORS = frozenset(
        {torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty, torch.Tensor.new_empty_strided}
    )
    _FILLERS = frozenset({torch.zeros, torch.zeros_like, torch.Tensor.new_zeros})

    def __init__(self) -> None:
        super().__init__()
        self._rows: list[tuple[torch.Tensor, int, int]] = []

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func not in self._ALLOCATORS and func not in self._FILLERS:
            return result
        if "out" in (kwargs or {}) or result.layout != torch.strided or result.is_meta or not result.numel():
            return result
        size, salt = span_bytes(result), 100 + len(self._rows)
        row = _guarded(size, result.device, salt)
        # All ones is NaN in every float type. For integers, -1 is too likely to be the right answer.
        poison = 0xFF if result.is_floating_point() or result.is_complex() else 0xA5
        data = row[GUARD_BYTES : GUARD_BYTES + size].fill_(0 if func in self._FILLERS else poison)
        self._rows.append((row, size, salt))
        result.data = split([result])[1][0].on(data)
        return result

    def intact(self) -> bool:
        return all(_intact(*row) for row in self._rows)
