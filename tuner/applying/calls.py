"""Calls a function or an op with the applied config."""

from __future__ import annotations

import abc
import enum
import functools
import inspect
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any, TypeAlias

import torch
from torch.compiler import is_compiling

from tuner.applying import applied, tracing
from tuner.applying.choosing import Choice, Judge, as_workload, for_rules, lookup, say_once
from tuner.applying.devices import gpu_of
from tuner.engine.naming import function_name, misalignment, workload_of
from tuner.errors import TunerError
from tuner.measure.fingerprint import fingerprint, fingerprint_by_value
from tuner.measure.job import Arguments, Candidate, Program
from tuner.measure.parcel import tensors_of
from tuner.op import Op, Variant, Workload
from tuner.space import Config, Space
from tuner.space.archs import Arch

GivenSpace: TypeAlias = Space | Mapping[str, Sequence[Any]]
_Plan: TypeAlias = tuple[Callable[..., Any], Choice]

_MOST_CACHED = 4096
_PLAIN = frozenset({type(None), bool, int, float, str, torch.dtype, torch.device})


class Tuned(abc.ABC):
    """A function or an op that runs with the applied config. It follows every later `apply` and `undo`."""

    def __init__(self, functions: dict[str, Callable[..., Any]], key: Callable[[Any], Hashable], nearest: bool) -> None:
        self._functions, self._key, self._nearest = functions, key, nearest
        self._cache: tuple[applied.State, dict[Hashable, _Plan]] = (applied.state, {})
        self._sources: dict[str, tuple[str, ...]] = {}
        self._token = uuid.uuid4().hex

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return self._traced(args, kwargs)
        fn, choice = self._plan(args, kwargs)
        return fn(*args, **kwargs, **choice.config)

    def choice(self, /, *args: Any, **kwargs: Any) -> Choice:
        """What a call with these arguments runs."""
        return self._plan(args, kwargs)[1]

    @abc.abstractmethod
    def _describe(self, arguments: Arguments) -> tuple[Op, Workload]: ...

    @abc.abstractmethod
    def _outline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
        """As much of a traced call's arguments as the choice depends on."""

    def _plan(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Plan:
        state, plans = self._cache
        key = (*map(self._key, args), self._key(kwargs) if kwargs else None)
        if state is applied.state and (plan := plans.get(key)):
            return plan
        if state is not applied.state or len(plans) > _MOST_CACHED:
            state, plans = self._cache = applied.state, {}
        plan = plans[key] = self._choose(Arguments(args, kwargs))
        return plan

    def _traced(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outline = self._outline(args, kwargs)
        if outline is None:
            fn, choice = torch.compiler.disable(self._plan)(args, kwargs)
            return fn(*args, **kwargs, **choice.config)
        variant, config = self._traced_choice(outline, self._token, applied.state.token)
        return self._functions[variant](*args, **kwargs, **dict(config))

    @tracing.constant
    def _traced_choice(self, outline: tuple[Any, ...], *_guarded: str) -> tuple[str, tuple[tuple[str, Any], ...]]:
        choice = self._plan(*tracing.stand_in(outline))[1]
        return choice.variant, tuple(choice.config.items())

    def _choose(self, arguments: Arguments) -> _Plan:
        op, workload = self._describe(arguments)
        gpu, arch = gpu_of(_device_for(op, arguments))
        choice = lookup(op, workload, gpu=gpu, arch=arch, nearest=self._nearest) or _own_defaults(op, arguments)
        if choice is None:
            raise TunerError(f"{op.name} has no config for {workload.name} on {gpu}: {_no_default(op, workload, arch)}")
        fn = self._functions[choice.variant]
        if choice.variant not in self._sources:  # Before its first call, which may fill a cache that it captures.
            self._sources[choice.variant] = ("", fingerprint(fn), fingerprint_by_value(fn))
        if choice.winner is not None and choice.winner.source not in self._sources[choice.variant]:
            message = (
                f"{op.name}: the code of {choice.variant}, or the version of Python, has changed since it was tuned. "
                "Its configs are still used; check them with `tuner check`, or tune again."
            )
            say_once(op.name, message, message)
        return fn, choice


class _TunedOp(Tuned):
    def __init__(self, op: Op, workload: Workload, nearest: bool) -> None:
        program = Program(op.inputs, {each.name: each.fn for each in op.variants}, None)
        super().__init__({name: program.function(Candidate(name, {})) for name in program.variants}, _devices, nearest)
        self._op, self._workload = op, workload

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(tuned, nearest=self._nearest), (self._op, self._workload)

    def _describe(self, arguments: Arguments) -> tuple[Op, Workload]:
        return self._op, self._workload

    def _outline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
        return tracing.outline((_devices([args, kwargs]), {}), tracing.fixed)


class _TunedFunction(Tuned):
    def __init__(
        self, fn: Callable[..., Any], space: Space | Callable[..., GivenSpace], default: Config | None, nearest: bool
    ) -> None:
        self._fn, self._name, self._space, self._default = fn, function_name(fn), space, default
        super().__init__({self._name: fn}, _workload_key, nearest)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(tuned, default=self._default, nearest=self._nearest), (self._fn, self._space)

    def _describe(self, arguments: Arguments) -> tuple[Op, Workload]:
        name, space = self._name, self._space
        if callable(space):
            space = _checked_space(space(*arguments.args, **arguments.kwargs), self._default)
        if clash := space.parameters.keys() & arguments.kwargs.keys():
            raise TunerError(f"{min(clash)!r} is set by the applied config; leave it out, or call {name} itself")
        op = Op(name, [Variant(name, self._fn, space, self._default)], arguments)
        return op, workload_of(self._fn, arguments)

    def _outline(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
        return tracing.outline((args, kwargs), tracing.fixed if self._do_sizes_matter() else tracing.example)

    @tracing.constant
    def _do_sizes_matter(self) -> bool:
        """Whether another size might get another config. One graph for all sizes could then give wrong results."""
        configs = [each.config for each in applied.state.winners() if each.op == self._name]
        return callable(self._space) or any(each != configs[0] or not self._nearest for each in configs)


def tuned(
    target: Callable[..., Any] | Op,
    given: GivenSpace | Callable[..., GivenSpace] | Workload | Mapping[str, Any],
    /,
    *,
    default: Config | None = None,
    nearest: bool = True,
) -> Tuned:
    """`tuned(fn, space)` or `tuned(op, workload)`: a function that takes the arguments, and adds the applied config.

    For `fn`, the arguments of each call are the workload. Its `space` may be a function of those arguments, so that
    rules can judge a config on the shape at hand. `default` is the config for when no winner fits. With
    `nearest=False`, a config is used only on the workload that it was verified on.
    """
    if isinstance(target, Op):
        if default is not None:
            raise TunerError(f"default={default!r} is for a function; give it to a variant of {target.name} instead")
        if not isinstance(given, Workload | Mapping):
            raise TunerError(f"tuned() was given an op and {given!r}; pass a tuner.Workload or a dict of its options")
        workload = as_workload(given)
        target.concrete([workload])
        return _TunedOp(target, workload, nearest)
    if not callable(target) or hasattr(target, "warmup"):
        raise TunerError(f"tuned() was given a {type(target).__name__}; pass a tuner.Op, or a plain function")
    if isinstance(given, Workload):
        raise TunerError(f"tuned() was given a function and the workload {given.name!r}; pass the function's space")
    return _TunedFunction(target, given if callable(given) else _checked_space(given, default), default, nearest)


def _checked_space(given: GivenSpace, default: Config | None) -> Space:
    space = given if isinstance(given, Space) else Space(given)
    if default is not None and default.keys() != space.parameters.keys():
        raise TunerError(f"default={default!r} must give a value for exactly {', '.join(space.parameters)}")
    return space


def _own_defaults(op: Op, arguments: Arguments) -> Choice | None:
    """The defaults in a function's signature, where it has one for each parameter and they pass the rules."""
    variant = op.variants[0]
    if op.inputs is not arguments or isinstance(variant.fn, str) or not isinstance(variant.space, Space):
        return None
    signature = inspect.signature(variant.fn).parameters
    config = {name: each.default for name, each in signature.items() if name in variant.space.parameters}
    usable = config.keys() == variant.space.parameters.keys() and all(
        isinstance(value, int | float | str) for value in config.values()
    )
    return Choice(variant.name, config, "default") if usable and not variant.space.why(config) else None


def _no_default(op: Op, workload: Workload, arch: Arch) -> str:
    workload = op.concrete([workload])[0]
    judge = Judge(op, workload, for_rules(arch))
    for each in op.variants:
        if (each.default is not None or each.baseline) and (reason := judge.why_not(each.name, each.default or {})):
            return f"no applied winner fits, and nor does the default, as {reason}; tune this workload"
    return "no applied winner fits; tune this workload and apply its export, or give a default config"


def _device_for(op: Op, arguments: Arguments) -> torch.device:
    """As in a sweep, the tensors choose the device. Without any it is the current GPU, if there is one."""
    is_function, given = op.inputs is arguments, [arguments.args, arguments.kwargs]
    devices = _devices(tensors_of([given, op.variants[0].fn]) if is_function else given)
    if not devices and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return next((each for each in devices if each.type == "cuda"), torch.device("cpu"))


def _devices(value: Any) -> tuple[torch.device, ...]:
    """An op's workload is fixed, so only where its tensors are can change the choice."""
    if isinstance(value, torch.Tensor):
        return (value.device,)
    if isinstance(value, torch.device):
        return (value,)
    if isinstance(value, tuple | list | dict):
        return sum(map(_devices, value.values() if isinstance(value, dict) else value), ())
    return ()


def _workload_key(value: Any) -> Hashable:
    """Equal only for arguments that `workload_of` describes alike. It holds no tensor, and is quick for usual types."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.stride(), value.device, misalignment(value)
    kind: Any = type(value)
    if kind in _PLAIN or isinstance(value, enum.Enum | BuiltinFunctionType | type):
        return kind, value
    if isinstance(value, tuple | list):
        return kind, *map(_workload_key, value)
    if isinstance(value, dict):
        return kind, *value, *map(_workload_key, value.values())
    if kind is FunctionType and value.__closure__ is None:
        return value.__code__, _workload_key([value.__defaults__, value.__kwdefaults__])
    if fields := getattr(kind, "__dataclass_fields__", None):
        return kind, *(_workload_key(getattr(value, name, None)) for name in fields)
    return fingerprint(value)
