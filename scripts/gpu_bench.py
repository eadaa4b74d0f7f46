"""What the ops' benchmarks share: three clocks, Inductor as a peer, and workers that compile side by side.

A *call* is a function and its arguments. Each clock takes calls by name, times them in turns, and gives each one's
median in microseconds.
"""

import functools
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import torch

from tuner.measure import timing

_ROUNDS, _BURSTS = 5, 15
_BURST_S, _MOST_CALLS = 0.005, 200
_worker = {}


def graph_us(calls, moved_bytes):
    """The GPU's time in a CUDA graph, over inputs that rotate through more than L2. "floor" copies as many bytes."""
    stopwatch = _stopwatch()
    sets = stopwatch.sets_for(moved_bytes, in_place=False)
    subjects = {name: _Rotation(*call, sets) for name, call in calls.items()}
    subjects["floor"] = timing.Copy(moved_bytes, sets)
    looks = {name: stopwatch.graph_look(subject) for name, subject in subjects.items()}
    rounds = [{name: look() for name, look in looks.items()} for _ in range(_ROUNDS)]
    return {name: statistics.median(sample for each in rounds for sample in each[name]) for name in looks}


def eager_us(calls):
    """Wall time in a run of eager calls, which the slower of the host and the GPU sets."""
    return _bursts(calls, torch.cuda.synchronize)


def host_us(calls):
    """The time that the host takes to queue an eager call."""
    return _bursts(calls, lambda: None)


def _bursts(calls, wait):
    def seconds(function, arguments, count):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            function(*arguments)
        wait()
        return (time.perf_counter() - start) / count

    once = {name: min(seconds(*call, 1) for _ in range(3)) for name, call in calls.items()}
    counts = {name: min(_MOST_CALLS, 1 + int(_BURST_S / once[name])) for name in calls}
    rounds = [{name: seconds(*call, counts[name]) for name, call in calls.items()} for _ in range(_BURSTS)]
    return {name: statistics.median(each[name] for each in rounds) * 1e6 for name in calls}


_stopwatch = functools.cache(timing.Stopwatch)


class _Rotation:
    """A call on copies of its tensors in turn, as `Stopwatch` wants it."""

    in_place = False

    def __init__(self, function, arguments, sets):
        self.sets, self._function = sets, function
        self._copies = [[_copy(each) for each in arguments] for _ in range(sets)]
        function(*self._copies[0])  # On the stopwatch's stream, for which cuBLAS has no workspace yet.

    def reset(self):
        pass

    def bind(self, number):
        self._arguments = self._copies[number]

    def __call__(self):
        return self._function(*self._arguments)


def _copy(value):
    """A tensor keeps its strides, padding included."""
    if not isinstance(value, torch.Tensor):
        return value
    return value.new_empty(0).set_(value.untyped_storage().clone(), value.storage_offset(), value.shape, value.stride())


def inductor(function):
    """Under max-autotune, which times its candidates only while no other worker's does."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    bench = _worker.setdefault("bench", CachingAutotuner.bench)

    def alone(*args, **kwargs):
        with _worker["lock"]:
            return bench(*args, **kwargs)

    CachingAutotuner.bench = alone
    torch._dynamo.config.recompile_limit = 64  # Cases share a lambda.
    return torch.compile(function, mode="max-autotune-no-cudagraphs", dynamic=False, fullgraph=True)


def side_by_side(tasks):
    """Runs tasks on all cores; each compiles, and returns a function that measures. Those then run one at a time.

    Gives what they return, or None for a task that failed.
    """
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "triton", "pandas"])
    lock, count = context.Lock(), min(len(tasks), len(os.sched_getaffinity(0)))
    pools = [ProcessPoolExecutor(1, context, _start, (lock,)) for _ in range(count)]
    prepared = [pools[number % count].submit(_prepare, number, task) for number, task in enumerate(tasks)]
    errors = [future.exception() for future in prepared]
    results = []
    for number, task in enumerate(tasks):
        try:
            if errors[number]:
                raise errors[number]
            results.append(pools[number % count].submit(_measure, number).result())
        except Exception as error:
            print(f"FAILED: {task}: {error!r}{error.__cause__ or ''}", file=sys.stderr)
            results.append(None)
    for pool in pools:
        pool.shutdown(wait=False)
    return results


def _start(lock):
    torch.set_num_threads(1)
    _worker["lock"] = lock


def _prepare(number, task):
    _worker[number] = task()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # All the workers share the GPU's memory.


def _measure(number):
    return _worker.pop(number)()
