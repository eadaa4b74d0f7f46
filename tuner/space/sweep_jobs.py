"""Turn the jobs of a sweep file into ops and workloads, ready for `tuner.sweep`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tuner.errors import TunerError
from tuner.mistakes import mistakes_at, unknown
from tuner.op import Op, Variant, Workload
from tuner.space import Space, Value
from tuner.space.archs import ARCHS, Arch
from tuner.space.rules import names_in
from tuner.space.sweep_code import locate
from tuner.space.sweep_file import JobSpec

_FUNCTION_KEYS = ("inputs", "reference", "default", "outputs")
_NO_FUNCTION = ""


@dataclass(frozen=True)
class Job:
    """What one call of `tuner.sweep` is given. The workloads are concrete."""

    place: str
    op: Op
    workloads: list[Workload]

    @property
    def has_function(self) -> bool:
        """False for a bare space, which can be counted but not timed."""
        return all(variant.fn != _NO_FUNCTION for variant in self.op.variants)

    def place_of(self, workload: Workload) -> str:
        return self.place if len(self.workloads) == 1 else f"{self.place}, workload {workload.name!r}"


def build_jobs(specs: Sequence[JobSpec], path: Path, arch: Arch, get_op: Callable[[str], Op]) -> list[Job]:
    """The jobs of the file at `path`, with their names checked on `arch`. `get_op` gives a built-in op by name."""
    jobs = []
    seen = set()
    for spec in specs:
        with mistakes_at(spec.place):
            job = _build(spec, path, arch, get_op)
            for workload in job.workloads:
                if (job.op.name, workload.name) in seen:
                    raise TunerError(
                        f"two workloads of {job.op.name} are named {workload.name!r}; give each a name of its own"
                    )
                seen.add((job.op.name, workload.name))
        jobs.append(job)
    return jobs


def applicable(op: Op, workload: Workload, arch: Arch) -> list[tuple[Variant, Space]]:
    """The variants that a sweep would search on this workload, each with its space."""
    if op.why_not(workload, arch):
        return []
    return [(variant, space) for variant in op.variants if (space := variant.space_for(workload, arch)) is not None]


def spaces_of(jobs: Sequence[Job], arch: Arch) -> Iterator[tuple[Job, Workload, Variant, Space]]:
    """Every space that sweeping the jobs would search. None is enumerated yet."""
    for job in jobs:
        for workload in job.workloads:
            with mistakes_at(job.place_of(workload)):
                found = applicable(job.op, workload, arch)
            for variant, space in found:
                yield job, workload, variant, space


def bare_job(path: Path, space: Space) -> Job:
    """A space with no function to tune."""
    return Job(str(path), Op(path.stem, [Variant(path.stem, _NO_FUNCTION, space)], no_inputs), [Workload("default")])


def no_inputs(workload: Workload, device: str) -> tuple[()]:
    """The inputs of a function that takes only its config."""
    return ()


def _build(spec: JobSpec, path: Path, arch: Arch, get_op: Callable[[str], Op]) -> Job:
    if spec.kernel is not None:
        raise TunerError(f"it is a space for the kernel {spec.kernel!r}; use it with `tuner run --sweep {path} SCRIPT`")
    op = _named_op(spec, path.parent, get_op)
    is_function = op is None
    op = op or _function_op(spec, path)
    op = replace(
        op,
        name=spec.name or op.name,
        variants=_kept(op.variants, spec.variants),
        tolerance=op.tolerance if spec.tolerance is None else spec.tolerance,
    )
    workloads = op.concrete(spec.workloads or [Workload("default")])
    if not is_function and (spec.parameters or spec.rules or spec.constants):
        _check_names(spec, op, workloads, arch)
        op = replace(op, variants=[_narrowed(op, variant, spec, workloads, arch) for variant in op.variants])
    return Job(spec.place, op, workloads)


def _named_op(spec: JobSpec, folder: Path, get_op: Callable[[str], Op]) -> Op | None:
    """The op that the job names, or None if it names a plain function or nothing."""
    if spec.op is None:
        return None
    function_keys = [key for key in _FUNCTION_KEYS if getattr(spec, key) is not None]
    if ":" not in spec.op:
        op = get_op(spec.op)
        if function_keys:
            raise TunerError(f"{function_keys[0]!r} is for a function of your own; {op.name} has its own, so remove it")
        if not spec.workloads:
            raise TunerError(f"{op.name} has no workloads; add a [[workloads]] table")
        return op
    code = locate(spec.op, folder)
    if code.is_def or function_keys:
        return None
    value = code.load()
    if isinstance(value, Op):
        return value
    if not callable(value):
        raise TunerError(f"{spec.op} must be a tuner.Op or a function, not {type(value).__name__}")
    return None


def _function_op(spec: JobSpec, path: Path) -> Op:
    def located(written: str | None) -> str | None:
        return None if written is None else str(locate(written, path.parent))

    if spec.default is not None:
        for name in spec.default:
            if name not in spec.parameters:
                raise TunerError(f"default: {unknown('parameter', name, spec.parameters)}")
        if missing := [name for name in spec.parameters if name not in spec.default]:
            raise TunerError(f"default has no value for {', '.join(missing)}; give one for each parameter")
    function = located(spec.function or spec.op)
    name = function.partition(":")[2] if function else path.stem
    return Op(
        name,
        [Variant(name, function or _NO_FUNCTION, _WrittenSpace(spec), spec.default)],
        inputs=located(spec.inputs) or f"{__name__}:{no_inputs.__name__}",
        reference=located(spec.reference),
        outputs=spec.outputs,
    )


def _kept(variants: Sequence[Variant], names: Sequence[str] | None) -> Sequence[Variant]:
    known = [variant.name for variant in variants]
    for name in names or ():
        if name not in known:
            raise unknown("variant", name, known)
    return [variant for variant in variants if names is None or variant.name in names]


def _check_names(spec: JobSpec, op: Op, workloads: Sequence[Workload], arch: Arch) -> None:
    """Each parameter and rule must reach a variant. One that applies only on another arch will do."""
    parameters, rules = list(spec.parameters), {name: names_in(name, rule) for name, rule in spec.rules.items()}
    known_parameters: dict[str, object] = {}
    known_constants: dict[str, object] = {}
    for each in (arch, *ARCHS.values()):
        for workload in workloads:
            for _, space in applicable(op, workload, each):
                constants = _constants(space.parameters, workload, each, {**space.constants, **spec.constants})
                known_parameters |= space.parameters
                known_constants |= constants
                parameters = [name for name in parameters if name not in space.parameters]
                rules = {name: reads for name, reads in rules.items() if not reads <= {*space.parameters, *constants}}
                if not parameters and not rules:
                    return
    if parameters:
        raise unknown("parameter", parameters[0], known_parameters)
    for name, reads in rules.items():
        with mistakes_at(f"rule {name!r}"):
            if strangers := sorted(reads - known_parameters.keys() - known_constants.keys()):
                raise unknown("name", strangers[0], [*known_parameters, *known_constants])
            raise TunerError(f"no one variant has all of {', '.join(sorted(reads))}; write a rule for each variant")


def _constants(
    parameters: Collection[str], workload: Workload, arch: Arch, written: Mapping[str, Value]
) -> dict[str, Value]:
    """All that a rule may read besides the parameters."""
    implied = {
        name: value
        for name, value in {**arch.constants(), **workload.options}.items()
        if isinstance(value, Value) and name.isidentifier() and name not in parameters
    }
    return {**implied, **written}


def _narrowed(op: Op, variant: Variant, spec: JobSpec, workloads: Sequence[Workload], arch: Arch) -> Variant:
    """The variant keeps its default only if the file's values and rules admit it."""
    narrowed = replace(variant, space=_NarrowedSpace(variant, spec))
    if (default := variant.default) is None:
        return narrowed
    alone = replace(op, variants=[narrowed])
    is_listed = all(value in spec.parameters.get(name, [value]) for name, value in default.items())
    is_rejected = any(space.why(default) for each in workloads for _, space in applicable(alone, each, arch))
    return narrowed if is_listed and not is_rejected else replace(narrowed, default=None)


@dataclass(frozen=True)
class _WrittenSpace:
    """A function's space: exactly what the file says."""

    spec: JobSpec

    def __call__(self, workload: Workload, arch: Arch) -> Space:
        spec = self.spec
        return Space(spec.parameters, spec.rules, _constants(spec.parameters, workload, arch, spec.constants))


@dataclass(frozen=True)
class _NarrowedSpace:
    """A variant's own space, with the file's values in place of its own and the file's rules after its own."""

    variant: Variant
    spec: JobSpec

    def __call__(self, workload: Workload, arch: Arch) -> Space | None:
        space = self.variant.space_for(workload, arch)
        if space is None:
            return None
        spec = self.spec
        constants = _constants(space.parameters, workload, arch, {**space.constants, **spec.constants})
        readable = {*space.parameters, *constants}
        rules = {name: rule for name, rule in spec.rules.items() if names_in(name, rule) <= readable}
        for name in rules:
            if name in space.rules:
                raise TunerError(f"variant {self.variant.name!r} already has a rule {name!r}; give yours another name")
        parameters = {name: values for name, values in spec.parameters.items() if name in space.parameters}
        return space.replace(parameters, rules, constants)
