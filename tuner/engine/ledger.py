"""The trials of one workload: which stored ones still count, and the making of new records."""

from __future__ import annotations

import hashlib
import heapq
import json
import math
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tuner.engine.majority import NO_MAJORITY
from tuner.engine.patience import Patience
from tuner.engine.settings import Settings
from tuner.measure.job import COMPILING, Build, Candidate, Job, Machine, Outcome
from tuner.measure.lab import GAVE_UP, timeout_suffix
from tuner.op import Variant
from tuner.records import Event, Funnel, Reused, Trial
from tuner.space import Config, Space

METHOD = 2
"""Raise it when verification or timing changes so that an old trial's verdict or time may not hold."""
_LEADERS = 5
_NOT_RUN = ("compile_error", "too_large", "compiled", "duplicate", "abandoned")


@dataclass(frozen=True)
class Entry:
    """A variant as it enters one workload."""

    variant: Variant
    space: Space
    source: str
    context: str
    patience: Patience
    only: Sequence[Config] | None = None
    """The configs to try in place of a search."""

    def admits(self, config: Mapping[str, Any]) -> bool:
        if self.only is not None:
            return config in self.only
        return config == self.variant.default or config in self.space


def context_of(source: str, shared_source: str, job: Job, machine: Machine, default: Candidate | None) -> str:
    """A digest of all that must match for a trial to be reused."""
    what = [source, shared_source, job.workload.options, job.tolerance, job.outputs, job.torch_state, str(default)]
    text = json.dumps([METHOD, machine.conditions(), job.arch.name, what], sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def duplicate_reason(original: Candidate) -> str:
    return f"the same launches as {original}"


def resolved(trials: Iterable[Trial]) -> dict[Candidate, Trial]:
    """The latest of one workload's trials for each candidate. A duplicate has the outcome of its original."""
    latest = {Candidate(each.variant, dict(each.config)): each for each in trials}
    originals = {duplicate_reason(candidate): each for candidate, each in latest.items()}
    return {
        candidate: replace(originals.get(own.reason, own), variant=own.variant, config=own.config, source=own.source)
        for candidate, own in latest.items()
    }


class Ledger:
    def __init__(
        self, op: str, job: Job, machine: Machine, entries: Mapping[str, Entry], emit: Callable[[Event], None]
    ) -> None:
        self.entries = entries
        self.trials: dict[Candidate, Trial] = {}
        self.given_up: list[Trial] = []
        """Stored trials that were abandoned for their slow compile. A search that picks and chooses skips them."""
        self.leaders: list[Trial] = []
        """The few fastest, in order."""
        self._times: dict[str, float | None] = {}
        self._job, self._machine, self._emit = job, machine, emit
        self._place: dict[str, Any] = {"op": op, "workload": job.workload.name, "gpu": machine.gpu}
        self._started = time.monotonic()

    @property
    def best_us(self) -> float:
        return min(map(_time, self.leaders), default=math.inf)

    def open(self, stored: Iterable[Trial], settings: Settings) -> None:
        """Announce the funnels, and take over the stored trials that a new measurement would only repeat."""
        for name, entry in self.entries.items():
            space = entry.space
            self._emit(
                Funnel(
                    **self._place,
                    variant=name,
                    arch=self._job.arch.name,
                    context=entry.context,
                    enumerated=space.cartesian,
                    rejected=space.rejected_as_applied,
                    valid=space.size,
                    recorded_at=time.time(),
                )
            )
        current = [
            trial
            for trial in stored
            if (found := self.entries.get(trial.variant)) is not None
            and trial.context == found.context
            and found.admits(trial.config)
        ]
        if settings.needs_verified and not any(
            each.reference and each.status in ("ok", "compiled") for each in current
        ):
            return
        self.given_up = [trial for trial in current if trial.reason == GAVE_UP]
        usable = {
            Candidate(trial.variant, dict(trial.config)): trial
            for trial in current
            if trial.status not in ("abandoned", "out_of_memory")
            and trial.reason != NO_MAJORITY
            and (trial.status != "timeout" or trial.reason.endswith(timeout_suffix(settings.timeout_s)))
        }
        originals = {duplicate_reason(each) for each, trial in usable.items() if trial.status != "duplicate"}
        for candidate, trial in usable.items():
            if trial.status != "duplicate" or trial.reason in originals:
                self._keep(candidate, trial)
                self._emit(Reused(trial))

    def record(self, candidate: Candidate, build: Build, outcome: Outcome, reference: str = "") -> Trial:
        entry = self.entries[candidate.variant]
        compiled = build.kernels or outcome.status in _NOT_RUN
        failed_on_cpu = self._job.device == "cpu" and not (compiled or outcome.reason.startswith(COMPILING))
        trial = Trial(
            **self._place,
            variant=candidate.variant,
            arch="cpu" if outcome.timing == "cpu" or failed_on_cpu else self._job.arch.name,
            config=candidate.config,
            status=outcome.status,
            reason=outcome.reason,
            compile_s=build.compile_s,
            smem_bytes=build.smem_bytes,
            registers=build.registers,
            spills=build.spills,
            error=outcome.error if outcome.compared else None,
            reference=reference if outcome.compared else "",
            baseline=entry.variant.baseline,
            options=self._job.workload.options,
            context=entry.context,
            source=entry.source,
            launches=build.launches,
            torch_version=self._machine.torch_version,
            triton_version=self._machine.triton_version,
            elapsed_s=time.monotonic() - self._started,
        )
        return self._add(candidate, trial, outcome)

    def amend(self, candidate: Candidate, outcome: Outcome, *, finalist: bool = False) -> None:
        """Replace a trial's timing with a later one, or with the failure that a later run ended in."""
        trial = self.trials[candidate]
        error = trial.error if outcome.error is None else outcome.error
        trial = replace(trial, status=outcome.status, reason=outcome.reason, error=error, finalist=finalist)
        self._add(candidate, trial, outcome)

    def time_of(self, trial: Trial) -> float | None:
        """A duplicate has the time of its original."""
        return self._times.get(trial.reason) if trial.status == "duplicate" else trial.time_us

    def timed(self) -> list[tuple[Candidate, float]]:
        """Fastest first."""
        pairs = [(each, trial.time_us) for each, trial in self.trials.items() if trial.time_us is not None]
        return sorted(pairs, key=lambda pair: pair[1])

    def _add(self, candidate: Candidate, trial: Trial, outcome: Outcome) -> Trial:
        samples = outcome.samples_us
        low, _, high = statistics.quantiles(samples, method="inclusive") if len(samples) > 1 else (0.0, 0.0, 0.0)
        trial = replace(
            trial,
            time_us=statistics.median(samples) if samples else None,
            spread_us=(high - low) / 2 if samples else None,
            samples=len(samples),
            timing=outcome.timing,
            moved_bytes=outcome.moved_bytes,
            floor_us=outcome.floor_us,
            device_id=outcome.device_id,
            recorded_at=time.time(),
        )
        self._keep(candidate, trial)
        self._emit(trial)
        return trial

    def _keep(self, candidate: Candidate, trial: Trial) -> None:
        previous, self.trials[candidate] = self.trials.get(candidate), trial
        self._times[duplicate_reason(candidate)] = trial.time_us
        rivals = self.trials.values() if any(each is previous for each in self.leaders) else [*self.leaders, trial]
        self.leaders = heapq.nsmallest(_LEADERS, (each for each in rivals if each.time_us is not None), key=_time)


def _time(trial: Trial) -> float:
    return trial.time_us or math.inf
