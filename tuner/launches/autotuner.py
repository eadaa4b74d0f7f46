"""What `tuner.autotune` gives: Triton's autotuner, with our compile pool, isolation, verification and store."""

from __future__ import annotations

import contextlib
import functools
import inspect
import logging
import math
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import torch
import triton

from tuner.applying import applied
from tuner.errors import TunerError
from tuner.launches import arguments, interpreted, keyed, outcomes, switches
from tuner.launches.configs import digest_of, encode, find, identity
from tuner.launches.memory import Memory
from tuner.launches.widening import check_size
from tuner.measure import triton_api, warm_up
from tuner.measure.triton_api import wrappers
from tuner.measure.triton_api.wrappers import Call, TritonConfig, config_from
from tuner.mistakes import suggest
from tuner.records import Trial
from tuner.space import Config, Space

_OFFERED_OF_A_SPACE = 32
_MOST_TUNINGS = 3
"""A key whose winner is provisional is tuned again at its next launch, this often at most."""
_choosing = threading.RLock()

_log = logging.getLogger("tuner")


class Autotuner(triton.runtime.Autotuner):  # type: ignore[misc]
    """A subclass, so that `torch.compile`, `wrap_triton` and code that inspects an autotuner all accept it."""

    cache: dict[tuple[Any, ...], TritonConfig]
    _offered: list[TritonConfig] | None

    def __init__(self, fn: Any, configs: Any, key: Sequence[str], options: keyed.Options, **stock: Any) -> None:
        super().__init__(fn, fn.arg_names, configs, [name for name in key if name in fn.arg_names], **stock)
        self.trials: list[Trial] = []
        """Those of the latest tuning."""
        self._options, self._state = options, applied.state
        self._earlier: dict[tuple[Any, ...], TritonConfig] = {}
        """What `cache` held before the applied winners last changed."""
        self._failed: set[str] = set()
        self._provisional: Counter[tuple[Any, ...]] = Counter()
        self._is_in_process = wrappers.tunable_name(self) is None
        self._check_names(key)

    def _check_names(self, key: Sequence[str]) -> None:
        kernel, options = self.base_fn.__name__, self._options
        for name in {*key} - {*self.arg_names}:
            _log.warning("%s: key %r is no argument, and is ignored; %s", kernel, name, suggest(name, self.arg_names))
        for name in self.listed[0].kwargs.keys() - {*self.arg_names}:
            known = [*self.arg_names, *triton.Config({}).all_kwargs()]
            # The compiler's options are all in lower case, and each backend has its own.
            if options.is_space and (not name.islower() or get_close_matches(name, known, cutoff=0.8)):
                raise TunerError(f"{kernel}: the parameter {name!r} is no argument; {suggest(name, known)}")
        for name, each in inspect.signature(options.reference or (lambda: None)).parameters.items():
            is_needed = each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            if is_needed and name not in self.arg_names:
                raise TunerError(f"{kernel}: the reference's {name!r} is no argument; {suggest(name, self.arg_names)}")
        for name in {*options.unchecked} - {*self.arg_names}:
            raise TunerError(f"{kernel}: the unchecked {name!r} is no argument; {suggest(name, self.arg_names)}")
        if options.default is not None and find(options.default, self.listed) is None:
            raise TunerError(f"default={options.default!r} is not among the configs, such as {encode(self.listed[0])}")

    @property
    def configs(self) -> list[TritonConfig]:
        """`torch.compile` never calls `run`: it times all of these itself. So it is shown only the ones worth that."""
        if self._offered is None and torch._guards.CompileContext.try_get() is not None:
            self._offered = self._worth_offering()  # Once, as each stage of the compiler must see the same list.
        return self._offered or self.listed

    @configs.setter
    def configs(self, configs: list[TritonConfig]) -> None:
        self.listed = configs
        self._offered = None

    def run(self, *args: Any, **kwargs: Any) -> Any:
        if wrappers.handlers:
            return wrappers.through_handlers(lambda _, /, *a, **k: self._run(a, k), self, args, kwargs)
        return self._run(args, kwargs)

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_in_process:
            return super().run(*args, **kwargs)
        if len(self.listed) == 1:
            config = self.listed[0]
        else:
            if self._state is not applied.state:
                self._state, self._earlier, self.cache = applied.state, self._earlier | self.cache, {}
            key = wrappers.autotune_key(self, dict(zip(self.arg_names, args, strict=False), **kwargs))
            if (config := self.cache.get(key)) is None:
                # After a graph break, torch.compile would trace the tuning itself.
                choose = torch.compiler.disable(self._choose) if "torch._dynamo" in sys.modules else self._choose
                if (config := choose(key, args, kwargs)) is None:
                    return super().run(*args, **kwargs)
        self.best_config = config
        added = config.all_kwargs()
        if config.pre_hook is not None:
            config.pre_hook(dict(zip(self.arg_names, args, strict=False), **kwargs, **added))
        return self.fn.run(*args, **kwargs, **added)

    def _choose(self, key: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> TritonConfig | None:
        """None where only Triton's own autotuner can choose."""
        call = Call(
            self, args, {name: kwargs[name] for name in kwargs if name not in ("grid", "warmup")}, kwargs["grid"]
        )
        with _choosing:
            if key in self.cache:
                return self.cache[key]
            configs = call.pruned(self.listed)
            if clash := call.named().keys() & configs[0].kwargs.keys():
                raise TunerError(f"{call.name}: {min(clash)!r} is both an argument and in the configs; remove one")
            finder = keyed.Finder(call, keyed.workload_of(call, self.keys), configs, self._options)
            hooked = functools.partial(self._hooked, call, configs[0])
            if key in self._earlier and (triton_api.is_interpreting() or switches.mode() == "on"):
                config = finder.known() or self._earlier[key]
            elif all(_has_empty_grid(call, each) for each in configs):
                return configs[0]  # Nothing runs, so nothing could be learnt.
            elif triton_api.is_interpreting():
                with hooked():
                    config = interpreted.choose(call, configs, self._options)
            elif (config := configs[0] if len(configs) == 1 else finder.known()) is None:
                if switches.mode() == "error":
                    raise TunerError(
                        f"{call.name} has no winner for {key}, and {switches.SWITCH}=error forbids tuning; tune it "
                        "where that is allowed, then share the store or apply its export"
                    )
                if switches.mode() == "off":
                    config = finder.stand_in(f"{switches.SWITCH} is off")
                elif kwargs.get("warmup") or arguments.is_recording_graph():
                    return finder.stand_in("cannot be tuned in a warm-up or while a CUDA graph is recorded")
                elif (config := self._tune(call, finder, hooked)) is None:
                    return None
                elif finder.is_provisional:
                    self._provisional[key] += 1
                    if self._provisional[key] < _MOST_TUNINGS:
                        return config
            call.reset_once(config)
            self.cache[key] = config
            return config

    def _tune(self, call: Call, finder: keyed.Finder, hooked: Callable[[], Any]) -> TritonConfig | None:
        began = time.monotonic()
        warm_up()
        wrappers.start_up_in_background(call, self.listed[0])
        try:
            config = finder.tuned(hooked)
        except keyed.Unsendable as error:
            _log.warning(
                "%s cannot run in a worker (%s), so Triton tunes it in this process, unverified.", call.name, error
            )
            self._is_in_process = True
            return None
        finally:
            self.trials, self.bench_time = finder.trials, time.monotonic() - began
        self._failed |= {identity(dict(each.config)) for each in self.trials if each.status in ("wrong", "crashed")}
        tried = outcomes.by_config(self.trials)
        self.configs_timings = {
            each: [(trial.time_us or math.inf) / 1e3] * 3
            for each in self.listed
            if (trial := tried.get(identity(encode(each))))
        }
        level = logging.WARNING if triton.knobs.autotuning.print else logging.INFO
        _log.log(level, "%s: chose %s of %d configs in %.1f s.", call.name, encode(config), len(tried), self.bench_time)
        return config

    @contextlib.contextmanager
    def _hooked(self, call: Call, config: TritonConfig) -> Iterator[None]:
        """Every trial starts from a copy of what `pre_hook` leaves, so the hooks run once, around them all."""
        named = call.named() | config.all_kwargs()
        self.pre_hook(named)
        try:
            yield
        except Exception as error:
            self.post_hook(named, exception=error)
            raise
        self.post_hook(named, exception=None)

    def _bench(self, *args: Any, config: TritonConfig, **kwargs: Any) -> Any:
        """Where Triton has to take over, it times on the caller's tensors. So they are put back afterwards."""
        tensors = [each.data for each in arguments.tensors_in([args, kwargs])]
        writable = [
            each for each in tensors if all(s or n == 1 for n, s in zip(each.shape, each.stride(), strict=True))
        ]
        saved = [each.clone() for each in writable]
        try:
            return super()._bench(*args, config=config, **kwargs)
        finally:
            for tensor, copy in zip(writable, saved, strict=True):
                tensor.copy_(copy)

    def _worth_offering(self) -> list[TritonConfig]:
        """The winners so far. With none, or with prune hooks that may reject those, all that have not failed."""
        digest = digest_of(wrappers.innermost(self))
        winners = [*applied.state.winners(), *Memory(self._options.store, self.base_fn.__name__).recall_all()]
        best = {identity(each.config) for each in winners if each.kernel == digest}
        best |= {identity(encode(each)) for each in self.cache.values()}
        sound = [each for each in self.listed if identity(encode(each)) not in self._failed]
        if self.early_config_prune or self.perf_model:
            return sound
        step = len(sound) // _OFFERED_OF_A_SPACE + 1 if self._options.is_space else 1
        return [each for each in sound if identity(encode(each)) in best] or sound[::step]


def _has_empty_grid(call: Call, config: TritonConfig) -> bool:
    with contextlib.suppress(Exception):  # The grid may raise for some configs, which are then left out.
        return 0 in call.resolve(config)[1]
    return False


def _config(values: Config) -> TritonConfig:
    """With the options that `triton.Config` fills in."""
    return config_from(triton.Config({}).all_kwargs() | values)


def as_config(given: TritonConfig | Config) -> Config:
    return encode(given if isinstance(given, triton.Config) else _config(given))


def as_list(
    configs: Sequence[TritonConfig | Config] | Space | Mapping[str, Sequence[Any]],
) -> tuple[list[TritonConfig], bool]:
    """And whether they were a space."""
    if not isinstance(configs, Space | Mapping):
        return [_config(dict(each)) if isinstance(each, Mapping) else each for each in configs or ()], False
    space = configs if isinstance(configs, Space) else Space(configs)
    if reason := space.why_empty():
        raise TunerError(reason)
    check_size(space)
    return list(map(_config, space)), True
