"""How `tuner.autotune` finds the config for a key that it has not seen: applied, stored or tuned."""

from __future__ import annotations

import functools
import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from tuner.applying import applied
from tuner.applying.choosing import say_once
from tuner.applying.devices import gpu_of
from tuner.engine.majority import NO_MAJORITY
from tuner.engine.settings import Settings
from tuner.errors import TunerError
from tuner.launches import arguments, outcomes, pins
from tuner.launches.configs import encode, find, identity, spelled
from tuner.launches.memory import Memory
from tuner.launches.relaunch import VARIANT, Choices
from tuner.measure import triton_api
from tuner.measure.fingerprint import fingerprint
from tuner.measure.torch_state import dtype_name
from tuner.measure.triton_api.wrappers import Call, TritonConfig
from tuner.measure.varying import only_value
from tuner.nearness import distance
from tuner.op import Op, Variant, Workload
from tuner.records import Trial
from tuner.space import Config
from tuner.store.files import StrPath
from tuner.winners import Winner

_log = logging.getLogger("tuner")


@dataclass(frozen=True, kw_only=True)
class Options:
    """What `tuner.autotune` takes beyond `triton.autotune`."""

    settings: Settings = field(default_factory=Settings)
    is_space: bool = False
    default: Config | None = None
    reference: Callable[..., Any] | None = None
    tolerance: float | None = None
    unchecked: tuple[str, ...] = ()
    store: StrPath | None = None


class Unsendable(Exception):
    """The launch works only in the calling process."""


def workload_of(call: Call, keys: Sequence[str]) -> Workload:
    named = call.named()
    key = {name: spelled(named[name]) for name in keys if name in named}
    dtypes = {name: dtype_name(value.dtype) for name, value in sorted(named.items()) if hasattr(value, "dtype")}
    fixed = {name: spelled(value) for name, value in named.items() if name in call.constants or value is None}
    constants = arguments.short_digest({name: value for name, value in fixed.items() if name not in key})
    label = ",".join(f"{name}={value}" for name, value in key.items())
    name = " ".join(filter(None, (label, ",".join(dtypes.values()), call.module, constants[:6])))
    return Workload(name, arguments.identity_of(call) | {"key": key, "dtypes": dtypes, "constants": constants})


