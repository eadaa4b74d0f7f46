"""What this process has read of the folders that it sweeps into.

A store gains a file with each sweep, and `tuner.autotune` sweeps once for each key. So that a sweep does not pay for
all before it, a sealed file is read once, and a workload's trials are made again only when its files change.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from tuner.records import Trial
from tuner.store import current, reader, tables
from tuner.store.reader import Part

_MOST_FOLDERS = 64
"""Each autotuned kernel has a folder, and a model's kernels take turns."""


class Index:
    """Each call looks at the folder afresh. What it keeps is replaced and never changed, so threads may share it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._parts: dict[Path, Part] = {}
        self._trials: dict[str, dict[str, tuple[list[Part], list[Trial]]]] = {}
        """By op and workload, beside the parts that they were made from."""

    def sealed(self, workloads: Collection[tuple[str, str]]) -> list[Part]:
        """The sealed files that may have records of these pairs of an op and a workload."""
        return [part for part in self._read() if part.stamp and any(each in workloads for each in part.workloads)]

    def trials(self, op: str) -> list[Trial]:
        """The latest record of each of the op's trials that is not imported."""
        parts, known = self._read(), self._trials.get(op, {})
        sources: dict[str, list[Part]] = {}
        for part in parts:
            for its_op, workload in part.workloads:
                if its_op == op:
                    sources.setdefault(workload, []).append(part)
        changed = {name for name, its_parts in sources.items() if name not in known or known[name][0] != its_parts}
        found = {name: (its_parts, []) if name in changed else known[name] for name, its_parts in sources.items()}
        needed = {part for name in changed for part in sources[name]}
        for trial in _latest([part for part in parts if part in needed], op, changed):
            found[trial.workload][1].append(trial)
        self._trials[op] = found
        return [trial for _, trials in found.values() for trial in trials]

    def _read(self) -> list[Part]:
        self._parts = parts = reader.read([self._folder], self._parts)
        return list(parts.values())


@lru_cache(_MOST_FOLDERS)
def index_of(folder: Path) -> Index:
    return Index(folder)


def _latest(parts: list[Part], op: str, workloads: Collection[str]) -> list[Trial]:
    if not parts:
        return []
    table, _ = reader.joined(parts)
    wanted = pc.and_(pc.equal(table["op"], op), pc.is_in(table["workload"], pa.array(workloads, pa.string())))
    return tables.to_trials(current.latest_trials(table.filter(pc.and_not(wanted, table["imported"]))))
