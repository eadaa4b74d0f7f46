"""The caller's global torch settings that change what a function computes."""

import sys
from collections.abc import Mapping
from typing import Any

_DEFAULTS = {"dtype": "float32", "tf32": False, "grad": True, "autocast": {}}


def current() -> dict[str, Any]:
    torch = sys.modules.get("torch")
    if torch is None:
        return dict(_DEFAULTS)
    casting = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
    return {
        "dtype": dtype_name(torch.get_default_dtype()),
        "tf32": torch.backends.cuda.matmul.fp32_precision == "tf32",
        "grad": torch.is_grad_enabled(),
        "autocast": {device: dtype_name(torch.get_autocast_dtype(device)) for device in casting},
    }


def adopt(state: Mapping[str, Any]) -> None:
    import torch

    torch.set_default_dtype(getattr(torch, state["dtype"]))
    torch.backends.cuda.matmul.allow_tf32 = state["tf32"]
    torch.set_grad_enabled(state["grad"])
    torch.set_autocast_cache_enabled(False)  # It would keep casts of tensors whose bytes are swapped.
    for device in ("cpu", "cuda"):
        torch.set_autocast_enabled(device, device in state["autocast"])
        if device in state["autocast"]:
            torch.set_autocast_dtype(device, getattr(torch, state["autocast"][device]))


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")
