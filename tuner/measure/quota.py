"""The cores and memory that this process may really use, which in a container are fewer than the machine has."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MOST_COMPILERS = 64
"""A search gains nothing from more configs in flight."""

_COMPILER_BYTES = 512 << 20
_RUNNER_BYTES = 2 << 30
"""Host memory for a CUDA context, or for the caller and the fork server together."""


def compile_workers(gpus: int = 1, root: Path = Path("/")) -> int:
    """One for each core, less a core for each GPU where there are plenty, and no more than fit in memory."""
    count = cores(root)
    count = max(count - gpus, count // 2) if count > 4 else count
    fit = (memory_bytes(root) - (1 + gpus) * _RUNNER_BYTES) // _COMPILER_BYTES
    return max(1, min(count, fit, MOST_COMPILERS))


def cores(root: Path = Path("/")) -> int:
    quotas = [len(os.sched_getaffinity(0))]
    for folder in _control_groups("cpu", root):
        match _numbers(folder / "cpu.max") or _numbers(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"):
            case [quota, period] if quota > 0:
                quotas.append(math.ceil(quota / period))
    return min(quotas)


def memory_bytes(root: Path = Path("/")) -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _control_groups("memory", root):
        limits += _numbers(folder / "memory.max") or _numbers(folder / "memory.limit_in_bytes")
    return min(limits)


def _control_groups(controller: str, root: Path) -> Iterator[Path]:
    """The process's group and those above it, in cgroup v1 or v2. A container sees its own group as the topmost."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount = root / "sys/fs/cgroup" / (controller if controllers else "")
                own = Path(group.lstrip("/"))
                yield from (mount / each for each in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """None where a file is absent or says "max"."""
    try:
        return [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):
        return []
