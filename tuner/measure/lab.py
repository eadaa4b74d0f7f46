"""The caller's side of one workload: each method blocks on a worker, and turns its death or hang into a status."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from tuner.errors import TunerError
from tuner.measure.job import COMPILING, REFERENCE, Build, Candidate, Job, Machine, Outcome
from tuner.measure.pool import Pool
from tuner.measure.worker import Lost

GAVE_UP = "its compile ran far longer than the others"

_log = logging.getLogger("tuner")


def probe(pool: Pool, device: str) -> Machine:
    """Ask the worker that would time on `device` what it is."""
    worker = pool.cpu if device == "cpu" else pool.gpu
    try:
        machine: Machine = worker.call(("tuner.measure.machine:Probe", device), "describe")
    except Lost as lost:
        raise TunerError(f"cannot start a worker on {device}: {lost.detail or lost.how}") from None
    return machine


def timeout_suffix(timeout_s: float) -> str:
    return f"took more than {timeout_s:g} s"


class Lab:
    def __init__(self, pool: Pool, job: Job, *, timeout_s: float, notices: set[str]) -> None:
        self.job = job
        self.compilers = len(pool.compilers)
        self.on_gpu = job.device != "cpu"
        self._pool = pool
        self._runner = pool.gpu if self.on_gpu else pool.cpu
        self._compiler = ("tuner.measure.compiler:Compiler", job)
        self._bench = ("tuner.measure.bench:Bench", job)
        self._timeout_s = timeout_s
        self._notices = notices

    def say_once(self, message: str) -> None:
        if message not in self._notices:
            self._notices.add(message)
            _log.warning("%s", message)

    def sources(self) -> tuple[dict[str, str], str]:
        try:
            with self._pool.compiler() as worker:
                sources: tuple[dict[str, str], str] = worker.call(self._compiler, "sources")
        except Lost as lost:
            raise TunerError(f"a worker could not load the function: {lost.detail or lost.how}") from None
        return sources

    def prepare(self, *, has_reference: bool) -> None:
        try:
            self._runner.call(self._bench, "prepare", has_reference and self.on_gpu)
        except Lost as lost:
            self._failure(lost, None)

    def build(self, candidate: Candidate, is_too_long: Callable[[float], bool] | None = None) -> Build:
        """`is_too_long` is asked with the seconds of a compile so far, and may have it abandoned."""
        build = self._compile("build", is_too_long, candidate)
        if not build.needs_real_tensors:
            return build
        try:
            recorded = self._run("record", candidate)
        except Lost as lost:
            failure = self._failure(lost, None)
            # With its launches skipped, a function may die of their garbage. Running it for real settles that.
            return Build() if failure.status == "crashed" else Build(failure.status, failure.reason)
        if isinstance(recorded, Outcome):
            return Build()
        build = self._compile("build_recorded", is_too_long, *recorded)
        if build.kernels or build.status:
            self.say_once(
                f"{candidate.variant} does not run on meta tensors, so its launches are recorded on real ones before "
                "they are compiled. That is slower, and duplicates go unnoticed."
            )
        return build

    def side(self, candidate: Candidate, leaders: Sequence[Candidate], *, small: bool) -> int | Outcome:
        try:
            side: int | Outcome = self._run("side", candidate, leaders, small)
        except Lost as lost:
            return self._failure(lost, None)
        return side

    def interpret(self, candidate: Candidate, reference: Candidate | None) -> Outcome:
        return self._outcome("interpret", candidate, reference)

    def measure(self, candidate: Candidate, reference: Candidate | None, *, best_us: float, eager: bool) -> Outcome:
        outcome = self._outcome("measure", candidate, reference, best_us, eager)
        if not outcome.uncapturable:
            return outcome
        retried = self._outcome("measure", candidate, reference, best_us, True)
        if retried.status == "ok":
            self.say_once(
                f"{candidate.variant} cannot be captured in a CUDA graph ({outcome.reason}), so its workload is timed "
                "with events around single calls, which inflates short times."
            )
        return retried

    def race(
        self, finalists: Sequence[tuple[Candidate, float]], reference: Candidate | None, *, eager: bool, seconds: float
    ) -> list[Outcome] | tuple[int, Outcome]:
        try:
            result: list[Outcome] | tuple[int, Outcome] = self._run("race", finalists, reference, eager, seconds)
        except Lost as lost:
            return lost.stage if isinstance(lost.stage, int) else 0, self._failure(lost, reference)
        return result

    def cancel(self, *, running_too: bool) -> None:
        """From any thread: end the compiles in flight, and refuse new ones until `resume`."""
        for worker in self._pool.workers if running_too else self._pool.compilers:
            worker.cancel()

    def resume(self) -> None:
        for worker in self._pool.workers:
            worker.resume()

    def _compile(self, method: str, is_too_long: Callable[[float], bool] | None, *args: Any) -> Build:
        def give_up(stage: Any, elapsed_s: float) -> bool:
            return stage == COMPILING and is_too_long is not None and is_too_long(elapsed_s)

        start = time.monotonic()
        try:
            with self._pool.compiler() as worker:
                build: Build = worker.call(self._compiler, method, *args, timeout=self._timeout_s, give_up=give_up)
        except Lost as lost:
            if lost.how == "cancelled":
                return Build("abandoned", "the budget ran out")
            if lost.how == "gave_up":
                return Build("abandoned", GAVE_UP, compile_s=time.monotonic() - start)
            if lost.how == "timeout":
                doing = "compiling" if lost.stage == COMPILING else "the call"
                return Build("timeout", f"{doing} {timeout_suffix(self._timeout_s)}")
            return Build("compile_error", lost.detail) if lost.stage == COMPILING else Build(needs_real_tensors=True)
        return build

    def _outcome(self, method: str, candidate: Candidate, reference: Candidate | None, *args: Any) -> Outcome:
        try:
            outcome: Outcome = self._run(method, candidate, reference, *args)
        except Lost as lost:
            return self._failure(lost, reference)
        return outcome

    def _run(self, method: str, *args: Any) -> Any:
        with self._runner.turn:
            result = self._runner.call(self._bench, method, *args, timeout=self._timeout_s)
            outcome = result[-1] if isinstance(result, tuple) else result
            if isinstance(outcome, Outcome) and outcome.spoiled:
                self._runner.stop()
        return result

    def _failure(self, lost: Lost, reference: Candidate | None) -> Outcome:
        if lost.how == "cancelled":
            return Outcome("abandoned", "the sweep was stopped")
        reason = lost.detail if lost.how == "died" else f"running {timeout_suffix(self._timeout_s)}"
        if lost.in_setup or (lost.stage == REFERENCE and reference is not None):
            doing = f"running {reference}, which stands in for a reference," if reference else lost.stage
            raise TunerError(f"{doing or 'starting a worker'} failed on {self.job.workload.name}: {reason}")
        return Outcome("crashed" if lost.how == "died" else "timeout", reason)
