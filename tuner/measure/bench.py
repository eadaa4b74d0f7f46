"""The worker that runs configs: on the GPU, or on the CPU with Triton's interpreter in the GPU's place."""

from __future__ import annotations

import contextlib
import gc
import math
import statistics
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from tuner.errors import TunerError
from tuner.measure import cache, timing, torch_state, triton_api
from tuner.measure.cargo import Cargo
from tuner.measure.case import Case, NoiseFault
from tuner.measure.job import DISTURBED, Candidate, Job, Outcome
from tuner.measure.machine import waking
from tuner.measure.parcel import Parcel, pack
from tuner.measure.verify import Expectation
from tuner.measure.watch import Watch, throttle_of
from tuner.measure.worker import notify

CLEAR_LOSS = 1.15
"""A config this much slower than the best gets no second look."""

_UNREPEATABLE = (
    "it differs from its own first result, so it is random or keeps state that is no tensor yet; if a first call sets "
    "that up, as an optimiser's does, call it once before tuning"
)
_INTERPRETED = "checked in the interpreter"
_FEWEST_ROUNDS, _FINAL_ROUNDS = 3, 8
_SLOW_LOOK_US = 500_000


@dataclass
class _Subject:
    call: Callable[[], Any]
    case: Case
    expectation: Expectation

    def __post_init__(self) -> None:
        self.sets = self.case.buffers.sets
        self.in_place = self.expectation.updated_bytes > 0

    def reset(self) -> None:
        self.case.buffers.reset(self.case.buffers.original, all_sets=True)

    def bind(self, number: int) -> None:
        self.case.buffers.bind(number)

    def __call__(self) -> Any:
        return self.call()


def _is_won(samples: Sequence[Sequence[float]]) -> bool:
    """True if every sample of one finalist is faster than every sample of the others."""
    leader, *others = sorted(samples, key=min)
    return all(max(leader) < min(each) for each in others)


