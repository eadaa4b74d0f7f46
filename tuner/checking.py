"""Verifies and times exported winners again, to learn whether they are still right and fast here."""

from __future__ import annotations

import json
import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from tuner import tuning
from tuner.applying.choosing import Judge, arch_named
from tuner.engine.ledger import duplicate_reason
from tuner.errors import TunerError
from tuner.measure.job import Arguments, Candidate
from tuner.op import Op, Workload
from tuner.records import Event, Funnel, Status, Trial
from tuner.space import Config, Space
from tuner.space.archs import ARCHS, DEFAULT_ARCH
from tuner.store.files import StrPath
from tuner.winners import Winner, read

Outcome: TypeAlias = Status | Literal["verified", "slower", "rejected", "missing", "skipped"]

DEFAULT_THRESHOLD = 0.05
_CHECKED = ("ok", "verified", "compiled")
_VOTERS = 8
"""Configs of each variant that run beside the winners where only a majority can say what is right."""


@dataclass(frozen=True)
class Verdict:
    """What checking one winner found. `trial` is the new measurement, if it got that far."""

    winner: Winner
    status: Outcome
    reason: str = ""
    trial: Trial | None = None

    @property
    def failed(self) -> bool:
        return self.status not in (*_CHECKED, "skipped")

    @property
    def source_changed(self) -> bool:
        return self.trial is not None and self.winner.source not in ("", self.trial.source)

    def __str__(self) -> str:
        winner = self.winner
        what = f"{winner.op}, {winner.workload} on {winner.gpu}, {_candidate(winner)}"
        return f"{what}: {self.status}" + (f": {self.reason}" if self.reason else "")


@dataclass(frozen=True)
class Checked:
    """The verdicts on a file's winners. It is true if at least one was checked and none failed."""

    verdicts: Sequence[Verdict]

    @property
    def failures(self) -> list[Verdict]:
        return [each for each in self.verdicts if each.failed]

    @property
    def passed(self) -> bool:
        return not self.failures and any(each.status in _CHECKED for each in self.verdicts)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        head = "passed" if self.passed else "failed" if self.failures else "nothing was checked"
        return "\n  ".join([f"<Checked: {head}", *map(str, self.verdicts)]) + ">"


def check(
    path: StrPath,
    target: Op | Callable[..., Any],
    space: Space | Mapping[str, Sequence[Any]] | Callable[..., Space] | None = None,
    args: Sequence[Any] = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    reference: Callable[..., Any] | None = None,
    default: Config | None = None,
    outputs: Sequence[int | str] | None = None,
    tolerance: float | None = None,
    threshold: float = DEFAULT_THRESHOLD,
    timeout: float | None = None,
) -> Checked:
    """Verify and time again the winners that a file has for an op, or for a function with the arguments of `tune`.

    A winner fails if it is wrong, cannot run, fails a rule, or is slower than recorded by more than its noise and
    `threshold`, a share of the recorded time. Winners of other ops, and of a function's other workloads, are skipped.
    """
    if isinstance(threshold, bool) or not (isinstance(threshold, numbers.Real) and 0 <= threshold < math.inf):
        raise TunerError(f"threshold={threshold!r}: give a share of the recorded time, such as 0.05 for 5%")
    winners = read(path)
    of_function: dict[str, Any] = {"kwargs": kwargs, "reference": reference, "default": default}
    of_function |= {"outputs": outputs, "tolerance": tolerance}
    if isinstance(target, Op):
        given = of_function | {"space": space, "args": args or None}
        if extra := [name for name, value in given.items() if value is not None]:
            raise TunerError(f"{extra[0]} is for a function; the op {target.name} has its own, so leave it out")
        op, workload = target, None
    elif space is None:
        raise TunerError(f"check() was given {target!r} and no space; pass a tuner.Op, or a function and its space")
    else:
        space = space(*args, **kwargs or {}) if callable(space) else space
        op, workload = tuning.as_op(target, space, args, **of_function)

    verdicts = []
    for group in groups(winners):
        if group[0].op != op.name:
            verdicts += [Verdict(each, "skipped", f"it is not a winner of {op.name}") for each in group]
        elif workload is not None and not group[0].is_for(workload):
            verdicts += [Verdict(each, "skipped", f"the arguments given are {workload.name}") for each in group]
        else:
            verdicts += check_group(op, group, threshold=threshold, timeout=timeout)
    return Checked(verdicts)


def groups(winners: Sequence[Winner]) -> list[list[Winner]]:
    """The winners that one sweep can check together: those of one op, workload, arch and origin."""
    found: dict[tuple[object, ...], list[Winner]] = {}
    for each in winners:
        options = json.dumps(each.options, sort_keys=True)
        found.setdefault((each.op, each.workload, options, each.arch, each.imported), []).append(each)
    return list(found.values())


