"""Chooses a config for a workload and a gpu from the applied winners."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from tuner.applying import applied
from tuner.errors import TunerError
from tuner.nearness import Distance, distance
from tuner.op import Op, Workload
from tuner.space import Config, Space
from tuner.space.archs import ARCHS, DEFAULT_ARCH, Arch, get_arch
from tuner.winners import Winner

Match: TypeAlias = Literal["exact", "nearest", "arch", "default"]

_MOST_WARNINGS = 20
"""For one op. A server may meet a new shape with every request."""

_log = logging.getLogger("tuner")


@dataclass(frozen=True)
class Choice:
    """What to run, and how it was found."""

    variant: str
    config: Config
    match: Match
    winner: Winner | None = None
    """Where the config comes from. None for a default."""


class Judge:
    """What an op's code and rules say of configs, for one workload and arch."""

    def __init__(self, op: Op, workload: Workload, arch: Arch) -> None:
        self._workload, self._arch, self._op = workload, arch, op
        self._variants = {each.name: each for each in op.variants}
        self._rejection = op.why_not(workload, arch)
        self._spaces: dict[str, Space | None] = {}

    def space(self, variant: str) -> Space | None:
        """None where the variant does not apply. Each is built when it is first asked for."""
        if variant not in self._spaces and not self._rejection:
            self._spaces[variant] = self._variants[variant].space_for(self._workload, self._arch)
        return self._spaces.get(variant)

    @property
    def spaces(self) -> dict[str, Space]:
        """Those of the variants that apply."""
        return {name: space for name in self._variants if (space := self.space(name)) is not None}

    def why_missing(self, variant: str, config: Config) -> str | None:
        """Why the op has no such config any more."""
        if variant not in self._variants:
            return f"{self._op.name} has no variant {variant!r}"
        space = self.space(variant)
        if space is not None and config.keys() != (parameters := space.parameters).keys():
            return f"it sets {', '.join(config) or 'nothing'}, but {variant} takes {', '.join(parameters) or 'nothing'}"
        return None

    def why_not(self, variant: str, config: Config) -> str | None:
        """Why a config must not be run. Its values need not be listed in the space."""
        if missing := self.why_missing(variant, config):
            return missing
        space = self.space(variant)
        if space is None and not self._rejection:
            return f"{variant} does not apply to this workload"
        rejection = self._rejection if space is None else space.why(config)
        return f"it fails the rule {rejection.rule!r}: {rejection.reason}" if rejection else None

    def defaults(self) -> Iterator[Choice]:
        """The default configs that pass the rules, then the variants with no parameters, the baseline first."""
        pairs = [(each.name, each.default) for each in self._op.variants if each.default is not None]
        pairs += [(each.name, {}) for each in sorted(self._op.variants, key=lambda each: not each.baseline)]
        return (Choice(name, dict(each), "default") for name, each in pairs if not self.why_not(name, each))


def lookup(
    op: Op | str,
    workload: Workload | Mapping[str, Any],
    *,
    gpu: str,
    arch: Arch | str | None = None,
    nearest: bool = True,
) -> Choice | None:
    """The applied config for a workload, or for its options, on the gpu of exactly this name.

    In order: this workload on this gpu; the nearest one whose config passes the rules; the same two on another gpu of
    the arch; the op's default. None if there is not even that. An op given by name has no rules and no default. `arch`
    defaults to that of the gpu's winners. With `nearest=False`, no config of another workload is taken.
    """
    if not isinstance(op, Op | str):
        raise TunerError(f"lookup() was given a {type(op).__name__}; pass a tuner.Op, or the name of an op or function")
    winners = applied.state.winners()
    if isinstance(arch, str):
        arch = arch_named(arch) if arch == "cpu" or any(each.arch == arch for each in winners) else get_arch(arch)
    elif arch is None:
        arch = arch_named(next((each.arch for each in winners if each.gpu == gpu), ""))
    name = op if isinstance(op, str) else op.name
    workload = as_workload(workload)
    judge = None
    if isinstance(op, Op):
        workload = _concrete(op, workload, for_rules(arch))
        judge = Judge(op, workload, for_rules(arch))

    winners = [each for each in winners if each.op == name]
    choice, passed_over = None, ""
    measure = None if not nearest else op.distance if isinstance(op, Op) else distance
    for match, winner in candidates(winners, workload, gpu, arch.name, measure):
        reason = judge and judge.why_not(winner.variant, winner.config)
        if not reason:
            choice = Choice(winner.variant, dict(winner.config), match, winner)
            break
        passed_over = passed_over or f" The winner of {winner.workload} on {winner.gpu} was passed over: {reason}."
    choice = choice or (next(judge.defaults(), None) if judge else None)
    if passed_over or choice is None or choice.match != "exact":
        message = f"{name}, {workload.name} on {gpu}: {_outcome(choice, winners)}.{passed_over}"
        say_once(name, (message, json.dumps(dict(workload.options), sort_keys=True, default=repr)), message)
    return choice


