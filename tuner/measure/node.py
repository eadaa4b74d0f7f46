"""What runs on a node of a cluster: the same workers as on one machine, held by a Ray actor."""

from __future__ import annotations

import tempfile
import threading
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray

import tuner
from tuner.measure import quota
from tuner.measure.forkserver import ForkServer
from tuner.measure.worker import GiveUp, Lost, Role, Setting, Worker

Slot = tuple[Role, int]
Ticket = int
"""The number of one call."""

_DEPOT = ("tuner.measure.cache:Depot", None)
_KEPT_SUBJECTS = 64


class Host:
    """Ray calls its methods on many threads. It holds nothing that its restart would lose."""

    def __init__(self) -> None:
        self._server = ForkServer()
        self._folder = tempfile.TemporaryDirectory(prefix="tuner-sources-")
        self._has_sources = False
        setting = Setting.current()
        self._setting = replace(setting, path=(self._folder.name, *setting.path))
        self._turn = threading.Lock()
        self._workers: dict[Slot, Worker] = {}
        self._subjects: OrderedDict[Any, tuple[str, Any]] = OrderedDict()
        self._calls: dict[Ticket, Worker | None] = {}
        """None where the cancellation came first."""
        self._depot = Worker(self._server, "compiler", self._setting)

    def greet(self) -> tuple[str, int]:
        """The release of tile-tuner here, and how many compile workers the whole node has room for."""
        return tuner.__version__, quota.compile_workers()

    def call(
        self,
        slot: Slot,
        ticket: Ticket,
        stored: Sequence[Any],
        request: tuple[Any, ...],
        timeout: float,
        give_up: GiveUp | None,
    ) -> tuple[Any, Exception | None]:
        """`stored` holds references to the subject and the user's files, so that each travels to a node once."""
        self._unpack(stored[1])
        worker, held = self._worker(slot), self._subject(stored[0])
        try:
            with self._turn:
                worker.resume()
                if self._calls.setdefault(ticket, worker) is None:
                    raise Lost("cancelled", None)
            return worker.call(held, *request, timeout=timeout, give_up=give_up), None
        except Exception as error:
            return None, error
        finally:
            with self._turn:
                del self._calls[ticket]

    def cancel(self, ticket: Ticket) -> None:
        with self._turn:
            if worker := self._calls.setdefault(ticket, None):
                worker.cancel()

    def stop(self, slot: Slot) -> None:
        self._worker(slot).stop()

    def keep_spare(self, slot: Slot, device: str) -> None:
        self._worker(slot).keep_spare(device)

    def read_cache(self, keys: Sequence[str]) -> Any:
        return self._depot.call(_DEPOT, "read", keys)

    def write_cache(self, entries: Sequence[Any]) -> None:
        with suppress(ray.exceptions.RayError, Lost):  # Without them, the GPU worker compiles for itself.
            self._depot.call(_DEPOT, "write", ray.get(entries[0]))

    def close(self) -> None:
        self._server.close()
        self._folder.cleanup()

    def _unpack(self, sources: Any) -> None:
        with self._turn:
            files: dict[str, bytes] = {} if self._has_sources else ray.get(sources)
            for name, source in files.items():
                file = Path(self._folder.name, name)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(source)
            self._has_sources = True

    def _worker(self, slot: Slot) -> Worker:
        with self._turn:
            if slot not in self._workers:
                self._workers[slot] = Worker(self._server, slot[0], self._setting)
            return self._workers[slot]

    def _subject(self, reference: Any) -> tuple[str, Any]:
        """The same object each time, which is how a worker knows that it has the subject already."""
        found = self._subjects.get(reference) or ray.get(reference)
        with self._turn:
            held = self._subjects.setdefault(reference, found)
            self._subjects.move_to_end(reference)
            if len(self._subjects) > _KEPT_SUBJECTS:
                self._subjects.popitem(last=False)
        return held