def check_group(op: Op | None, winners: Sequence[Winner], *, threshold: float, timeout: float | None) -> list[Verdict]:
    """The verdicts on one of `groups`. `op` is None if there is none of their name."""
    first = winners[0]
    if first.imported:
        return [Verdict(each, "skipped", "it was imported, so there is no code to run") for each in winners]
    if first.kernel:
        reason = "only its program can make this kernel's arguments; run that under `tuner run` again"
        return [Verdict(each, "skipped", reason) for each in winners]
    try:
        if op is None:
            raise TunerError(f"there is no op {first.op!r}; name the sweep file that defines it with --sweep")
        workload = _rebuilt(op, first)
    except TunerError as error:
        return [Verdict(each, "missing", str(error)) for each in winners]

    verdicts = list(_measure(op, workload, winners, threshold, timeout))
    if slow := [place for place, each in enumerate(verdicts) if each.status == "slower"]:
        again = _measure(op, workload, [winners[place] for place in slow], threshold, timeout)
        for place, verdict in zip(slow, again, strict=True):
            verdicts[place] = verdict
    return verdicts


def _rebuilt(op: Op, winner: Winner) -> Workload:
    workloads = op.concrete([Workload(winner.workload, winner.options)])
    if len(workloads) != 1:
        raise TunerError(f"its options now stand for {len(workloads)} workloads; sweep and export again")
    return workloads[0]


@dataclass
class _Events:
    """What a sweep of one workload reported."""

    arch: str
    trials: dict[Candidate, Trial] = field(default_factory=dict)

    def __call__(self, event: Event) -> None:
        if isinstance(event, Funnel):
            self.arch = event.arch
        elif isinstance(event, Trial):
            self.trials[Candidate(event.variant, dict(event.config))] = event

    def trial_of(self, winner: Winner) -> Trial | None:
        """A duplicate has the outcome of its original."""
        trial = self.trials.get(_candidate(winner))
        if trial is None or trial.status != "duplicate":
            return trial
        original = next(other for each, other in self.trials.items() if duplicate_reason(each) == trial.reason)
        return replace(original, variant=trial.variant, config=trial.config, source=trial.source)


def _measure(
    op: Op, workload: Workload, winners: Sequence[Winner], threshold: float, timeout: float | None
) -> Iterator[Verdict]:
    arch = winners[0].arch
    judge = Judge(op, workload, arch_named(DEFAULT_ARCH if arch == "cpu" else arch))
    pairs = [(each.variant, dict(each.config)) for each in winners if not judge.why_not(each.variant, each.config)]
    events = _Events(arch)
    if pairs:
        # A default that fails a rule on this workload is no reference, and must not stop the check.
        variants = [
            each if each.default is None or not judge.why_not(each.name, each.default) else replace(each, default=None)
            for each in op.variants
        ]
        if op.reference is None and all(each.default is None for each in variants):
            pairs += [(name, each) for name, space in judge.spaces.items() if space for each in space.sample(_VOTERS)]
        # The caller's own tensors choose the device, and with it the arch.
        wanted = arch if arch in ARCHS and not isinstance(op.inputs, Arguments) else None
        only = {workload.name: pairs}
        tuning.sweep(
            replace(op, variants=variants), [workload], arch=wanted, timeout=timeout, only=only, progress=events
        )

    for winner in winners:
        if reason := judge.why_missing(winner.variant, winner.config):
            yield Verdict(winner, "missing", reason)
        elif reason := judge.why_not(winner.variant, winner.config):
            yield Verdict(winner, "rejected", reason)
        elif arch not in ("cpu", events.arch):
            yield Verdict(winner, "skipped", f"it is for {arch}, and only {events.arch} can be checked here")
        elif (trial := events.trial_of(winner)) is None:
            yield Verdict(winner, "skipped", "it was not run here")
        else:
            yield verdict_on(winner, trial, threshold)


def verdict_on(winner: Winner, trial: Trial, threshold: float) -> Verdict:
    """What a new trial of its config says of a winner. Times compare only on one gpu and by one method."""
    if trial.status == "compiled":
        checked = "checked in the interpreter" if trial.error is not None else trial.reason or "not run"
        return Verdict(winner, "compiled", f"compiled for {trial.arch}, {checked}; not timed", trial)
    if trial.status != "ok" or trial.time_us is None:
        return Verdict(winner, trial.status, trial.reason, trial)
    if trial.gpu != winner.gpu:
        return Verdict(winner, "verified", f"right on {trial.gpu}, where its time is not judged", trial)
    if trial.timing != winner.timing:
        reason = f"right, but {trial.timing} timing does not compare with the recorded {winner.timing} timing"
        return Verdict(winner, "verified", reason, trial)
    limit_us = winner.time_us * (1 + threshold) + (winner.spread_us or 0.0) + (trial.spread_us or 0.0)
    times = f"{trial.time_us:,.2f} us, recorded at {winner.time_us:,.2f} us"
    if trial.time_us > limit_us:
        return Verdict(winner, "slower", f"{times}; the limit is {limit_us:,.2f} us", trial)
    return Verdict(winner, "ok", times, trial)


def _candidate(winner: Winner) -> Candidate:
    return Candidate(winner.variant, winner.config)
