"""The workers of this process. They stay warm from one sweep to the next, and end when idle or at exit."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tuner.measure import quota
from tuner.measure.forkserver import ForkServer
from tuner.measure.worker import Setting, Worker

IDLE_S = 60.0
"""A warm GPU worker holds a CUDA context, about half a gigabyte, so it does not wait for long."""


class Pool:
    """The compile workers, and those that run configs on the GPUs and on the CPU. Each starts at its first call."""

    def __init__(self, server: ForkServer, setting: Setting) -> None:
        self._server, self.setting = server, setting
        self.gpu = Worker(server, "gpu", setting)
        self.cpu = Worker(server, "cpu", setting)
        self._compilers: list[Worker] = []
        self._runners: dict[int, Worker] = {}

    @property
    def workers(self) -> list[Worker]:
        return [*self._compilers, self.gpu, self.cpu, *self._runners.values()]

    def compilers(self, *, gpus: int = 1, at_least: int = 1) -> list[Worker]:
        count = max(quota.compile_workers(gpus), at_least)
        self._compilers += [Worker(self._server, "compiler", self.setting) for _ in range(len(self._compilers), count)]
        return self._compilers[:count]

    def runner_on(self, index: int) -> Worker:
        """A worker that sees just this one of the caller's GPUs, so that no code of the user's can reach another."""
        if index not in self._runners:
            environ = dict(self.setting.environ)
            # ROCm reads HIP's variable in preference to CUDA's.
            name = "HIP_VISIBLE_DEVICES" if environ.get("HIP_VISIBLE_DEVICES") else "CUDA_VISIBLE_DEVICES"
            chosen = environ[name].split(",")[index].strip() if name in environ else str(index)
            environ |= {name: chosen, "CUDA_VISIBLE_DEVICES": chosen}
            self._runners[index] = Worker(self._server, "gpu", replace(self.setting, environ=environ))
        return self._runners[index]


class _Warm:
    def __init__(self) -> None:
        self.turn = threading.RLock()
        self.server: ForkServer | None = None
        self.pool: Pool | None = None
        self.timer: threading.Timer | None = None


_warm = _Warm()
os.register_at_fork(after_in_child=_warm.__init__)  # type: ignore[misc]


def warm_up() -> ForkServer:
    """Start importing torch and Triton for the workers, and return at once."""
    with _warm.turn:
        if _warm.server is None or not _warm.server.alive:
            shut_down()
            _warm.server = ForkServer()
            _start_timer()
        return _warm.server


@atexit.register
def shut_down() -> None:
    """End every worker now. The next sweep starts new ones."""
    if _warm.server is not None:
        _warm.server.close()
    _warm.server = _warm.pool = None


@contextlib.contextmanager
def lease() -> Iterator[Pool]:
    """The pool, for one sweep at a time: two would disturb each other's timings."""
    with _warm.turn:
        server, setting = warm_up(), Setting.current()
        if _warm.pool is not None and _warm.pool.setting != setting:
            for worker in _warm.pool.workers:
                worker.stop()
            _warm.pool = None
        pool = _warm.pool = _warm.pool or Pool(server, setting)
        try:
            yield pool
            with ThreadPoolExecutor(len(pool.workers)) as threads:
                list(threads.map(Worker.release, pool.workers))
        except BaseException:
            shut_down()
            raise
        _start_timer()


def _start_timer() -> None:
    """One that runs out during a sweep waits for the sweep's end, and by then has been replaced."""
    if _warm.timer is not None:
        _warm.timer.cancel()
    _warm.timer = threading.Timer(IDLE_S, _end_if_idle)
    _warm.timer.daemon = True
    _warm.timer.start()


def _end_if_idle() -> None:
    with _warm.turn:
        if _warm.timer is threading.current_thread():
            shut_down()
