"""The workers that tune for one GPU model, on this machine or on a cluster, and how workloads share them.

While workloads are waiting, each runner has one to itself. After that, idle runners join the workloads that remain.
"""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from tuner.errors import TunerError
from tuner.measure.job import Machine
from tuner.measure.worker import GiveUp, Lost

QUIET_WAIT_S = 3.0
"""How long a workload waits, in all, for a disturbed GPU."""


class Hand(Protocol):
    """A worker, here or on a node. `Worker` describes the methods."""

    @property
    def node(self) -> str:
        """Workers of one node share a compile cache."""

    @property
    def is_gone(self) -> bool:
        """Its node has left for good."""

    def call(
        self, subject: tuple[str, Any], method: str, *args: Any, timeout: float = ..., give_up: GiveUp | None = None
    ) -> Any: ...

    def cancel(self) -> None: ...

    def resume(self) -> None: ...

    def stop(self) -> object: ...

    def keep_spare(self, device: str) -> None: ...

    def fetch(self, source: Any, keys: Sequence[str]) -> None:
        """Copy entries of the compile cache from the node of another worker."""


class Stopped(Exception):
    """The sweep is ending, so nothing more is to be started or recorded."""


class Crew:
    def __init__(self, machine: Machine, compilers: Sequence[Hand], runners: Mapping[Hand, str]) -> None:
        """`runners` verify and time. Each comes with the id of its device."""
        self.machine, self.compilers, self.runners = machine, list(compilers), dict(runners)
        self.quiet_wait_s = QUIET_WAIT_S
        """Once a GPU has stayed busy for that long, no later workload waits for it."""
        self.change = threading.Condition()
        self.free_compilers, self.idle_runners = list(compilers), list(runners)
        self.waiting = 0
        """Workloads that have not begun."""
        self.shifts: list[Shift] = []
        self.stopped = False

    @contextlib.contextmanager
    def shift(self) -> Iterator[Shift]:
        """Waits for a runner, on behalf of one workload."""
        with self.change:
            while not self.check().idle_runners:
                self.change.wait()
            self.waiting = max(0, self.waiting - 1)
            shift = Shift(self, self.idle_runners.pop(0))
            self.shifts.append(shift)
        try:
            yield shift
        finally:
            with self.change:
                self.shifts.remove(shift)
                self.idle_runners += shift.free
                self.change.notify_all()

    def stop(self) -> None:
        """From any thread: end all calls in flight."""
        with self.change:
            self.stopped = True
            for shift in self.shifts:
                shift.cancel(running_too=True)
            self.change.notify_all()

    def check(self) -> Crew:
        """With `change` held: drops the idle workers of lost nodes, and raises if there is no going on."""
        if self.stopped:
            raise Stopped
        if any(each.is_gone for each in self.runners):
            self.runners = {each: device for each, device in self.runners.items() if not each.is_gone}
            lists = (self.compilers, self.free_compilers, self.idle_runners, *(each.free for each in self.shifts))
            for workers in lists:
                workers[:] = [each for each in workers if not each.is_gone]
            self.change.notify_all()
        if not self.runners:
            raise NodesLost(
                f"every node with {self.machine.gpu} has left the cluster; the finished trials are stored, and the "
                "same command carries on from them"
            )
        return self


class NodesLost(TunerError):
    pass


class Shift:
    """One workload's hold on a crew. Any thread may use it."""

    def __init__(self, crew: Crew, runner: Hand) -> None:
        self.crew = crew
        self.free = [runner]
        """Its own runners that are idle, the one to use next first."""
        self.disturbed: set[Hand] = set()
        self._compiling: set[Hand] = set()
        self._running: set[Hand] = set()
        self._refuses_compiles = self._refuses_runs = False

    @property
    def compilers(self) -> int:
        """Its share of them."""
        return max(1, math.ceil(len(self.crew.compilers) / min(self._rivals, len(self.crew.runners) or 1)))

    @property
    def runners(self) -> int:
        """As many as it may come to have."""
        return max(1, math.ceil(len(self.crew.runners) / self._rivals))

    @property
    def _rivals(self) -> int:
        return len(self.crew.shifts) + self.crew.waiting

    @contextlib.contextmanager
    def compiler(self) -> Iterator[Hand]:
        crew = self.crew
        with crew.change:
            while not crew.check().free_compilers and not self._refuses_compiles:
                crew.change.wait()
            if self._refuses_compiles:
                raise Lost("cancelled", None)
            self._compiling.add(worker := crew.free_compilers.pop())
        try:
            yield worker
        finally:
            self._hand_back(worker, self._compiling, crew.free_compilers)

    @contextlib.contextmanager
    def runner(self, device_id: str = "") -> Iterator[Hand]:
        """The runner of that device if it is idle and undisturbed, or else any."""
        with self.crew.change:
            while not self._has_free_runner() and not self._refuses_runs:
                self.crew.change.wait()
            if self._refuses_runs:
                raise Lost("cancelled", None)
            worker = min(self.free, key=lambda each: (each in self.disturbed, self.crew.runners[each] != device_id))
            self.free.remove(worker)
            self._running.add(worker)
        try:
            yield worker
        finally:
            self._hand_back(worker, self._running, self.free)

    def cancel(self, *, running_too: bool) -> None:
        """End its calls in flight, and refuse new ones."""
        with self.crew.change:
            self._refuses_compiles, self._refuses_runs = True, self._refuses_runs or running_too
            for worker in self._compiling | self._running if running_too else self._compiling:
                worker.cancel()
            self.crew.change.notify_all()

    def _has_free_runner(self) -> bool:
        crew = self.crew.check()
        owned = len(self.free) + len(self._running)
        is_entitled = len(crew.idle_runners) > crew.waiting and owned < self.runners
        if not self.free and crew.idle_runners and (is_entitled or not owned):
            self.free.append(crew.idle_runners.pop(0))
        return bool(self.free)

    def _hand_back(self, worker: Hand, busy: set[Hand], free: list[Hand]) -> None:
        with self.crew.change:
            busy.remove(worker)
            worker.resume()
            if not worker.is_gone:
                free.append(worker)
            self.crew.change.notify_all()
            if self.crew.stopped:
                raise Stopped
