"""Noticing that a GPU is busy or throttled. It only reads: no setting of the GPU is ever changed."""

from __future__ import annotations

import functools
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

import torch

_WAIT_US = 600.0
"""An idle GPU starts work within tens of microseconds. A shared one first ends the other process's time slice."""
_DRIFT, _DRIFT_SLACK_US = 1.25, 20.0
_READINGS = 5
_POLL_S = 0.25
_THROTTLES = {0x40: "too hot", 0x20: "too hot", 0x80: "held back by its power supply", 0x8: "slowed by its hardware"}
"""By NVML's bit. The software power cap (0x4) is left out: an H100 touches it in ordinary timing of a GEMM."""


class Watch:
    def __init__(self, read_control: Callable[[], tuple[float, float]], throttle: Callable[[], str]) -> None:
        """`read_control` runs a fixed kernel, and gives the microseconds that it waited for the GPU and that it ran."""
        self._read_control, self._throttle = read_control, throttle
        self._fastest_us = math.inf

    def trouble(self) -> str:
        """What disturbs the GPU now, if anything. One good reading clears it, and it takes most of five to convict."""
        if cause := self._throttle():
            return f"the GPU was {cause}"
        if not (first := self._judge()):
            return ""
        verdicts = [first, *filter(None, (self._judge() for _ in range(_READINGS - 1)))]
        return verdicts[-1] if len(verdicts) > _READINGS // 2 else ""

    def _judge(self) -> str:
        waited_us, ran_us = self._read_control()
        self._fastest_us = min(self._fastest_us, ran_us)
        if waited_us > _WAIT_US:
            return "other work was using the GPU"
        return "the GPU ran slower than before" if ran_us > _DRIFT * self._fastest_us + _DRIFT_SLACK_US else ""


class Throttle:
    """Why NVML says that the clocks are down. A thread asks, so that no trial waits for NVML."""

    def __init__(self, uuid: str) -> None:
        self._cause = ""
        threading.Thread(target=self._poll, args=(uuid,), daemon=True).start()

    def __call__(self) -> str:
        return self._cause

    def _poll(self, uuid: str) -> None:
        time.sleep(_POLL_S)
        with suppress(Exception):  # AMD has no NVML, and MIG and some containers refuse the question.
            nvml: Any = import_module("pynvml")
            nvml.nvmlInit()
            device = nvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
            while True:
                bits = nvml.nvmlDeviceGetCurrentClocksEventReasons(device)
                self._cause = next((cause for bit, cause in _THROTTLES.items() if bits & bit), "")
                time.sleep(_POLL_S)
        self._cause = ""


@functools.cache
def throttle_of(device: str) -> Throttle:
    return Throttle(str(torch.cuda.get_device_properties(device).uuid))
