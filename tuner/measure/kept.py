"""Results that a function keeps and returns again, as from a cache of output buffers.

One config's answer would still be there for the next. They are poisoned only once a right config has shown that it
needs nothing of what they hold, since a kept result may as well be a constant.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable

import torch

from tuner.measure.buffers import bits, poison

_Layout = tuple[torch.dtype, int, torch.Size, tuple[int, ...]]


class KeptResults:
    def __init__(self) -> None:
        self._latest: list[tuple[weakref.ref[torch.UntypedStorage], _Layout]] = []
        self._outputs = weakref.WeakKeyDictionary[torch.UntypedStorage, set[_Layout]]()

    def note(self, results: Iterable[torch.Tensor]) -> None:
        """Those of the latest call. This keeps none of them alive."""
        self._latest = [
            (weakref.ref(each.untyped_storage()), (each.dtype, int(each.storage_offset()), each.shape, each.stride()))
            for each in results
            if each.numel()
        ]

    def learn(self, passes: Callable[[], bool]) -> None:
        """After a right call whose results have been let go. `passes` checks that call again."""
        kept = [(storage, layout) for held, layout in self._latest if (storage := held()) is not None]
        for storage, layout in kept:
            if layout in self._outputs.get(storage, ()):
                continue
            result = _view(storage, layout)
            saved = bits(result).clone()
            try:
                poison(result)
                if passes():
                    self._outputs.setdefault(storage, set()).add(layout)
            finally:
                bits(result).copy_(saved)

    def poison(self) -> None:
        for storage, layouts in self._outputs.items():
            for layout in layouts:
                poison(_view(storage, layout))


def _view(storage: torch.UntypedStorage, layout: _Layout) -> torch.Tensor:
    dtype, offset, shape, stride = layout
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, shape, stride)