class Finder:
    """For one launch. `configs` are those that the prune hooks have left."""

    def __init__(self, call: Call, workload: Workload, configs: Sequence[TritonConfig], options: Options) -> None:
        self._call, self._workload, self._configs, self._options = call, workload, configs, options
        self._memory = Memory(options.store, call.name)
        self._default = None if options.default is None else find(options.default, configs)
        self.trials: list[Trial] = []
        self.is_provisional = False
        """The launch wrote nothing, or its winner failed on noise. It serves this launch, and is not stored."""

    def known(self) -> TritonConfig | None:
        exact = [each for each in self._applied if self._distance(each) == 0]
        return self._first_allowed(exact) or self._first_allowed([self._memory.recall(self._digest)])

    def stand_in(self, why: str) -> TritonConfig:
        """The config for when tuning is not possible."""
        near = sorted((each for each in self._applied if self._distance(each) < float("inf")), key=self._distance)
        nearest = self._first_allowed(near)
        which = "that of the nearest key" if nearest else "its default" if self._default else "its first config"
        message = f"{self._call.name}, {self._workload.name}: it has no winner and {why}, so it runs {which}."
        say_once(self._call.name, message, message)
        return nearest or self._default or self._configs[0]

    def tuned(self, around: Callable[[], Any]) -> TritonConfig:
        """`around` gives a context manager in which the arguments are as each trial should find them."""
        with self._memory.turn(self._digest) as store:
            if (config := self.known()) is not None:
                return config
            with around():
                self.trials = self._sweep(store, variable_names(self._call, self._options))
                if self._may_blame_noise():
                    _log.warning("%s: no config passed with noise in its constant inputs.", self._call.name)
                    self.trials, self.is_provisional = self._sweep(None, ()), True
            best = outcomes.fastest(self.trials)
            self.is_provisional |= best is not None and not best.reference
            if best is not None and store is not None and not self.is_provisional:
                self._memory.keep(self._digest, outcomes.as_winner(best))
        if wrong := [
            each for each in self.trials if each.status in ("wrong", "crashed") and each.reason != NO_MAJORITY
        ]:
            _log.warning(
                "%s: configs were left out: %s, such as %s.", self._call.name, outcomes.summary(wrong), wrong[0].config
            )
        tried = outcomes.by_config(self.trials)
        in_order = (tried.get(identity(encode(each))) for each in self._configs)
        best = best or next((each for each in in_order if each and each.status == "compiled"), None)
        if best is not None:
            return find(dict(best.config), self._configs)
        failure = outcomes.summary(self.trials)
        if any(each.reason == NO_MAJORITY for each in self.trials):
            failure = (
                "its configs give different results, and none of those has a majority. Say which is right with "
                "default= or reference=, allow for rounding with tolerance=, or name the arguments that may differ in "
                "unchecked="
            )
        elif all(each.status in ("crashed", "raised", "duplicate", "too_large") for each in self.trials):
            raise Unsendable(failure)
        raise TunerError(f"{self._call.name} has no correct config for {self._workload.name}: {failure}")

    def _may_blame_noise(self) -> bool:
        """Only beside real data, as with a mask of ones: on constants alone, wrong configs would pass."""
        if any(each.status in ("ok", "compiled") for each in self.trials):
            return False
        tensors = [each for each in arguments.tensors_in(self._call.named()) if each.is_floating_point()]
        return {only_value(each) is None for each in tensors if each.numel() > 1} == {True, False}

    def _sweep(self, store: Path | None, variable: Sequence[str]) -> list[Trial]:
        call, options = self._call, self._options
        choices = replace(Choices.of(call, self._configs), try_all=not options.is_space and not options.settings.search)
        if store is not None and choices.try_all:
            # Only a search learns from other keys. Reading their trials would make each new key slower than the last.
            store /= arguments.short_digest(self._workload.options)
        default = self._default and choices.full(encode(self._default))
        variant = Variant(VARIANT, choices.relaunch, choices.space(), default)
        reference = options.reference and functools.partial(with_what_it_names, options.reference)
        inputs = choices.arguments(call.named(), variable, options.unchecked)
        op = Op(call.name, [variant], inputs, reference, options.tolerance)
        try:
            return outcomes.trials_of(
                op, self._workload, replace(options.settings, only=choices.only(self._workload)), store
            )
        except TunerError as error:
            if options.reference is not None or default is not None:
                raise
            raise Unsendable(str(error)) from None

    @functools.cached_property
    def _applied(self) -> list[Winner]:
        return [each for each in pins.current(applied.state.winners(), self._call) if "key" in each.options]

    def _distance(self, winner: Winner) -> float:
        here, there = (
            {name: each.get(name) for name in ("key", "dtypes", "constants")}
            for each in (self._workload.options, winner.options)
        )
        return distance(there, here)

    def _first_allowed(self, winners: Sequence[Winner | None]) -> TritonConfig | None:
        return next((found for each in winners if each and (found := find(each.config, self._configs))), None)

    @functools.cached_property
    def _digest(self) -> str:
        """Of all that must match for a stored winner to be used."""
        options = self._options
        return arguments.short_digest(
            {
                "workload": {name: value for name, value in self._workload.options.items() if name != "module"},
                "configs": [identity(encode(each)) for each in self._configs],
                "hooks": fingerprint([self._call.heuristics, [each.pre_hook for each in self._configs]]),
                "roles": [self._call.updated, options.unchecked],
                "gpu": gpu_of(arguments.device_of(self._call))[0],
                "versions": [torch.__version__, triton_api.version(), triton_api.compile_environment()],
                "check": [options.default, options.tolerance, options.reference and fingerprint(options.reference)],
            }
        )


def variable_names(call: Call, options: Options) -> list[str]:
    """The arguments that may get noise. A reference need not write an output, so it vouches only for what it names."""
    named = call.named() if options.reference is None else _named_by(options.reference, call.named())
    return [name for name in named if name not in (*call.updated, *options.unchecked)]


def with_what_it_names(reference: Callable[..., Any], /, **named: Any) -> Any:
    """Like the kernel, it is out of reach of autocast and of the caller's autograd."""
    with torch._C._DisableAutocast():
        return reference(**arguments.map_tensors(_named_by(reference, named), torch.Tensor.detach))


def _named_by(reference: Callable[..., Any], named: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(reference).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return {name: value for name, value in named.items() if takes_all or name in parameters}