def as_workload(workload: Workload | Mapping[str, Any]) -> Workload:
    if isinstance(workload, Workload):
        return workload
    if not isinstance(workload, Mapping):
        raise TunerError(f"workload is {workload!r}; pass a tuner.Workload or a dict of its options")
    return Workload(",".join(f"{key}={value}" for key, value in workload.items()) or "default", workload)


def arch_named(name: str) -> Arch:
    """The arch that a file names. One that is not listed has the default one's limits."""
    return ARCHS.get(name) or replace(ARCHS[DEFAULT_ARCH], name=name)


def for_rules(arch: Arch) -> Arch:
    """As in a sweep, rules see the default arch where there is no GPU."""
    return ARCHS[DEFAULT_ARCH] if arch.name in ("cpu", "") else arch


def say_once(op: str, key: Hashable, message: str) -> None:
    state = applied.state
    if key in state.said or state.said_about[op] > _MOST_WARNINGS:
        return
    state.said.add(key)
    state.said_about[op] += 1
    _log.warning("%s", message if state.said_about[op] <= _MOST_WARNINGS else f"{op}: no more fall-backs are logged.")


def _concrete(op: Op, workload: Workload, arch: Arch) -> Workload:
    every = op.concrete([workload])
    meant = every if len(every) == 1 else [each for each in every if not op.why_not(each, arch)]
    if len(meant) != 1:
        names = ", ".join(each.name for each in meant) or "nothing"
        raise TunerError(
            f"{op.name} workload {workload.name!r} stands for {names} on {arch.name}; give the options of one workload"
        )
    return meant[0]


def candidates(
    winners: Sequence[Winner],
    workload: Workload,
    gpu: str,
    arch: str,
    measure: Distance | None,
    other_gpu: float = math.inf,
) -> Iterator[tuple[Match, Winner]]:
    """The winners of this gpu or arch, nearest first. With no `measure`, only those of this very workload.

    Having been tuned on another gpu adds `other_gpu` to a winner's distance. Equal ones keep their order.
    """
    options = json.loads(json.dumps(dict(workload.options), default=repr))

    def is_own(winner: Winner) -> bool:
        may_be = winner.options == options or not (winner.options and options)  # Far quicker than `is_for`.
        return may_be and winner.is_for(workload)

    usable = [
        (each, each.gpu != gpu, is_own(each)) for each in winners if each.gpu == gpu or (arch and each.arch == arch)
    ]
    # A caller that takes one of these has no distance measured.
    yield from (("exact", each) for each, is_borrowed, own in usable if own and not is_borrowed)
    found: list[tuple[tuple[float, ...], Match, Winner]] = []
    for each, is_borrowed, own in usable:
        far = 0.0 if own else measure(each.options, workload.options) if measure and each.options else math.inf
        if far < math.inf and (is_borrowed or not own):
            order = (far + other_gpu if is_borrowed else far, is_borrowed, far, not own)
            found.append((order, "arch" if is_borrowed else "nearest", each))
    yield from ((match, winner) for _, match, winner in sorted(found, key=lambda each: each[0]))


def _outcome(choice: Choice | None, winners: Sequence[Winner]) -> str:
    if choice is not None and choice.winner is not None:
        if choice.match == "exact":
            return "using its next applied config"
        return f"no winner of its own, so using that of {choice.winner.workload} on {choice.winner.gpu}"
    gpus = ", ".join(dict.fromkeys(each.gpu for each in winners))
    cause = f"none of the winners applied for {gpus} fits" if winners else "no winner of this op is applied"
    return f"{cause}, so using the default" if choice else cause