class Bench:
    """In each method, `reference` is the config that results are compared with, or None for the op's reference."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._on_gpu = job.device != "cpu"
        self._cases: dict[bool, Case] = {}
        self._moved_bytes = job.moved_bytes
        self._floor_us: float | None = None
        self._was_disturbed = False
        torch_state.adopt(job.torch_state)
        torch_state.adopt_threads(job.threads)
        if self._on_gpu:
            cache.track()
            torch.cuda.init()
            self._driver = threading.Thread(target=triton_api.start_driver)
            self._driver.start()
            waking(job.device).join()
            torch.cuda.set_device(job.device)
            triton_api.use_allocator(lambda size: torch.empty(size, dtype=torch.uint8, device=job.device))
            self._stopwatch = timing.Stopwatch()
            self._watch = Watch(self._stopwatch.read_control, throttle_of(job.device))

    def close(self) -> None:
        on_gpu = self._on_gpu
        vars(self).clear()
        gc.collect()
        if on_gpu:
            torch.cuda.empty_cache()

    def prepare(self, run_reference: bool) -> None:
        """Make the inputs and run the reference while the first configs compile."""
        case = self._case(False)
        if run_reference:
            self._expect(case, None)

    def look_around(self) -> Outcome:
        """Its reason says what would disturb a timing now."""
        return Outcome("ok", self._disturbance())

    def record(self, candidate: Candidate) -> tuple[Parcel, Cargo] | Outcome:
        """The launches that a config makes on real tensors. None of them is carried out."""
        case = self._case(False)
        launches: list[triton_api.Launch] = []
        notify("running")
        try:
            case.buffers.reset(case.buffers.original)
            with triton_api.intercept(lambda launch, proceed: launches.append(launch)):
                case.call(candidate)()
            case.synchronize()
        except (Exception, SystemExit) as error:
            if (failure := self._failure(error)).spoiled or not launches:
                return failure
        case.buffers.changed(case.buffers.original)
        parcel, tensors = pack(launches)
        return parcel, Cargo.describing(tensors)

    def side(self, candidate: Candidate, leaders: Sequence[Candidate], small: bool) -> int | Outcome:
        """The index of the first leader that a config agrees with, or their number if it agrees with none."""
        case = self._case(small)
        try:
            for index, leader in enumerate(leaders):
                expectation = case.expectation(leader)
                notify("running")
                verdict = case.check(candidate, leader)
                if verdict.strayed:
                    return Outcome("wrong", verdict.problem, spoiled=True)
                if not verdict.problem and not (
                    expectation.may_be_partial and case.expectation(candidate).check(case.call(leader)).problem
                ):
                    return index
            case.expectation(candidate)
        except TunerError:
            raise
        except (Exception, SystemExit) as error:
            return self._failure(error)
        return len(leaders)

    def interpret(self, candidate: Candidate, reference: Candidate | None) -> Outcome:
        """Check a kernel's body in the interpreter. It proves nothing of speed, so nothing is timed."""
        case = self._case(True)
        expectation = self._expect(case, reference)
        notify("running")
        try:
            verdict = case.check(candidate, reference)
        except (Exception, SystemExit) as error:
            return Outcome("compiled", f"not checked: the interpreter raised {triton_api.error_text(error)}")
        if not verdict.problem:
            return Outcome("compiled", _INTERPRETED, verdict.error, expectation.compares_something)
        coarse = [
            each for each in case.buffers.tensors if each.is_floating_point() and torch.finfo(each.dtype).eps > 1e-3
        ]
        if coarse and not verdict.strayed:
            return Outcome("compiled", f"not checked: the interpreter's {coarse[0].dtype} arithmetic is not a GPU's")
        return Outcome("wrong", f"in the interpreter, {verdict.problem}", verdict.error, True, spoiled=verdict.strayed)

    def measure(self, candidate: Candidate, reference: Candidate | None, best_us: float, eager: bool) -> Outcome:
        """Verify a config and, if it is right, time it for as long as it may be the best."""
        case = self._case(False)
        expectation = self._expect(case, reference)
        if self._on_gpu:
            self._driver.join()
        notify("running")
        try:
            verdict = case.check(candidate, reference)
            outcome = Outcome("wrong", verdict.problem, verdict.error, expectation.compares_something)
            if verdict.problem and candidate == reference and not verdict.strayed:
                outcome = replace(outcome, reason=f"{verdict.problem}; {_UNREPEATABLE}")
            if expectation.launched and not self._on_gpu and not verdict.problem:
                return replace(outcome, status="compiled", reason=_INTERPRETED)
            if not verdict.problem:
                self._size_up(case, expectation, verdict.result_bytes)
                notify("running")
                before = self._disturbance() if self._was_disturbed else ""
                look, method = self._look(_Subject(case.call(candidate), case, expectation), eager, None, best_us)
                samples = look()
                for _ in range(2):
                    if min(samples) < min(CLEAR_LOSS * best_us, _SLOW_LOOK_US):
                        notify("running")
                        samples += look()
                outcome = self._timed(
                    replace(outcome, status="ok", reason=self._disturbance() or before), samples, method
                )
            if not expectation.intact():
                return Outcome("crashed", "it writes far outside its tensors", spoiled=True)
            return replace(outcome, spoiled=verdict.strayed)
        except (Exception, SystemExit) as error:
            return self._failure(error)

    def race(
        self, finalists: Sequence[tuple[Candidate, float]], reference: Candidate | None, eager: bool, seconds: float
    ) -> list[Outcome] | tuple[int, Outcome]:
        """Time verified configs again in turns, so that a drift or a burst of other load hits them all alike.

        Each comes with its time so far. If one fails, this gives its index and its failure instead.
        """
        case = self._case(False)
        expectation = self._expect(case, reference)
        looks, samples = [], [list[float]() for _ in finalists]
        index = 0
        try:
            for index, (candidate, time_us) in enumerate(finalists):
                notify(index)
                verdict = expectation.check(case.call(candidate))
                if verdict.problem:
                    problem = f"on a second run, {verdict.problem}"
                    return index, Outcome("wrong", problem, verdict.error, True, spoiled=verdict.strayed)
                self._size_up(case, expectation, verdict.result_bytes)
                notify(index)
                looks.append(self._look(_Subject(case.call(candidate), case, expectation), eager, time_us))
            end, reasons = time.monotonic() + seconds, []
            for turn in range(_FINAL_ROUNDS):
                for step in range(len(looks)):
                    index = (turn + step) % len(looks)
                    notify(index)
                    samples[index] += looks[index][0]()
                reasons.append(self._disturbance())
                if time.monotonic() > end or (len(reasons) >= _FEWEST_ROUNDS and not any(reasons) and _is_won(samples)):
                    break
        except (Exception, SystemExit) as error:
            return index, self._failure(error)
        # A median is not moved by a burst that hits few of the rounds.
        outcome = Outcome("ok", max(reasons) if 3 * sum(map(bool, reasons)) > len(reasons) else "")
        return [self._timed(outcome, each, method) for each, (_, method) in zip(samples, looks, strict=True)]

    def _disturbance(self) -> str:
        trouble = self._watch.trouble() if self._on_gpu else ""
        self._was_disturbed = bool(trouble)
        return trouble and DISTURBED + trouble

    def _case(self, small: bool) -> Case:
        workload = self._job.small_workload if small else None
        key = workload is not None
        if key not in self._cases:
            self._cases[key] = Case(self._job, workload or self._job.workload)
        return self._cases[key]

    def _expect(self, case: Case, reference: Candidate | None) -> Expectation:
        try:
            expectation = case.expectation(reference)
        except TunerError:
            raise
        except (Exception, SystemExit) as error:
            who = "the reference" if reference is None else f"{reference}, which stands in for a reference,"
            raise TunerError(f"{who} fails on {self._job.workload.name}: {triton_api.error_text(error)}") from None
        if reference is None and not expectation.has_result:
            raise TunerError(
                "the reference returns no tensor or number and writes no tensor; make it return its result"
            )
        return expectation

    def _size_up(self, case: Case, expectation: Expectation, result_bytes: int) -> None:
        """With the first right result the workload's size is known: make the sets and measure the floor."""
        footprint = case.argument_bytes + result_bytes
        if self._moved_bytes is None:
            self._moved_bytes = footprint + expectation.updated_bytes
        if not self._on_gpu or self._floor_us is not None:
            return
        notify("measuring the floor", is_setup=True)
        stopwatch = self._stopwatch
        # A copy far larger than L2 runs at a steady rate, so the floor of a huge workload needs no huge buffers.
        copied = min(self._moved_bytes, 32 * stopwatch.l2_bytes, stopwatch.spare_bytes)
        look = stopwatch.graph_look(timing.Copy(copied, stopwatch.sets_for(copied, in_place=False)))
        self._floor_us = statistics.median(look() + look() + look()) * max(1.0, self._moved_bytes / max(copied, 1))
        notify("running")
        footprint = max(footprint, case.buffers.copied_bytes)
        case.buffers.grow(stopwatch.sets_for(footprint, in_place=expectation.updated_bytes > 0))

    def _look(
        self, subject: _Subject, eager: bool, estimate_us: float | None, best_us: float = math.inf
    ) -> tuple[timing.Look, str]:
        """A way to time a call, and its name."""
        if self._on_gpu and eager:
            return self._stopwatch.eager_look(subject), "eager"
        if self._on_gpu:
            with contextlib.suppress(timing.NoGpuWork):
                return self._stopwatch.graph_look(subject, estimate_us, best_us), "graph"
        return timing.cpu_look(subject, subject.case.synchronize), "cpu"

    def _timed(self, outcome: Outcome, samples: list[float], method: str) -> Outcome:
        moved_bytes = self._moved_bytes or None
        return replace(
            outcome, samples_us=tuple(samples), timing=method, moved_bytes=moved_bytes, floor_us=self._floor_us
        )

    def _failure(self, error: BaseException) -> Outcome:
        if isinstance(error, NoiseFault):
            raise error
        reason = triton_api.error_text(error)
        if isinstance(error, timing.Uncapturable):
            return Outcome("raised", str(error), spoiled=True, uncapturable=True)
        try:
            if self._on_gpu:
                torch.cuda.synchronize()
        except Exception as fault:
            return Outcome("crashed", str(fault).partition("\n")[0], spoiled=True)
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in reason:
            return Outcome("out_of_memory", reason, spoiled=True)
        if self._on_gpu:
            cache.check_room(reason)
        if triton_api.is_resource_error(error):
            return Outcome("too_large", reason)
        return Outcome("compile_error" if triton_api.is_compiler_error(error) else "raised", reason)
