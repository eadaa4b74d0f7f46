"""One workload's loop. Every core compiles while a worker on each device verifies and times what is built.

All decisions and records are made on the calling thread. The other threads only wait for workers.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from typing import Any

from tuner.engine.finals import run_finals
from tuner.engine.ledger import Ledger, duplicate_reason
from tuner.engine.majority import NO_MAJORITY, VOTERS, Vote
from tuner.engine.proposals import Proposals
from tuner.engine.retiming import disturbed, retime_disturbed, retime_graphs
from tuner.measure.job import Build, Candidate, Outcome
from tuner.measure.lab import Lab

_FIRST_BACKLOG = 3
_GRACE_S = 0.3
"""How long after the budget's end built configs are still run."""
_INTERPRETED_PROGRAMS = 2048
"""The interpreter takes milliseconds for each program of a grid."""


class Scheduler:
    def __init__(
        self, lab: Lab, ledger: Ledger, proposals: Proposals, *, has_reference: bool, default: Candidate | None
    ) -> None:
        self._lab, self._ledger, self._proposals = lab, ledger, proposals
        self._verified_by = "reference" if has_reference else "default" if default else "majority"
        self._reference = None if has_reference else default
        self._vote: Vote | None = None
        self._shift, crew = lab.shift, lab.shift.crew
        self._compiling = ThreadPoolExecutor(len(crew.compilers) or 1)
        self._running = ThreadPoolExecutor(len(crew.runners) or 1)
        self._needs_idle_cores = not lab.on_gpu and len(crew.runners) == 1
        self._builds: dict[Future[Any], Callable[[Any], None]] = {}
        self._runs: dict[Future[Any], Callable[[Any], None]] = {}
        self._voters: list[tuple[Candidate, Build]] = []
        """They are timed once the vote has ended."""
        self._cpu_calls: list[tuple[Candidate, Build]] = []
        """They are timed once the cores are idle."""
        self._originals: dict[Hashable, Candidate] = {}
        self._twins: dict[Candidate, list[tuple[Candidate, Build]]] = {}
        """Duplicates, which are recorded once their original has an outcome."""
        self._fresh: set[Candidate] = set()
        self._asked = 0
        self._deadline = math.inf
        self._stopped = self._timing_on_cpu = False
        self._eager = any(trial.timing == "eager" for trial in ledger.trials.values())

    def run(self, deadline: float) -> None:
        self._deadline = deadline
        self._resume()
        try:
            while self._advance():
                pass
            self._settle()
        finally:
            self._shift.cancel(running_too=True)
            self._compiling.shutdown(cancel_futures=True)
            self._running.shutdown(cancel_futures=True)

    def _settle(self) -> None:
        lab, ledger, reference = self._lab, self._ledger, self._reference
        if self._eager:
            self._fresh.update(retime_graphs(lab, ledger, reference))
        self._fresh.update(retime_disturbed(lab, ledger, reference, self._eager, self._deadline))
        run_finals(lab, ledger, self._fresh, reference, self._eager, self._deadline)
        if left := disturbed(ledger):
            lab.say_once(
                f"Some configs were {ledger.trials[left[0]].reason}, so their times may be too long. Their rows say "
                "so, and the next sweep into this store times them again."
            )

    def _resume(self) -> None:
        trials = self._ledger.trials
        for candidate, trial in trials.items():
            if trial.status != "duplicate":
                self._claim(self._kernel_key(candidate), candidate)
                self._claim(trial.launches or None, candidate)
        if self._verified_by == "majority":
            passed = [each for each, trial in trials.items() if trial.reference and trial.status in ("ok", "compiled")]
            entries = self._ledger.entries.values()
            configs = sum(each.space.size if each.only is None else len(each.only) for each in entries)
            self._vote = Vote(self._lab, passed, configs)
            self._reference = self._vote.incumbent

    def _advance(self) -> bool:
        """Start what can be started, wait for something to end, and act on it. False when nothing is left."""
        if not self._stopped and time.monotonic() > self._deadline and self._has_result():
            self._stopped = True
            self._shift.cancel(running_too=False)
        has_more = self._start_some()
        is_decided = self._vote is not None and self._vote.is_decided and not self._needs_idle_cores
        if self._voters and (is_decided or not (self._builds or self._runs)):
            self._end_vote()
            return True
        if self._cpu_calls and not self._builds:
            self._submit_all(self._cpu_calls)
            return True
        in_flight = self._builds | self._runs
        left = self._deadline - time.monotonic()
        done, _ = wait(in_flight, 0 if has_more else left if 0 < left < math.inf else None, FIRST_COMPLETED)
        for future in [each for each in in_flight if each in done]:
            (self._builds if future in self._builds else self._runs).pop(future)(future.result())
        self._timing_on_cpu &= bool(self._runs)
        return has_more or bool(in_flight)

    def _start_some(self) -> bool:
        """True if more could be started. Duplicates take no worker, so a run of them must not hold up the loop."""
        for _ in range(self._shift.compilers + 1):
            if not self._may_ask() or (candidate := self._proposals.ask()) is None:
                return False
            self._start(candidate)
        return True

    def _has_result(self) -> bool:
        """A budget too short for anything still yields a result for each variant, or the first wave's failures."""
        done = {each.variant for each, trial in self._ledger.trials.items() if trial.status in ("ok", "compiled")}
        wanted = {name for name, entry in self._ledger.entries.items() if entry.space and entry.only != []}
        return done >= wanted or len(self._ledger.trials) >= 2 * (len(wanted) + self._shift.compilers)

    def _may_ask(self) -> bool:
        if self._stopped or self._timing_on_cpu or len(self._builds) >= self._shift.compilers:
            return False
        if self._vote:
            may_wait = self._asked < VOTERS and (self._asked < 3 or time.monotonic() < self._deadline)
            return may_wait or not (self._voters or self._builds or self._runs)
        # A search learns late from results that wait in line, so the line is long only while the GPU starts up.
        backlog = max(self._shift.compilers, 2 * self._shift.runners - 1) * (1 if self._fresh else _FIRST_BACKLOG)
        return not self._cpu_calls and len(self._runs) < backlog

    def _start(self, candidate: Candidate) -> None:
        if original := self._claim(self._kernel_key(candidate), candidate):
            self._duplicate(candidate, Build(), original)
            return
        if not self._asked:
            prepare = partial(self._lab.prepare, has_reference=self._verified_by == "reference")
            for _ in range(self._shift.runners):
                self._runs[self._running.submit(prepare)] = lambda _: None
        self._asked += 1
        if self._lab.on_gpu and self._is_baseline(candidate):
            self._built(candidate, Build())  # A Torch call has nothing to compile, and on meta tensors it is slow.
        else:
            patience = self._ledger.entries[candidate.variant].patience
            is_too_long = patience.is_spent if self._proposals.is_optional(candidate) else None
            self._builds[self._compiling.submit(self._lab.build, candidate, is_too_long)] = partial(
                self._built, candidate
            )

    def _built(self, candidate: Candidate, build: Build) -> None:
        if self._proposals.is_optional(candidate):
            leaders = (trial.compile_s for trial in self._ledger.leaders)
            self._ledger.entries[candidate.variant].patience.learn(build.compile_s, leaders)
        if build.status is not None:
            self._finish(candidate, build, Outcome(build.status, build.reason))
        elif original := self._claim(build.launches or None, candidate):
            self._duplicate(candidate, build, original)
        elif self._only_compiled(build) and self._too_large_to_interpret(build):
            self._finish(candidate, build, Outcome("compiled", "not checked: too large for the interpreter"))
        elif self._vote:
            cast = partial(self._vote.cast, candidate, small=self._only_compiled(build))
            self._runs[self._running.submit(cast)] = partial(self._voted, candidate, build)
        elif self._needs_idle_cores and not build.kernels:
            self._cpu_calls.append((candidate, build))
        else:
            self._submit(candidate, build)

    def _voted(self, candidate: Candidate, build: Build, failure: Outcome | None) -> None:
        if failure is None and self._vote is None:
            self._submit(candidate, build)  # It was decided without this one.
        elif failure is None:
            self._voters.append((candidate, build))
        elif self._only_compiled(build) and failure.status == "raised":
            self._finish(candidate, build, Outcome("compiled", f"not checked: the interpreter raised {failure.reason}"))
        else:
            self._finish(candidate, build, failure)

    def _end_vote(self) -> None:
        assert self._vote is not None
        incumbent, self._reference, self._vote = self._vote.incumbent, self._vote.winner(), None
        if incumbent and self._reference and self._reference != incumbent:
            for candidate in [each for each, trial in self._ledger.trials.items() if trial.reference]:
                self._ledger.amend(candidate, Outcome("abandoned", "a larger majority gives another result"))
                self._start(candidate)
        if self._reference is not None:
            self._submit_all(self._voters)
            return
        self._stopped = True
        self._lab.say_once(f"{self._lab.job.workload.name}: {NO_MAJORITY}")
        while self._voters:
            self._finish(*self._voters.pop(0), Outcome("wrong", NO_MAJORITY))

    def _submit_all(self, built: list[tuple[Candidate, Build]]) -> None:
        self._timing_on_cpu = self._needs_idle_cores
        while built:
            self._submit(*built.pop(0))

    def _submit(self, candidate: Candidate, build: Build) -> None:
        self._runs[self._running.submit(self._measure, candidate, build)] = partial(self._finish, candidate, build)

    def _measure(self, candidate: Candidate, build: Build) -> Outcome:
        """On a running thread."""
        if self._stopped and time.monotonic() > self._deadline + _GRACE_S and not self._is_baseline(candidate):
            return Outcome("abandoned", "the budget ran out")
        if self._only_compiled(build):
            return self._lab.interpret(candidate, self._reference)
        outcome = self._lab.measure(candidate, self._reference, best_us=self._ledger.best_us, eager=self._eager)
        if outcome.timing == "eager":
            self._eager = True
        return outcome

    def _finish(self, candidate: Candidate, build: Build, outcome: Outcome) -> None:
        trial = self._ledger.record(candidate, build, outcome, self._verified_by)
        if trial.status == "ok" and not trial.reference:
            self._lab.say_once(
                f"{candidate.variant} returns and writes nothing, or only NaN, so its configs cannot be verified."
            )
        self._fresh.add(candidate)
        self._proposals.tell(trial)
        for twin, its_build in self._twins.pop(candidate, []):
            self._duplicate(twin, its_build, candidate)

    def _duplicate(self, candidate: Candidate, build: Build, original: Candidate) -> None:
        trial = self._ledger.trials.get(original)
        if trial is None:
            self._twins.setdefault(original, []).append((candidate, build))
        elif trial.status == "abandoned":
            self._finish(candidate, build, Outcome("abandoned", trial.reason))
        else:
            reason = trial.reason if trial.status == "duplicate" else duplicate_reason(original)
            self._finish(candidate, replace(build, launches=trial.launches), Outcome("duplicate", reason))

    def _claim(self, key: Hashable | None, candidate: Candidate) -> Candidate | None:
        """The config that had this key first, if that is another."""
        original = candidate if key is None else self._originals.setdefault(key, candidate)
        return None if original == candidate else original

    def _kernel_key(self, candidate: Candidate) -> Hashable | None:
        key_of = self._ledger.entries[candidate.variant].variant.kernel_key
        return None if key_of is None else (candidate.variant, key_of(candidate.config, self._lab.job.arch))

    def _is_baseline(self, candidate: Candidate) -> bool:
        return self._ledger.entries[candidate.variant].variant.baseline

    def _only_compiled(self, build: Build) -> bool:
        return bool(build.kernels) and not self._lab.on_gpu

    def _too_large_to_interpret(self, build: Build) -> bool:
        return self._lab.job.small_workload is None and build.programs > _INTERPRETED_PROGRAMS
