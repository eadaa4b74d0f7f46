"""The caller's side of one workload: each method blocks on a worker, and turns its death or hang into a status."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from tuner.errors import TunerError
from tuner.measure.crew import Hand, Shift
from tuner.measure.job import COMPILING, DISTURBED, REFERENCE, Build, Candidate, Job, Machine, Outcome
from tuner.measure.worker import ATTEMPTS, SETUP_TIMEOUT_S, Lost

GAVE_UP = "its compile ran far longer than the others"

_ASSEMBLER_KILLED = "failed with error code -9"
_NODES_A_CONFIG_MAY_COST = 2
_POLL_S = 0.1
_LOOKS_AFTER_TROUBLE = 3

_log = logging.getLogger("tuner")
_T = TypeVar("_T")


def probe(worker: Hand, device: str) -> Machine:
    """Ask the worker that would time on `device` what it is."""
    machine: Machine = ask_about(worker, device, "describe")
    return machine


def ask_about(worker: Hand, device: str, question: str) -> Any:
    try:
        return worker.call(("tuner.measure.machine:Probe", device), question)
    except Lost as lost:
        raise TunerError(f"cannot start a worker on {device}: {lost.detail or lost.how}") from None


def timeout_suffix(timeout_s: float) -> str:
    return f"took more than {timeout_s:g} s"


class Lab:
    def __init__(self, shift: Shift, job: Job, *, timeout_s: float, notices: set[str]) -> None:
        self.job, self.shift = job, shift
        self.on_gpu = job.device != "cpu"
        self._compiler = ("tuner.measure.compiler:Compiler", job)
        self._bench = ("tuner.measure.bench:Bench", job)
        self.built_ahead: Mapping[Candidate, Build] = {}
        self._timeout_s = timeout_s
        self._notices = notices
        self._binaries: dict[Candidate, tuple[Hand, Sequence[str]]] = {}
        """Who built each config, and its keys in that cache."""
        self._wait_left_s = shift.crew.quiet_wait_s

    def say_once(self, message: str) -> None:
        with self.shift.crew.change:
            if message not in self._notices:
                self._notices.add(message)
                _log.warning("%s", message)

    def sources(self) -> tuple[dict[str, str], str]:
        def ask() -> tuple[dict[str, str], str]:
            with self.shift.compiler() as worker:
                sources: tuple[dict[str, str], str] = worker.call(self._compiler, "sources")
            return sources

        try:
            return _on_some_node(ask, ATTEMPTS)
        except Lost as lost:
            raise TunerError(f"a worker could not load the function: {lost.detail or lost.how}") from None

    def prepare(self, *, has_reference: bool) -> None:
        try:
            self._run("prepare", has_reference and self.on_gpu, timeout_s=SETUP_TIMEOUT_S)
        except Lost as lost:
            self._failure(lost, None)

    def build_on_meta(self, candidate: Candidate, is_too_long: Callable[[float], bool] | None = None) -> Build:
        return self._compile(candidate, is_too_long, "build", candidate)

    def build(self, candidate: Candidate, is_too_long: Callable[[float], bool] | None = None) -> Build:
        """`is_too_long` is asked with the seconds of a compile so far, and may have it abandoned."""
        build = self.built_ahead.get(candidate) or self.build_on_meta(candidate, is_too_long)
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
        build = self._compile(candidate, is_too_long, "build_recorded", *recorded)
        if build.kernels or build.status:
            self.say_once(
                f"{candidate.variant} does not run on meta tensors, so its launches are recorded on real ones before "
                "they are compiled. That is slower, and duplicates go unnoticed."
            )
        return build

    def side(self, candidate: Candidate, leaders: Sequence[Candidate], *, small: bool) -> int | Outcome:
        try:
            side: int | Outcome = self._run("side", candidate, leaders, small, needs=[candidate, *leaders])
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
        self,
        finalists: Sequence[tuple[Candidate, float]],
        reference: Candidate | None,
        *,
        eager: bool,
        seconds: float,
        device_id: str,
    ) -> list[Outcome] | tuple[int, Outcome]:
        """All on one device: that of `device_id`, if it is there."""
        needs = [reference, *(each for each, _ in finalists)]
        try:
            result: list[Outcome] | tuple[int, Outcome] = self._run(
                "race", finalists, reference, eager, seconds, needs=needs, device_id=device_id
            )
        except Lost as lost:
            if lost.how == "node_lost" or lost.was_killed:
                return []  # No finalist is known to be at fault, and each has passed before.
            return lost.stage if isinstance(lost.stage, int) else 0, self._failure(lost, reference)
        return result

    def await_quiet(self) -> bool:
        """Whether a device is undisturbed now, or becomes so within the time left for waiting."""
        needed = 1
        while True:
            try:
                # Once it has been seen busy, its clocks need a moment to recover.
                needed = _LOOKS_AFTER_TROUBLE if self._run("look_around").reason else needed - 1
            except Lost:
                return False
            if not needed:
                return True
            if self._wait_left_s <= 0:
                self.shift.crew.quiet_wait_s = 0.0
                return False
            time.sleep(_POLL_S)
            self._wait_left_s -= _POLL_S

    def _compile(
        self, candidate: Candidate, is_too_long: Callable[[float], bool] | None, method: str, *args: Any
    ) -> Build:
        give_up = is_too_long and partial(_compiles_too_long, is_too_long)
        start = time.monotonic()

        def ask() -> Build:
            nonlocal start
            with self.shift.compiler() as worker:
                start = time.monotonic()
                for _ in range(ATTEMPTS):
                    build: Build = worker.call(self._compiler, method, *args, timeout=self._timeout_s, give_up=give_up)
                    if _ASSEMBLER_KILLED not in build.reason:
                        break
            if worker.node:
                self._binaries[candidate] = worker, build.cached
            return build

        try:
            # One attempt more than a run gets, so that the bystanders of a config that fells nodes are not blamed.
            return _on_some_node(ask, _NODES_A_CONFIG_MAY_COST + 1)
        except Lost as lost:
            if lost.how == "cancelled":
                return Build("abandoned", "the budget ran out")
            if lost.how == "gave_up":
                return Build("abandoned", GAVE_UP, compile_s=time.monotonic() - start)
            if lost.how == "timeout":
                doing = "compiling" if lost.stage == COMPILING else "the call"
                return Build("timeout", f"{doing} {timeout_suffix(self._timeout_s)}")
            if lost.how == "node_lost":
                return Build("crashed", lost.detail)
            return Build("compile_error", lost.detail) if lost.stage == COMPILING else Build(needs_real_tensors=True)

    def _outcome(self, method: str, candidate: Candidate, reference: Candidate | None, *args: Any) -> Outcome:
        try:
            outcome: Outcome = self._run(method, candidate, reference, *args, needs=[candidate, reference])
        except Lost as lost:
            return self._failure(lost, reference)
        return outcome

    def _run(
        self,
        method: str,
        *args: Any,
        needs: Sequence[Candidate | None] = (),
        device_id: str = "",
        timeout_s: float | None = None,
    ) -> Any:
        def ask() -> Any:
            with self.shift.runner(device_id) as runner:
                for source, keys in (self._binaries[each] for each in needs if each and each in self._binaries):
                    runner.fetch(source, keys)
                try:
                    result = runner.call(self._bench, method, *args, timeout=timeout_s or self._timeout_s)
                except Lost as lost:
                    if self.on_gpu and lost.how in ("died", "timeout"):
                        runner.keep_spare(self.job.device)
                    raise
                if isinstance(result, list):
                    return [self._taken_from(runner, each) for each in result]
                if isinstance(result, tuple) and isinstance(result[-1], Outcome):
                    return result[0], self._taken_from(runner, result[-1])
                return self._taken_from(runner, result) if isinstance(result, Outcome) else result

        return _on_some_node(ask, _NODES_A_CONFIG_MAY_COST)

    def _taken_from(self, runner: Hand, outcome: Outcome) -> Outcome:
        """Act on what an outcome says of its worker and its device."""
        if outcome.spoiled:
            if self.on_gpu and outcome.status in ("crashed", "wrong"):
                runner.keep_spare(self.job.device)
            runner.stop()
        if outcome.status == "ok":
            note = self.shift.disturbed.add if outcome.reason.startswith(DISTURBED) else self.shift.disturbed.discard
            note(runner)
        return replace(outcome, device_id=self.shift.crew.runners.get(runner, ""))

    def _failure(self, lost: Lost, reference: Candidate | None) -> Outcome:
        if lost.how == "cancelled":
            return Outcome("abandoned", "the sweep was stopped")
        reason = f"running {timeout_suffix(self._timeout_s)}" if lost.how == "timeout" else lost.detail
        if lost.in_setup or (lost.stage == REFERENCE and reference is not None):
            doing = f"running {reference}, which stands in for a reference," if reference else lost.stage
            raise TunerError(f"{doing or 'starting a worker'} failed on {self.job.workload.name}: {reason}")
        return Outcome("timeout" if lost.how == "timeout" else "crashed", reason)


def _compiles_too_long(is_too_long: Callable[[float], bool], stage: Any, elapsed_s: float) -> bool:
    return stage == COMPILING and is_too_long(elapsed_s)


def _on_some_node(ask: Callable[[], _T], attempts: int) -> _T:
    """A lost node's work goes to another. Only a node that had begun the work counts as an attempt."""
    while True:
        try:
            return ask()
        except Lost as lost:
            attempts -= not lost.in_setup
            if lost.how != "node_lost" or not attempts:
                raise
