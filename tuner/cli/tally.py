"""A job's events, gathered for its progress display and its summary."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from tuner.measure.job import Candidate
from tuner.records import UNJUDGED, Event, Funnel, Reused, Skipped, Trial

_NOT_FAILED = ("ok", *UNJUDGED)


def tally_for(gpu: str, tallies: list[Tally]) -> Tally:
    """A job has a tally for each GPU model. It starts with one, which goes to the first model that is heard of."""
    first = tallies[0]
    first.gpu = first.gpu or gpu
    if gpu and all(each.gpu != gpu for each in tallies):
        tallies.append(Tally(first.op, first.planned, first.winners_only, gpu=gpu))
    return next((each for each in tallies if each.gpu == gpu), first)


@dataclass
class WorkloadTally:
    number: int
    funnels: dict[str, Funnel] = field(default_factory=dict)
    trials: dict[Candidate, Trial] = field(default_factory=dict)
    reused: set[Candidate] = field(default_factory=set)
    best: Trial | None = None

    @property
    def valid(self) -> int:
        return sum(funnel.valid for funnel in self.funnels.values())

    def add(self, trial: Trial, *, reused: bool) -> None:
        key = Candidate(trial.variant, dict(trial.config))
        replaces_best = self.best is not None and self.trials.get(key) is self.best
        self.trials[key] = trial
        if reused:
            self.reused.add(key)
        else:
            self.reused.discard(key)
        rivals = self.trials.values() if replaces_best else (self.best, trial)
        timed = [each for each in rivals if each is not None and each.status == "ok"]
        self.best = min(timed, key=lambda each: each.time_us or 0.0, default=None)


@dataclass
class Tally:
    op: str
    planned: list[str]
    """The names of the job's workloads, whether or not the sweep gets to them."""
    winners_only: bool = False
    """The sweep was given winners to time, so the rest of the space is not waiting for a search."""
    workloads: dict[str, WorkloadTally] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    gpu: str = ""

    def add(self, event: Event) -> None:
        match event:
            case Skipped():
                self.skipped.append(event)
            case Funnel():
                self._workload(event.workload).funnels[event.variant] = event
            case Reused(trial):
                self._workload(trial.workload).add(trial, reused=True)
            case Trial():
                self._workload(event.workload).add(event, reused=False)

    def _workload(self, name: str) -> WorkloadTally:
        return self.workloads.setdefault(name, WorkloadTally(len(self.workloads) + 1))

    def trials(self) -> list[Trial]:
        return [trial for workload in self.workloads.values() for trial in workload.trials.values()]

    def funnel(self) -> dict[str, Any]:
        """Where every enumerated config ended up."""
        funnels = [funnel for workload in self.workloads.values() for funnel in workload.funnels.values()]
        trials = self.trials()
        statuses = Counter(trial.status for trial in trials)
        rejected = Counter[str]()
        for funnel in funnels:
            rejected += Counter(funnel.rejected)
        valid = sum(funnel.valid for funnel in funnels)
        reused = sum(len(workload.reused) for workload in self.workloads.values())
        rest = max(valid - len(trials), 0)
        return {
            "enumerated": sum(funnel.enumerated for funnel in funnels),
            "rejected": dict(rejected),
            "valid": valid,
            "not_tried": 0 if self.winners_only else rest,
            "left_out": rest if self.winners_only else 0,
            "duplicates": statuses["duplicate"],
            "abandoned": statuses["abandoned"],
            "failed": {status: number for status, number in statuses.most_common() if status not in _NOT_FAILED},
            "compiled": statuses["compiled"],
            "interpreted": sum(trial.status == "compiled" and trial.error is not None for trial in trials),
            "timed": statuses["ok"],
            "measured": len(trials) - reused,
            "reused": reused,
        }

    def commonest_reasons(self, status: str, most: int = 3) -> list[tuple[str, int]]:
        """Reasons that differ only in their numbers count as one, and the first stands for them all."""
        without_digits = str.maketrans("", "", "0123456789.,+-")
        alike: dict[str, list[str]] = {}
        for trial in self.trials():
            if trial.status == status:
                reason = " ".join(trial.reason.split())
                alike.setdefault(reason.translate(without_digits), []).append(reason)
        return [(reasons[0], len(reasons)) for reasons in sorted(alike.values(), key=len, reverse=True)[:most]]
