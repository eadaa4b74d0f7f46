"""Runs an op as a drop-in function: with applied or shipped winners, and at little cost to the host."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch

from tuner.applying import applied
from tuner.applying.choosing import Choice, Judge, candidates, for_rules
from tuner.applying.devices import gpu_of
from tuner.applying.replay import replay_of
from tuner.errors import TunerError
from tuner.measure import triton_api
from tuner.measure.job import Candidate, Program
from tuner.nearness import OTHER_GPU
from tuner.op import Op, Workload
from tuner.store.files import StrPath
from tuner.winners import Winner, read

Revise: TypeAlias = Callable[[list[Choice], Workload, torch.device], Iterable[Choice]]

_MOST_PLANS = 4096


@dataclass(frozen=True, slots=True)
class Plan:
    """One workload's call."""

    choice: Choice
    run: Callable[..., Any]
    """It takes the tensors among the op's arguments, in their order. Calling the plan does the same."""

    def __call__(self, *tensors: torch.Tensor) -> Any:
        return self.run(*tensors)


class Dispatcher:
    """Keeps a plan for each workload that an op meets. It never tunes.

    `shipped` is a file of winners that come with the op; those of `tuner.apply` win ties. With `any_arch`, a gpu whose
    arch has none borrows another's, which is safe where the op's rules reject all that cannot run. CPU tensors go to
    the baseline variant, or in Triton's interpreter to those named in `interpreted`, by default all the others.
    `revise(winners, workload, device)` gets a choice for each winner, nearest first, and gives those to try instead.
    """

    def __init__(
        self,
        op: Op,
        shipped: StrPath | None = None,
        *,
        any_arch: bool = False,
        interpreted: Collection[str] | None = None,
        revise: Revise | None = None,
    ) -> None:
        self._op, self._shipped_file, self._any_arch, self._revise = op, shipped, any_arch, revise
        self._program = Program(op.inputs, {each.name: each.fn for each in op.variants}, None)
        self._on_cpu = {each.name for each in op.variants if each.baseline}
        self._interpreted = self._program.variants.keys() - self._on_cpu if interpreted is None else interpreted
        self._state = applied.state
        self._plans: dict[Hashable, Plan] = {}

    def get(self, key: Hashable) -> Plan | None:
        """The plan that was made under this key, unless other winners have been applied since."""
        return self._plans.get(key) if self._state is applied.state else None

    def plan(self, key: Hashable, workload: Workload, *args: Any) -> Plan:
        """Choose a config for these arguments and compile it.

        The key must fix the workload, the other arguments, and each tensor's device and 16-byte alignment: a plan
        checks none of them again.
        """
        if self._state is not applied.state or len(self._plans) >= _MOST_PLANS:
            self._plans, self._state = {}, applied.state
        tensors = [each for each in args if isinstance(each, torch.Tensor)]
        device = tensors[0].device
        failure = None
        for choice in self.choices(workload, device):
            fn = self._program.function(Candidate(choice.variant, choice.config))
            run = _bound(functools.partial(fn, **choice.config), args)
            if device.type == "cuda" and not triton_api.is_interpreting():
                try:
                    with torch.cuda.device(device):
                        run = replay_of(run, tensors) or run
                except Exception as error:  # No rule knows exactly what a config needs on a new shape.
                    if not triton_api.is_resource_error(error):
                        raise
                    failure = error
                    continue
            if device.type == "cuda" and torch.cuda.device_count() > 1:
                run = functools.partial(_on_gpu, device.index, run)
            plan = self._plans[key] = Plan(choice, run)
            return plan
        raise TunerError(f"{self._op.name} has no config for {workload.name} on {gpu_of(device)[0]}") from failure

    def choices(self, workload: Workload, device: torch.device) -> Iterator[Choice]:
        """The configs that pass the op's rules, most promising first."""
        gpu, arch = gpu_of(device)
        names: Collection[str] = self._program.variants
        rules_arch = for_rules(arch)
        if triton_api.is_interpreting() and device.type != "meta":
            names, arch = self._interpreted, rules_arch
        elif device.type != "cuda":
            names = self._on_cpu
        op = replace(self._op, variants=[each for each in self._op.variants if each.name in names])
        workload = op.concrete([workload])[0]
        judge = Judge(op if device.type == "cuda" else replace(op, why=None), workload, rules_arch)
        winners = self._nearest_first(workload, gpu, arch.name)
        for choice in self._revise(winners, workload, device) if self._revise else winners:
            if not judge.why_not(choice.variant, choice.config):
                yield choice
        yield from judge.defaults()
        yield from (Choice(name, space[0], "default") for name, space in judge.spaces.items() if space.size)

    def winners(self) -> list[Winner]:
        """The op's applied winners, then its shipped ones, for every gpu."""
        return [each for each in (*applied.state.winners(), *self._shipped) if each.op == self._op.name]

    def _nearest_first(self, workload: Workload, gpu: str, arch: str) -> list[Choice]:
        winners, archs = self.winners(), [arch]
        if self._any_arch and arch != "cpu":
            archs += sorted({each.arch for each in winners} - {arch, "cpu"})
        return [
            Choice(winner.variant, dict(winner.config), match, winner)
            for name in archs
            for match, winner in candidates(winners, workload, gpu, name, self._op.distance, OTHER_GPU)
        ]

    @functools.cached_property
    def _shipped(self) -> list[Winner]:
        return [] if self._shipped_file is None else read(self._shipped_file)


def _on_gpu(index: int, run: Callable[..., Any], *tensors: torch.Tensor) -> Any:
    if index == torch._C._cuda_getDevice():
        return run(*tensors)
    with torch.cuda.device(index):
        return run(*tensors)


def _bound(fn: Callable[..., Any], args: tuple[Any, ...]) -> Callable[..., Any]:
    """`fn` as a function of the tensors among `args`. It keeps none of them alive."""
    positions = [position for position, each in enumerate(args) if isinstance(each, torch.Tensor)]
    template = [None if position in positions else each for position, each in enumerate(args)]

    def call(*tensors: torch.Tensor) -> Any:
        filled = template.copy()
        for position, tensor in zip(positions, tensors, strict=True):
            filled[position] = tensor
        return fn(*filled)

    return call
