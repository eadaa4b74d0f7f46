"""What passes between the caller and its workers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tuner.errors import TunerError
from tuner.measure.torch_state import thread_count
from tuner.records import Status
from tuner.search.members import identity

if TYPE_CHECKING:
    from tuner.measure.cargo import Cargo
    from tuner.measure.parcel import Parcel
    from tuner.op import Function, Workload
    from tuner.space import Config
    from tuner.space.archs import Arch

COMPILING = "compiling"
REFERENCE = "running the reference"
DISTURBED = "timed while "
"""Starts the reason of an `ok` outcome whose time may be too long."""

KEPT_EXPECTATIONS = 6
"""How many different results a worker holds to compare with."""


@dataclass(frozen=True)
class Candidate:
    variant: str
    config: Config

    def __hash__(self) -> int:
        return hash(self._key())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Candidate) and self._key() == other._key()

    def __str__(self) -> str:
        return f"{self.variant}({', '.join(f'{name}={value!r}' for name, value in sorted(self.config.items()))})"

    def _key(self) -> tuple[str, str]:
        return self.variant, identity(self.config)


@dataclass(frozen=True)
class Roles:
    """What verification may do with a launch's arguments, by their names."""

    variable: tuple[str, ...] = ()
    """They get noise if they hold one value throughout and are only read."""
    updated: tuple[str, ...] = ()
    """A config may read them even if the reference only writes them, so they are never poisoned."""
    unchecked: tuple[str, ...] = ()
    """A config may leave anything in them."""


@dataclass(frozen=True)
class Arguments:
    """Inputs that the caller has made already."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    roles: Roles | None = None
    """Where they are those of one kernel's launch."""

    def __call__(self, workload: Workload, device: str) -> Arguments:
        return self


@dataclass(frozen=True)
class Program:
    """The user's code. `inputs` comes first, so that the tensors in a parcel are numbered from the arguments on."""

    inputs: Function
    variants: Mapping[str, Function]
    reference: Function | None

    def resolved(self) -> Program:
        reference = self.reference and _resolve(self.reference)
        return Program(_resolve(self.inputs), {name: _resolve(fn) for name, fn in self.variants.items()}, reference)

    def function(self, candidate: Candidate | None) -> Callable[..., Any]:
        """A candidate's variant, or the reference."""
        fn = self.reference if candidate is None else self.variants[candidate.variant]
        assert fn is not None
        return _resolve(fn)

    def arguments(self, workload: Workload, device: str) -> Arguments:
        made = _resolve(self.inputs)(workload, device)
        if isinstance(made, Arguments):
            return made
        if isinstance(made, Mapping):
            return Arguments((), made)
        return Arguments(tuple(made) if isinstance(made, tuple | list) else (made,), {})

    def call(self, candidate: Candidate | None, arguments: Arguments) -> Any:
        config = {} if candidate is None else candidate.config
        return self.function(candidate)(*arguments.args, **arguments.kwargs, **config)


def _resolve(function: Function) -> Callable[..., Any]:
    if not isinstance(function, str):
        return function
    try:
        found: Callable[..., Any] = resolve_name(function)
    except Exception as error:
        raise TunerError(f"cannot load {function!r}: {type(error).__name__}: {error}") from None
    if not callable(found):
        raise TunerError(f"{function!r} is a {type(found).__name__}; name a function")
    return found


@dataclass(frozen=True)
class Job:
    """One workload of one op."""

    program: Parcel
    cargo: Cargo | None
    torch_state: Mapping[str, Any]
    workload: Workload
    arch: Arch
    device: str = "cpu"
    small_workload: Workload | None = None
    tolerance: float | None = None
    outputs: Sequence[int | str] | None = None
    moved_bytes: int | None = None
    threads: int | None = field(default_factory=thread_count)


@dataclass(frozen=True)
class Machine:
    gpu: str
    arch: Arch | None
    """None where there is no GPU."""
    device: str
    processor: str
    torch_version: str
    triton_version: str
    compile_environment: Mapping[str, str]
    device_id: str = ""

    def conditions(self) -> dict[str, Any]:
        """What must match for times to be comparable: all but which card it is."""
        fields = asdict(self) | {"device": None, "processor": self.processor if self.device == "cpu" else None}
        del fields["device_id"]
        return fields


@dataclass(frozen=True)
class Build:
    """What compiling a candidate found."""

    status: Status | None = None
    """None if it can go on to be run."""
    reason: str = ""
    needs_real_tensors: bool = False
    kernels: int = 0
    programs: int = 0
    launches: str = ""
    compile_s: float | None = None
    smem_bytes: int | None = None
    registers: int | None = None
    spills: int | None = None
    cached: tuple[str, ...] = ()
    """The keys of its entries in the compile cache."""


@dataclass(frozen=True)
class Outcome:
    """What running a candidate found."""

    status: Status
    reason: str = ""
    error: float | None = None
    compared: bool = False
    samples_us: tuple[float, ...] = field(default=(), repr=False)
    timing: str = ""
    moved_bytes: int | None = None
    floor_us: float | None = None
    spoiled: bool = False
    """The worker's state can no longer be trusted."""
    uncapturable: bool = False
    device_id: str = ""
