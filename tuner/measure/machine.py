"""What a worker can tell about the machine."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import platform
import re
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from tuner.measure import triton_api
from tuner.measure.buffers import bits, checksum
from tuner.measure.compare import Target
from tuner.measure.job import Machine
from tuner.space.archs import ARCHS, Arch


class Probe:
    def __init__(self, device: str) -> None:
        self._device = device

    def close(self) -> None:
        pass

    def count(self) -> int:
        return torch.cuda.device_count()

    def describe(self) -> Machine:
        gpu, arch, device, device_id = "cpu", None, "cpu", ""
        if self._device != "cpu" and torch.cuda.is_available():
            properties = torch.cuda.get_device_properties(self._device)
            gpu, arch, device = properties.name, arch_of(properties), self._device
            device_id = hashlib.sha256(str(properties.uuid).encode()).hexdigest()[:8]
        model = re.search(r"model name\s*:\s*(.*)", Path("/proc/cpuinfo").read_text())
        processor = model[1] if model else platform.machine()
        versions = str(torch.__version__), triton_api.version()
        machine = Machine(gpu, arch, device, processor, *versions, triton_api.compile_environment(), device_id)
        if device != "cpu":
            waking(device)
        return machine


@functools.cache
def waking(device: str) -> threading.Thread:
    """Makes a CUDA context and loads the verifier's kernels, which takes 0.3 s, while the first configs compile."""
    thread = threading.Thread(target=_wake, args=(device,), daemon=True)
    thread.start()
    return thread


def _wake(device: str) -> None:
    with contextlib.suppress(Exception):  # The worker's first call meets the same error, and can report it.
        torch.cuda.set_device(device)
        values = torch.ones(16, dtype=torch.float16, device=device)
        Target(values).error(torch.where(bits(values) != ~bits(values), values, values))
        torch.equal(checksum(values.view(torch.uint8)), checksum(values.view(torch.uint8)))


def arch_of(properties: Any) -> Arch:
    """The table's entry with the device's own limits. An unlisted GPU gets the features of the nearest older one."""
    if torch.version.hip:
        name = properties.gcnArchName.partition(":")[0]
        known = ARCHS.get(name, ARCHS["gfx90a" if properties.warp_size == 64 else "gfx1100"])
        smem_bytes = properties.shared_memory_per_block
    else:
        number = properties.major * 10 + properties.minor
        name = f"sm{number}"
        older = [arch for arch in ARCHS.values() if arch.name.startswith("sm") and int(arch.name[2:]) <= number]
        known = older[-1] if older else ARCHS["sm80"]
        smem_bytes = properties.shared_memory_per_block_optin
    return replace(known, name=name, warp_size=properties.warp_size, max_smem_bytes=smem_bytes)
