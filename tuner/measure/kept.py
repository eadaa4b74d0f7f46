"""Results that a function keeps and returns again, as from a cache of output buffers.

One config's answer would still be there for the next. They are poisoned only once a right config has shown that it
needs nothing of what they hold, since a kept result may as well be a constant.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence

import torch

from tuner.measure.buffers import bits

_Layout = tuple[torch.dtype, int, torch.Size, tuple[int, ...]]
_Result = tuple[torch.UntypedStorage, _Layout]


class KeptResults:
    def __init__(self) -> None:
        self._latest: list[tuple[weakref.ref[torch.UntypedStorage], _Layout]] = []
        self._poisons = weakref.WeakKeyDictionary[torch.UntypedStorage, dict[_Layout, torch.Tensor]]()

    def note(self, results: Iterable[torch.Tensor]) -> None:
        """Those of the latest call. This keeps none of them alive."""
        self._latest = [
            (weakref.ref(each.untyped_storage()), (each.dtype, int(each.storage_offset()), each.shape, each.stride()))
            for each in results
            if each.numel()
        ]

    def learn(self, passes: Callable[[], bool]) -> None:
        """After a call that has passed, and whose results have been let go. `passes` checks that call again.

        What seems constant is tried again each time, as the call may have passed on another config's answer.
        """
        kept = {(storage, layout) for held, layout in self._latest if (storage := held()) is not None}
        new = [(storage, layout) for storage, layout in kept if layout not in self._poisons.setdefault(storage, {})]
        if new and not self._try(new, passes) and len(new) > 1:
            for result in new:
                self._try([result], passes)

    def poison(self) -> None:
        for storage, known in self._poisons.items():
            for layout, poison in known.items():
                _bits(storage, layout).copy_(poison)

    def _try(self, results: Sequence[_Result], passes: Callable[[], bool]) -> bool:
        saved = [_bits(*result).clone() for result in results]
        for (storage, layout), right in zip(results, saved, strict=True):
            self._poisons[storage][layout] = _poison_for(right, layout[0])
        if passes():
            return True
        for (storage, layout), right in zip(results, saved, strict=True):
            del self._poisons[storage][layout]
            _bits(storage, layout).copy_(right)
        return False


def _poison_for(right: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Zeros stay, as they may be padding that no config writes. Integers stay in range, as they may be indices."""
    if dtype.is_floating_point or dtype.is_complex:
        return torch.where(right == 0, right, ~torch.zeros_like(right))
    least, most = right.amin(), right.amax()
    return torch.where(right == 0, right, torch.where(right == least, most, least))


def _bits(storage: torch.UntypedStorage, layout: _Layout) -> torch.Tensor:
    dtype, offset, shape, stride = layout
    return bits(torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, stride))
