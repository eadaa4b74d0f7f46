"""Running a sweep's workloads side by side: on every GPU model at once, and as many at a time as it has devices."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from math import ceil

from tuner.measure.crew import Crew, NodesLost, Shift
from tuner.op import Workload

Tune = Callable[[Shift, Workload, float], None]
"""Tunes a workload until a deadline."""


def run_lanes(plans: Mapping[Crew, Sequence[Workload]], tune: Tune, end: float) -> None:
    """A single lane runs on the calling thread. An error ends all lanes, but lost nodes only those of their model."""
    lanes = []
    for crew, workloads in plans.items():
        crew.waiting = len(workloads)
        lanes += [(crew, deque(workloads))] * min(len(workloads), len(crew.runners))
    if len(lanes) <= 1:
        for crew, queue in lanes:
            _lane(crew, queue, tune, end)
        return
    lost = None
    with ThreadPoolExecutor(len(lanes)) as threads:
        try:
            for lane in as_completed([threads.submit(_lane, crew, queue, tune, end) for crew, queue in lanes]):
                try:
                    lane.result()
                except NodesLost as error:
                    lost = error
        except BaseException:
            for crew in plans:
                crew.stop()
            raise
    if lost is not None:
        raise lost


def _lane(crew: Crew, queue: deque[Workload], tune: Tune, end: float) -> None:
    while queue:
        with crew.shift() as shift:
            with crew.change:
                if not queue:
                    return
                rounds = ceil(len(queue) / max(1, len(crew.runners)))
                workload = queue.popleft()
            now = time.monotonic()
            tune(shift, workload, now + (end - now) / rounds)
