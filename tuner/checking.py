"""Verifies and times exported winners again, to learn whether they are still right and fast here."""

from __future__ import annotations

import math
import numbers
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

from tuner import tuning
from tuner.applying.choosing import Judge, arch_named
from tuner.engine.ledger import resolved
from tuner.errors import TunerError
from tuner.measure.job import Arguments, Candidate
from tuner.op import Op, Workload
from tuner.records import Event, Funnel, Status, Trial
from tuner.space import Config, Space
from tuner.space.archs import ARCHS, DEFAULT_ARCH
from tuner.store.columns import to_text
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

    skipped = {}
    for place, each in enumerate(winners):
        if each.op != op.name:
            skipped[place] = Verdict(each, "skipped", f"it is not a winner of {op.name}")
        elif workload is not None and not each.is_for(workload):
            skipped[place] = Verdict(each, "skipped", f"the arguments given are {workload.name}")
    own = [each for place, each in enumerate(winners) if place not in skipped]
    verdicts = iter(check_winners(op, own, threshold=threshold, timeout=timeout))
    return Checked([skipped.get(place) or next(verdicts) for place in range(len(winners))])


def check_winners(
    op: Op | None,
    winners: Sequence[Winner],
    *,
    threshold: float,
    timeout: float | None,
    starting: Callable[[str], None] = lambda workload: None,
) -> list[Verdict]:
    """A verdict on each of one op's winners. `op` is None if there is none of their name.

    `starting` is told each workload's name when its turn first comes.
    """
    verdicts = _check_once(op, winners, threshold, timeout, starting)
    slow = [place for place, each in enumerate(verdicts) if each.status == "slower"]
    again = _check_once(op, [winners[place] for place in slow], threshold, timeout, lambda workload: None)
    for place, verdict in zip(slow, again, strict=True):
        verdicts[place] = verdict
    return verdicts


def _check_once(
    op: Op | None, winners: Sequence[Winner], threshold: float, timeout: float | None, starting: Callable[[str], None]
) -> list[Verdict]:
    cases: dict[tuple[str, ...], _Case] = {}

    def case_of(winner: Winner) -> _Case | Verdict:
        if winner.imported:
            return Verdict(winner, "skipped", "it was imported, so there is no code to run")
        if winner.kernel:
            reason = "only its program can make this kernel's arguments; run that under `tuner run` again"
            return Verdict(winner, "skipped", reason)
        if op is None:
            reason = f"there is no op {winner.op!r}; name the sweep file that defines it with --sweep"
            return Verdict(winner, "missing", reason)
        if (key := (winner.workload, to_text(winner.options), winner.arch)) not in cases:
            try:
                cases[key] = _Case(op, _rebuilt(op, winner), winner.arch)
            except TunerError as error:
                return Verdict(winner, "missing", str(error))
        cases[key].add(winner)
        return cases[key]

    found = [case_of(each) for each in winners]
    for batch in _batches(cases.values()):
        _sweep(batch, timeout, starting)
    return [
        each if isinstance(each, Verdict) else each.verdict(winner, threshold)
        for winner, each in zip(winners, found, strict=True)
    ]


def _rebuilt(op: Op, winner: Winner) -> Workload:
    workloads = op.concrete([Workload(winner.workload, winner.options)])
    if len(workloads) != 1:
        raise TunerError(f"its options now stand for {len(workloads)} workloads; sweep and export again")
    return workloads[0]


class _Case:
    """One workload on one arch: the winners' configs that may run there, and what came of them."""

    def __init__(self, op: Op, workload: Workload, arch: str) -> None:
        self.op, self.workload, self.arch = op, workload, arch
        self.swept_arch: str | None = None
        self.trials: list[Trial] = []
        self.pairs: list[tuple[str, Config]] = []
        self._judge = Judge(op, workload, arch_named(DEFAULT_ARCH if arch == "cpu" else arch))
        self.defaults = tuple(
            each.name
            for each in op.variants
            if each.default is not None and not self._judge.why_not(each.name, each.default)
        )
        """The variants whose default passes the rules here. Another is no reference, and must not stop the check."""

    def add(self, winner: Winner) -> None:
        if not self._judge.why_not(winner.variant, winner.config):
            self.pairs.append((winner.variant, dict(winner.config)))

    def voters(self) -> list[tuple[str, Config]]:
        if self.op.reference is not None or self.defaults:
            return []
        return [(name, each) for name, space in self._judge.spaces.items() if space for each in space.sample(_VOTERS)]

    @cached_property
    def _outcomes(self) -> dict[Candidate, Trial]:
        return resolved(self.trials)

    def verdict(self, winner: Winner, threshold: float) -> Verdict:
        if reason := self._judge.why_missing(winner.variant, winner.config):
            return Verdict(winner, "missing", reason)
        if reason := self._judge.why_not(winner.variant, winner.config):
            return Verdict(winner, "rejected", reason)
        if self.swept_arch is not None and self.arch not in ("cpu", self.swept_arch):
            return Verdict(winner, "skipped", f"it is for {self.arch}, and only {self.swept_arch} can be checked here")
        if (trial := self._outcomes.get(_candidate(winner))) is None:
            return Verdict(winner, "skipped", "it was not run here")
        return verdict_on(winner, trial, threshold)


def _batches(cases: Iterable[_Case]) -> list[list[_Case]]:
    """The cases that one sweep can take together, and so compiles side by side. Its workloads' names must differ."""
    batches: dict[tuple[object, ...], list[_Case]] = {}
    namesakes = Counter[tuple[str, str]]()
    for case in cases:
        if case.pairs:
            namesakes[name := (case.arch, case.workload.name)] += 1
            batches.setdefault((case.arch, case.defaults, namesakes[name]), []).append(case)
    return list(batches.values())


def _sweep(batch: Sequence[_Case], timeout: float | None, starting: Callable[[str], None]) -> None:
    op, arch, defaults = batch[0].op, batch[0].arch, batch[0].defaults
    cases = {case.workload.name: case for case in batch}

    def note(event: Event) -> None:
        if isinstance(event, Funnel):
            if cases[event.workload].swept_arch is None:
                starting(event.workload)
            cases[event.workload].swept_arch = event.arch
        elif isinstance(event, Trial):
            cases[event.workload].trials.append(event)

    tuning.sweep(
        replace(op, variants=[each if each.name in defaults else replace(each, default=None) for each in op.variants]),
        [case.workload for case in batch],
        # The caller's own tensors choose the device, and with it the arch.
        arch=arch if arch in ARCHS and not isinstance(op.inputs, Arguments) else None,
        timeout=timeout,
        only={name: case.pairs + case.voters() for name, case in cases.items()},
        progress=note,
    )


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
