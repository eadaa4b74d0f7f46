"""What the environment tells `tuner.autotune`: whether it may tune, and where it keeps what it finds."""

from __future__ import annotations

import os
import re
from pathlib import Path

import triton

from tuner.errors import TunerError

SWITCH = "TUNER_TUNING"
_MODES = ("on", "off", "error")


def mode() -> str:
    value = os.environ.get(SWITCH) or "on"
    if value not in _MODES:
        raise TunerError(f"{SWITCH} is {value!r}; set it to {', '.join(_MODES)}")
    return value


def default_store() -> Path:
    return Path(os.environ.get("TUNER_STORE") or Path(triton.knobs.cache.dir) / "tile-tuner")


def folder_of(kernel: str, store: str | os.PathLike[str] | None) -> Path:
    """Each kernel has its own, so that none waits for the trials of the others to be read."""
    return Path(store or default_store()).expanduser().absolute() / re.sub(r"\W", "_", kernel)[:128]
