"""Clocks. A *look* is a few samples of one call's time, in microseconds."""

from __future__ import annotations

import collections
import contextlib
import functools
import math
import time
import warnings
from collections.abc import Callable
from typing import Any, Protocol

import torch

Look = Callable[[], list[float]]

MAX_CALLS = 128
_GRAPH_US = 1000.0
"""Events around a graph add about 3 us, so a graph this long is timed to 0.3%."""
_BURST_S, _LONGEST_REST_S = 0.01, 0.1
"""The GPU rests for as long as it works. Without that, an H100 lowers its clocks 30 ms into a run of GEMMs, and times
then wander by 8%; with it they hold to 1%."""


class Uncapturable(Exception):
    pass


class NoGpuWork(Uncapturable):
    pass


class Subject(Protocol):
    """A call and the sets of buffers that it can run on."""

    sets: int
    in_place: bool

    def reset(self) -> None:
        """Put the original data back in every set."""

    def bind(self, number: int) -> None: ...

    def __call__(self) -> Any: ...


def cpu_look(subject: Subject, synchronize: Callable[[], None]) -> Look:
    def once() -> float:
        synchronize()
        start = time.perf_counter()
        subject()
        synchronize()
        return (time.perf_counter() - start) * 1e6

    return _one_by_one(subject, once)


def _one_by_one(subject: Subject, once: Callable[[], float]) -> Look:
    def look() -> list[float]:
        samples: list[float] = []
        while len(samples) < 12 and sum(samples) < 100_000:
            if subject.in_place or not samples:
                subject.reset()
            samples.append(once())
        return samples

    return look


@functools.cache
def _side_stream(device: int) -> torch.cuda.Stream:
    """The default stream cannot be captured. There is only one other, as cuBLAS keeps a workspace for each."""
    return torch.cuda.Stream(device)


class Stopwatch:
    """Times calls on the current GPU. Each sample starts from an L2 cache that holds none of their data."""

    def __init__(self) -> None:
        torch.cuda.set_stream(_side_stream(torch.cuda.current_device()))
        self.l2_bytes: int = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
        self._evictor = torch.empty(self.l2_bytes // 2, dtype=torch.int32, device="cuda")
        self._rested_at = 0.0
        self._control_events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        # Graphs share one memory pool, which lasts as long as any of them does.
        self._pool = torch.cuda.graph_pool_handle()
        self._keeper = self._capture(lambda: self._evictor[:1].zero_())

    @property
    def spare_bytes(self) -> int:
        """What the timing's own buffers may take, so that no config runs out of memory on their account."""
        return max(2 * self.l2_bytes, int(torch.cuda.mem_get_info()[0]) // 2)

    def sets_for(self, footprint_bytes: int, *, in_place: bool) -> int:
        """Enough sets that a call's data has left L2 before its turn comes again.

        A call that updates its arguments never meets a set twice in one graph, so it gets more.
        """
        wanted = min((20 if in_place else 2) * self.l2_bytes, self.spare_bytes)
        if footprint_bytes > 4 * self.l2_bytes:
            return 1
        return min(MAX_CALLS, math.ceil(wanted / max(footprint_bytes, 1)) + 1)

    def eager_look(self, subject: Subject) -> Look:
        return _one_by_one(subject, lambda: self._time(subject, 1, lambda: None)[0])

    def graph_look(self, subject: Subject, estimate_us: float | None = None, best_us: float = math.inf) -> Look:
        subject.reset()
        look = None
        if estimate_us is None:
            look = self._graph_of(subject, 1)
            samples = look()
            estimate_us = min(samples)
            if estimate_us > max(2 * best_us, _GRAPH_US / 5):  # A closer look would gain 1% of accuracy, for nothing.
                return lambda: samples
        calls = max(1, min(round(_GRAPH_US / estimate_us), subject.sets if subject.in_place else MAX_CALLS))
        return look if look is not None and calls == 1 else self._graph_of(subject, calls)

    def read_control(self) -> tuple[float, float]:
        """Runs a fixed kernel on an idle stream. Gives the microseconds that it waited for the GPU, and that it ran."""
        start, end = self._control_events
        torch.cuda.synchronize()
        began = time.perf_counter()
        self._evictor.zero_()
        start.record()
        self._evictor.zero_()
        self._evictor.zero_()
        end.record()
        end.synchronize()
        whole_us = (time.perf_counter() - began) * 1e6
        ran_us = start.elapsed_time(end) * 1e3
        return whole_us - 1.5 * ran_us, ran_us

    def _graph_of(self, subject: Subject, calls: int) -> Look:
        def record() -> None:
            results: collections.deque[Any] = collections.deque(maxlen=subject.sets - 1)  # So that they rotate too.
            for number in range(calls):
                subject.bind(number % subject.sets)
                results.append(subject())

        graph = self._capture(record)
        before = subject.reset if subject.in_place else lambda: None
        self._time(graph.replay, 1, before)  # The first replay also uploads the graph.
        return lambda: [sample / calls for sample in self._time(graph.replay, 2, before)]

    def _capture(self, record: Callable[[], Any]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            graph.capture_begin(self._pool)
            try:
                record()
                graph.capture_end()
            except Exception as error:
                with contextlib.suppress(Exception):
                    graph.capture_end()
                if isinstance(error, torch.OutOfMemoryError):
                    raise
                raise Uncapturable(str(error).partition("\n")[0]) from None
        if any("Graph is empty" in str(warning.message) for warning in caught):
            raise NoGpuWork
        return graph

    def _time(self, run: Callable[[], Any], samples: int, before: Callable[[], None]) -> list[float]:
        time.sleep(max(0.0, self._rested_at - time.monotonic()))
        began = time.monotonic()
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(samples)]
        for start, end in events:
            before()
            # This also keeps the GPU busy while the host queues the work, so the launch is not timed.
            self._evictor.zero_()
            self._evictor.zero_()
            start.record()
            run()
            end.record()
        torch.cuda.synchronize()
        ended = time.monotonic()
        self._rested_at = max(self._rested_at, began - _BURST_S) + 2 * min(ended - began, _LONGEST_REST_S)
        return [start.elapsed_time(end) * 1e3 for start, end in events]


class Copy:
    """The floor: an elementwise pass that reads and writes `moved_bytes` in all."""

    in_place = False

    def __init__(self, moved_bytes: int, sets: int) -> None:
        self.sets = sets
        elements = max(1, moved_bytes // 8)
        self._rows = torch.rand(sets, 2, elements + -elements % 64, dtype=torch.float32, device="cuda")
        self._rows = self._rows[:, :, :elements]
        self.bind(0)
        self()

    def reset(self) -> None:
        pass

    def bind(self, number: int) -> None:
        self._source, self._destination = self._rows[number]

    def __call__(self) -> None:
        torch.neg(self._source, out=self._destination)  # copy_ would go to the copy engine, not to a kernel.
