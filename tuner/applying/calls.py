"""Calls a function or an op with the applied config."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any, TypeAlias

import torch

from tuner.applying import applied
from tuner.applying.choosing import Choice, Judge, as_workload, for_rules, lookup, say_once
from tuner.applying.devices import gpu_of
from tuner.engine.naming import function_name, workload_of
from tuner.errors import TunerError
from tuner.measure.fingerprint import fingerprint
from tuner.measure.job import Arguments, Candidate, Program
from tuner.measure.parcel import pack
from tuner.op import Op, Variant, Workload
from tuner.space import Config, Space
from tuner.space.archs import Arch

GivenSpace: TypeAlias = Space | Mapping[str, Sequence[Any]]
_Plan: TypeAlias = tuple[Callable[..., Any], Choice]

_MOST_CACHED = 4096
_PLAIN = frozenset({type(None), bool, int, float, str, torch.dtype, torch.device})


class Tuned:
    """A function or an op that runs with the applied config. It follows every later `apply` and `undo`."""

    def __init__(
        self, describe: Callable[[Arguments], tuple[Op, Workload]], key: Callable[[Any], Hashable], nearest: bool
    ) -> None:
        self._describe, self._key, self._nearest = describe, key, nearest
        self._cache: tuple[applied.State, dict[Hashable, _Plan]] = (applied.state, {})
        self._sources: dict[str, str] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        fn, choice = self._plan(args, kwargs)
        return fn(*args, **kwargs, **choice.config)

    def choice(self, /, *args: Any, **kwargs: Any) -> Choice:
        """What a call with these arguments runs."""
        return self._plan(args, kwargs)[1]

    def _plan(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Plan:
        state, plans = self._cache
        if state is not applied.state or len(plans) > _MOST_CACHED:
            state, plans = self._cache = applied.state, {}
        key = (*map(self._key, args), self._key(kwargs) if kwargs else None)
        plan = plans.get(key)
        if plan is None:
            plan = plans[key] = self._choose(Arguments(args, kwargs))
        return plan

    def _choose(self, arguments: Arguments) -> _Plan:
        op, workload = self._describe(arguments)
        program = Program(op.inputs, {each.name: each.fn for each in op.variants}, None)
        gpu, arch = gpu_of(_device_for(op, arguments))
        choice = lookup(op, workload, gpu=gpu, arch=arch, nearest=self._nearest) or _own_defaults(op, arguments)
        if choice is None:
            raise TunerError(f"{op.name} has no config for {workload.name} on {gpu}: {_no_default(op, workload, arch)}")
        fn = program.function(Candidate(choice.variant, choice.config))
        if choice.variant not in self._sources:  # Before its first call, which may fill a cache that it captures.
            self._sources[choice.variant] = fingerprint(fn)
        if choice.winner is not None and choice.winner.source not in ("", self._sources[choice.variant]):
            message = (
                f"{op.name}: the code of {choice.variant}, or the version of Python, has changed since it was tuned. "
                "Its configs are still used; check them with `tuner check`, or tune again."
            )
            say_once(op.name, message, message)
        return fn, choice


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
        problem = target, as_workload(given)
        target.concrete([problem[1]])
        return Tuned(lambda _: problem, _devices, nearest)
    if not callable(target) or hasattr(target, "warmup"):
        raise TunerError(f"tuned() was given a {type(target).__name__}; pass a tuner.Op, or a plain function")
    if isinstance(given, Workload):
        raise TunerError(f"tuned() was given a function and the workload {given.name!r}; pass the function's space")
    name = function_name(target)
    space = given if callable(given) else _checked_space(given, default)

    def describe(arguments: Arguments) -> tuple[Op, Workload]:
        here = _checked_space(space(*arguments.args, **arguments.kwargs), default) if callable(space) else space
        return Op(name, [Variant(name, target, here, default)], arguments), workload_of(target, arguments)

    return Tuned(describe, _workload_key, nearest)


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
    is_function = op.inputs is arguments
    devices = _devices(pack((arguments, op.variants[0].fn))[1] if is_function else [arguments.args, arguments.kwargs])
    if not devices and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return next((each for each in devices if each.type == "cuda"), torch.device("cpu"))


def _devices(value: Any) -> tuple[torch.device, ...]:
    """An op's workload is fixed, so only where its tensors are can change the choice."""
    if isinstance(value, torch.Tensor):
        return (value.device,)
    if isinstance(value, tuple | list | dict):
        return sum(map(_devices, value.values() if isinstance(value, dict) else value), ())
    return ()


def _workload_key(value: Any) -> Hashable:
    """Equal only for arguments that `workload_of` describes alike. It holds no tensor, and is quick for usual types."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.stride(), value.device, value.data_ptr() % 16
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
