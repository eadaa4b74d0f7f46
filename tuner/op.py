"""What a sweep is asked to tune: an op, its variants and its workloads.

Wherever a field takes a `Function`, it also takes `"module:function"`. Only the workers import that module, so an op
can be described, and its spaces counted, without loading torch or Triton.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tuner import nearness
from tuner.errors import TunerError
from tuner.mistakes import users_code
from tuner.space import Config, Rejection, Space
from tuner.space.archs import Arch

Function: TypeAlias = Callable[..., Any] | str


@dataclass(frozen=True)
class Workload:
    """One concrete input. `options` holds its shapes, dtypes, memory layout and traits, as JSON values."""

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Variant:
    """One way to compute an op, called as `fn(*args, **config)`."""

    name: str
    fn: Function
    space: Space | Mapping[str, Sequence[Any]] | Callable[[Workload, Arch], Space | None] = field(
        default_factory=lambda: Space({})
    )
    """Its configs. A function gives them for a workload and an arch, or None where the variant does not apply."""
    default: Config | None = None
    """The config to beat. It is tried first."""
    baseline: bool = False
    """True for the Torch call that winners are shown beside."""
    kernel_key: Callable[[Config, Arch], Hashable] | None = None
    """Configs with equal keys are known to be the same kernel, so only one of them is compiled."""

    def space_for(self, workload: Workload, arch: Arch) -> Space | None:
        with users_code(f"space(workload, arch) of the variant {self.name!r} on {workload.name!r}"):
            space = self.space(workload, arch) if callable(self.space) else self.space
        return Space(space) if isinstance(space, Mapping) else space


@dataclass(frozen=True)
class Op:
    """Variants, a reference, and how to make a workload's inputs."""

    name: str
    variants: Sequence[Variant]
    inputs: Function
    """`inputs(workload, device)` gives the tuple of arguments. `device` is "cuda", "cpu" or "meta"."""
    reference: Function | None = None
    """`reference(*args)` gives the right result, best in a higher precision."""
    tolerance: float | Callable[[Workload], float | None] | None = None
    """The largest relative error that passes. None follows from the result's dtype."""
    outputs: Sequence[int | str] | None = None
    """The arguments that are only written, by position or name. None infers them from the reference."""
    expand: Callable[[Workload], Sequence[Workload]] | None = None
    """Checks a workload as a user wrote it, fills in defaults and gives the concrete workloads that it stands for.
    It raises `TunerError` for a mistake, and leaves a workload that it has already expanded as it is."""
    why: Callable[[Workload, Arch], Rejection | None] | None = None
    """Why a workload has no meaning on an arch. Such workloads are counted by rule and skipped."""
    shrink: Callable[[Workload], Workload] | None = None
    """A small workload of the same kind, for checking a kernel's body in the interpreter."""
    moved_bytes: Callable[[Workload], int] | None = None
    """The fewest bytes that must be read and written. None counts every argument and result once."""
    distance: nearness.Distance = nearness.distance
    """How far the options of a tuned workload are from those of a new one, in doublings of a size. It is infinite where
    the first one's configs say nothing about the second."""

    def concrete(self, workloads: Sequence[Workload]) -> list[Workload]:
        """The workloads that these stand for, checked."""
        found: list[Workload] = []
        for workload in workloads:
            if not isinstance(workload, Workload) or not isinstance(workload.name, str):
                raise TunerError(f'{workload!r} is no named workload; write tuner.Workload("small", {{"n": 1000}})')
            with users_code(f"expand(workload) of {self.name} on {workload.name!r}"):
                found += self.expand(workload) if self.expand else [workload]
        return found

    def why_not(self, workload: Workload, arch: Arch) -> Rejection | None:
        """What `why` says, if there is one."""
        with users_code(f"why(workload, arch) of {self.name} on {workload.name!r}"):
            return self.why(workload, arch) if self.why else None
