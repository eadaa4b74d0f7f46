"""The workers of this process. They stay warm from one sweep to the next, and end when idle or at exit."""

from __future__ import annotations

import atexit
import contextlib
import os
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from tuner.measure.forkserver import ForkServer
from tuner.measure.worker import Setting, Worker

IDLE_S = 60.0
"""A warm GPU worker holds a CUDA context, about half a gigabyte, so it does not wait for long."""


class Pool:
    """The compile workers, and the workers that run configs on the GPU and on the CPU."""

    def __init__(self, server: ForkServer, setting: Setting) -> None:
        cores = len(os.sched_getaffinity(0))
        self.setting = setting
        self.compilers = [Worker(server, "compiler", setting) for _ in range(cores - 1 if cores > 4 else cores)]
        self.gpu = Worker(server, "gpu", setting)
        self.cpu = Worker(server, "cpu", setting)
        self.workers = [*self.compilers, self.gpu, self.cpu]
        self._free: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self.compilers:
            self._free.put(worker)

    @contextlib.contextmanager
    def compiler(self) -> Iterator[Worker]:
        worker = self._free.get()
        try:
            yield worker
        finally:
            self._free.put(worker)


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
        if _warm.timer is not None:
            _warm.timer.cancel()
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
        _warm.timer = threading.Timer(IDLE_S, _end_if_idle)
        _warm.timer.daemon = True
        _warm.timer.start()


def _end_if_idle() -> None:
    with _warm.turn:
        if _warm.timer is threading.current_thread():
            shut_down()
