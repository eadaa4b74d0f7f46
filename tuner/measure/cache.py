"""Our part of Triton's disk cache, which the user's other programs share.

Each entry that a worker creates gets a mark. Only marked entries are ever removed: those used longest ago, once they
pass the limit together.
"""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
import threading
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tuner.errors import TunerError
from tuner.measure import triton_api

MARK = ".tile-tuner"
LIMIT_VARIABLE = "TUNER_CACHE_GB"
DEFAULT_LIMIT_GB = 5.0

_PRUNE_EVERY = 128
"""One new entry in this many, chosen by its key, sets off a pruning. So workers need not agree on whose turn it is."""
_IN_USE_S = 60.0
"""An entry this fresh may be on its way from a compile worker to the GPU."""
_DOOMED = ".tile-tuner-removed-"
_LEAST_FREE_BYTES = 1 << 20


def track() -> None:
    """From now on, mark what this process adds to the cache, and keep the marked entries within the limit."""
    limit_bytes = _limit_gb() * 1e9

    def note(folder: Path, is_new: bool) -> None:
        with suppress(OSError):
            if is_new or (folder / MARK).exists():
                (folder / MARK).touch()
        if is_new and zlib.crc32(folder.name.encode()) % _PRUNE_EVERY == 0:
            threading.Thread(target=prune, args=(folder.parent, limit_bytes), daemon=True).start()

    triton_api.watch_cache(note)


def _limit_gb() -> float:
    text = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise TunerError(f"{LIMIT_VARIABLE}={text!r}: give a number of gigabytes, such as 20")


def prune(root: Path, limit_bytes: float) -> None:
    entries = []
    for mark in root.glob(f"*/{MARK}"):
        with suppress(OSError):
            sizes = [file.stat().st_size for file in os.scandir(mark.parent)]
            entries.append((mark.stat().st_mtime, sum(sizes), mark.parent))
    total = 0
    for used_at, size, folder in sorted(entries, reverse=True):
        total += size
        if total > limit_bytes and time.time() - used_at > _IN_USE_S and not folder.name.startswith(_DOOMED):
            with suppress(OSError):  # It goes at one stroke, as Triton fails on an entry that is half there.
                folder.rename(root / f"{_DOOMED}{os.urandom(8).hex()}")
    for folder in root.glob(f"{_DOOMED}*"):
        shutil.rmtree(folder, ignore_errors=True)


def check_room(reason: str) -> None:
    """After a failure with this reason: a full disk is no config's fault, so it must not be stored as one."""
    folders = [triton_api.cache_root(), Path(tempfile.gettempdir())]
    full = [each for each in folders if each.is_dir() and _is_full(each)]
    if full or any(os.strerror(code) in reason for code in (errno.ENOSPC, errno.EDQUOT)):
        raise TunerError(
            f"there is no room to compile in {' or '.join(map(str, full or folders))}; free some space, or point "
            "TRITON_CACHE_DIR and TMPDIR elsewhere. The finished trials are stored."
        )


def _is_full(folder: Path) -> bool:
    usage = shutil.disk_usage(folder)
    return usage.free < min(_LEAST_FREE_BYTES, usage.total)  # Some file systems report no sizes at all.


class Depot:
    """Carries entries from the cache of one node to that of another."""

    def __init__(self, _: None) -> None:
        track()

    def close(self) -> None:
        pass

    def read(self, keys: Sequence[str]) -> dict[str, dict[str, bytes]]:
        return {key: triton_api.read_cached(key) for key in keys}

    def write(self, entries: Mapping[str, Mapping[str, bytes]]) -> None:
        for key, files in entries.items():
            triton_api.write_cached(key, files)
