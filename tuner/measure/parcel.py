"""Sending functions and their arguments to a worker, closures, notebook cells and kernels included.

The user's own code travels by value, so a worker runs what the caller has in memory, not what is in the file now.
Tensors travel beside the pickle, wherever in it they are: a compile worker gets meta tensors in their place.
"""

from __future__ import annotations

import contextlib
import io
import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import cloudpickle

from tuner.errors import TunerError
from tuner.measure.origins import local_modules
from tuner.measure.reducers import reduce

if TYPE_CHECKING:
    import torch

Visit = Callable[[object], None]

_registry_turn = threading.Lock()
"""cloudpickle has one list, for all threads, of the modules that travel by value."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, visit: Visit | None) -> None:
        super().__init__(file)
        self._visit = visit
        self.tensors: dict[int, tuple[int, torch.Tensor]] = {}
        self._tensor_type = getattr(sys.modules.get("torch"), "Tensor", ())

    def persistent_id(self, value: Any) -> int | None:
        if self._visit is not None:
            self._visit(value)
        if not isinstance(value, self._tensor_type):
            return None
        return self.tensors.setdefault(id(value), (len(self.tensors), value))[0]

    def reducer_override(self, value: Any) -> Any:
        return reduce(value) or super().reducer_override(value)


@dataclass(frozen=True)
class Parcel:
    """A pickle with numbered holes where its tensors were."""

    data: bytes
    obstacle: str = ""
    """What kept the user's modules from travelling by value, so that a worker imports them."""
    digest: str = ""
    """With an obstacle: the fingerprint that the value must have when it has been unpacked."""

    def unpack(self, tensors: Sequence[torch.Tensor]) -> Any:
        class Unpickler(pickle.Unpickler):
            def persistent_load(self, index: int) -> torch.Tensor:
                return tensors[index]

        try:
            value = Unpickler(io.BytesIO(self.data)).load()
        except Exception as error:
            raise _unsendable(error) from None
        if self.digest and _fingerprint(value) != self.digest:
            raise TunerError(
                f"a worker has to import the function's module, as it holds something that cannot be sent "
                f"({self.obstacle}), but the code or the globals that the function uses are not those of a fresh "
                "import; make that object inside the function, or pass the changed values as arguments"
            )
        return value


def pack(value: Any, visit: Visit | None = None) -> tuple[Parcel, list[torch.Tensor]]:
    """Pickle a value, and list the tensors in it in the order met. `visit` is shown every object in it."""
    parcel, tensors = _pack(value, visit)
    return replace(parcel, digest=_fingerprint(value)) if parcel.obstacle else parcel, tensors


def tensors_of(value: Any) -> list[torch.Tensor]:
    """Those that `pack` would list."""
    return _pack(value, None)[1]


def _pack(value: Any, visit: Visit | None) -> tuple[Parcel, list[torch.Tensor]]:
    try:
        with _registry_turn, _local_code_by_value():
            return _dump(value, visit)
    except Exception as obstacle:
        # A checkout of a large library holds handles. Its functions can still be imported by name.
        try:
            parcel, tensors = _dump(value, visit)
        except Exception as error:
            raise _unsendable(error) from None
        return replace(parcel, obstacle=str(obstacle) or type(obstacle).__name__), tensors


def _unsendable(error: Exception) -> TunerError:
    return TunerError(
        f"the function or its arguments cannot be sent to a worker process ({error}); "
        "make that object inside the function instead of capturing it"
    )


def _fingerprint(value: Any) -> str:
    from tuner.measure.fingerprint import fingerprint  # It loads torch, which a sweep of named functions does without.

    return fingerprint(value)


def _dump(value: Any, visit: Visit | None) -> tuple[Parcel, list[torch.Tensor]]:
    file = io.BytesIO()
    pickler = _Pickler(file, visit)
    pickler.dump(value)
    return Parcel(file.getvalue()), [tensor for _, tensor in pickler.tensors.values()]


@contextlib.contextmanager
def _local_code_by_value() -> Iterator[None]:
    registered = cloudpickle.list_registry_pickle_by_value()
    with contextlib.ExitStack() as stack:
        for name, module in local_modules().items():
            if name not in registered:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
