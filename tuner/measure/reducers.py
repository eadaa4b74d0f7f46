"""How to pickle the things that launchers often use and `cloudpickle` cannot send as they are."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import cloudpickle

from tuner.measure.origins import is_platform

if TYPE_CHECKING:
    import torch

Reduced: TypeAlias = tuple[Any, ...]

_CACHED = type(functools.cache(id))
_MADE_ANEW = {type(getattr(threading, name)()): name for name in ("Lock", "RLock", "local")}


def reduce(value: Any) -> Reduced | None:
    """None for what needs no help."""
    if "triton" in sys.modules:
        from tuner.measure import triton_api

        if triton_api.is_kernel(value):
            return triton_api.reduce_kernel(value)
    if isinstance(value, ModuleType) and type(value) is not ModuleType:  # Such as torch.backends.cudnn.
        return _by_name(value.__name__, value)
    if isinstance(value, type) and is_platform(value.__module__):
        return _renamed_class(value)
    if isinstance(value, _CACHED) and _travels_by_value(value):
        return _cached, (value.__wrapped__, value.cache_parameters())
    if type(value) in _MADE_ANEW:
        return _of_threading, (_MADE_ANEW[type(value)],), getattr(value, "__dict__", None) or None
    if (torch := sys.modules.get("torch")) is not None:
        if isinstance(value, torch._ops.OpOverloadPacket | torch._ops.OpOverload):
            return _by_name(f"torch.ops.{value}", value)
        if isinstance(value, torch.Generator):  # Its state is a tensor, which must not be taken for an argument.
            return _generator, (value.device, value.get_state().tolist())
    return None


def _by_name(name: str, value: Any) -> Reduced | None:
    with contextlib.suppress(ImportError, AttributeError, ValueError):
        if resolve_name(name) is value:
            return resolve_name, (name,)
    return None


def _renamed_class(kind: type) -> Reduced | None:
    """One that its module holds under another name than its own, as torch does `SDPBackend`."""
    held = vars(sys.modules[kind.__module__]) if kind.__module__ in sys.modules else {}
    if held.get(kind.__qualname__) is kind:
        return None
    return next(((resolve_name, (f"{kind.__module__}:{name}",)) for name in held if held[name] is kind), None)


def _travels_by_value(fn: Any) -> bool:
    is_local = fn.__module__ in ("__main__", *cloudpickle.list_registry_pickle_by_value())
    return is_local or _by_name(f"{fn.__module__}:{fn.__qualname__}", fn) is None


def _cached(fn: Callable[..., Any], parameters: Mapping[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(fn)


def _of_threading(kind: str) -> Any:
    return getattr(threading, kind)()


def _generator(device: torch.device, state: list[int]) -> torch.Generator:
    import torch

    if device.type == "cuda" and not torch.cuda.is_available():
        return torch.Generator()  # A compile worker sees no GPU, and draws no numbers.
    return torch.Generator(device).set_state(torch.tensor(state, dtype=torch.uint8, device="cpu"))
