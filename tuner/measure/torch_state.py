"""The caller's global torch settings that change what a function computes."""

import contextlib
import functools
import operator
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

_DEFAULTS = {"dtype": "float32", "tf32": False, "grad": True, "autocast": {}}
_FLAGS = {
    "cudnn.enabled": True,
    "cudnn.benchmark": False,
    "cudnn.deterministic": False,
    "mkldnn.enabled": True,
    "cuda.matmul.allow_bf16_reduced_precision_reduction": True,
    "cuda.matmul.allow_fp16_reduced_precision_reduction": True,
    "cuda.matmul.allow_fp16_accumulation": False,
}
"""Under `torch.backends`, with their defaults. A state lists only those that differ."""
_ATTENTION_BACKENDS = ("flash", "mem_efficient", "math", "cudnn")


def current() -> dict[str, Any]:
    torch = sys.modules.get("torch")
    if torch is None:
        return dict(_DEFAULTS)
    casting = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
    flags = {path: operator.attrgetter(path)(torch.backends) for path in _FLAGS}
    changed = {path: value for path, value in flags.items() if value != _FLAGS[path]}
    if torch.backends.cudnn.conv.fp32_precision != "tf32":
        changed["cudnn.allow_tf32"] = False
    if off := [name for name in _ATTENTION_BACKENDS if not getattr(torch.backends.cuda, f"{name}_sdp_enabled")()]:
        changed["attention_off"] = off
    if torch.are_deterministic_algorithms_enabled():
        changed["deterministic"] = True
    return changed | {
        "dtype": dtype_name(torch.get_default_dtype()),
        "tf32": torch.backends.cuda.matmul.fp32_precision == "tf32",
        "grad": torch.is_grad_enabled(),
        "autocast": {device: dtype_name(torch.get_autocast_dtype(device)) for device in casting},
    }


def thread_count() -> int | None:
    """It is no part of the state, as it changes no result."""
    return int(sys.modules["torch"].get_num_threads()) if "torch" in sys.modules else None


_first_threads = functools.cache(thread_count)


def adopt_threads(count: int | None) -> None:
    """In a worker. None restores the number that it started with. A cluster's node may have fewer cores."""
    import torch

    first = _first_threads() or 1
    if (wanted := min(count or first, os.cpu_count() or first)) != thread_count():
        torch.set_num_threads(wanted)


def adopt(state: Mapping[str, Any]) -> None:
    """In a worker. This also undoes what the last function that it ran has made of these settings."""
    import torch

    for path, default in (_FLAGS | {"cudnn.allow_tf32": True}).items():
        owner, _, name = path.rpartition(".")
        setattr(operator.attrgetter(owner)(torch.backends), name, state.get(path, default))
    torch.set_default_dtype(getattr(torch, state["dtype"]))
    for name in _ATTENTION_BACKENDS:
        getattr(torch.backends.cuda, f"enable_{name}_sdp")(name not in state.get("attention_off", ()))
    # The public call would import Inductor.
    torch._C._set_deterministic_algorithms(state.get("deterministic", False), warn_only=True)
    torch.set_float32_matmul_precision("high" if state["tf32"] else "highest")
    torch.set_grad_enabled(state["grad"])
    torch.set_autocast_cache_enabled(False)  # It would keep casts of tensors whose bytes are swapped.
    for device in ("cpu", "cuda"):
        torch.set_autocast_enabled(device, device in state["autocast"])
        if device in state["autocast"]:
            torch.set_autocast_dtype(device, getattr(torch, state["autocast"][device]))


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    state = current()
    adopt(state | {"tf32": False, "cudnn.allow_tf32": False})
    try:
        yield
    finally:
        adopt(state)


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")
