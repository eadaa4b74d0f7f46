"""Triton's wrappers around a kernel, `autotune` and `heuristics`, and a way to see launches before they do."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import threading
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeAlias

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import jit
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.interpreter import InterpretedFunction

from tuner.measure import triton_api

TritonConfig: TypeAlias = Any
"""A `triton.Config`."""

OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "ir_override")
"""What a `triton.Config` holds apart from its `kwargs`."""

_WRAPPERS = (Autotuner, Heuristics)
_MOST_KERNELS = 4096


def config_from(values: Mapping[str, Any], pre_hook: Any = None) -> TritonConfig:
    """The reverse of `all_kwargs`. An option that is not given is left to the compiler."""
    kwargs = {name: value for name, value in values.items() if name not in OPTIONS}
    return triton.Config(kwargs, pre_hook=pre_hook, **{name: values.get(name) for name in OPTIONS})


def innermost(wrapper: Any) -> Any:
    while isinstance(wrapper, _WRAPPERS):
        wrapper = wrapper.fn
    return wrapper


@functools.lru_cache(_MOST_KERNELS)
def tunable_name(owner: Any) -> str | None:
    """The kernel's name. None for a wrapper around an autotuner, or around one that we know nothing about."""
    inner = owner.fn if isinstance(owner, Autotuner) else owner
    while isinstance(inner, Heuristics):
        inner = inner.fn
    return str(inner.fn.__name__) if triton_api.is_kernel(inner) else None


@functools.lru_cache(_MOST_KERNELS)
def _parameters(fn: Any) -> tuple[frozenset[str], dict[str, Any]]:
    """The names of a kernel's constexpr parameters and of the compiler's options, and its defaults."""
    parameters = inspect.signature(fn).parameters.values()
    constants = frozenset(each.name for each in parameters if "constexpr" in str(each.annotation))
    return constants.union(OPTIONS), {each.name: each.default for each in parameters if each.default is not each.empty}


@dataclass(slots=True)
class Call:
    """A launch as its caller wrote it. `owner` is the autotuner, or else the heuristics, or else the bare kernel."""

    owner: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    grid: Any

    @property
    def kernel(self) -> Any:
        return innermost(self.owner)

    @property
    def name(self) -> str:
        return str(self.kernel.fn.__name__)

    @property
    def module(self) -> str:
        return str(self.kernel.fn.__module__)

    @property
    def is_autotuned(self) -> bool:
        return isinstance(self.owner, Autotuner)

    @property
    def is_tritons_own(self) -> bool:
        """True for an autotuner that times several configs by Triton's code, unlike `tuner.autotune`."""
        return self.is_autotuned and not hasattr(self.owner, "listed") and len(self.owner.configs) > 1

    @property
    def is_untuned(self) -> bool:
        return self.is_tritons_own and not self.owner.cache

    @property
    def has_prune_hook(self) -> bool:
        return self.is_autotuned and self.owner.early_config_prune is not None

    @property
    def constants(self) -> frozenset[str]:
        return _parameters(self.kernel.fn)[0]

    @property
    def updated(self) -> tuple[str, ...]:
        """The arguments that the autotuner is told to put right between launches."""
        return (*self.owner.reset_to_zero, *self.owner.restore_value) if self.is_autotuned else ()

    @property
    def has_pre_hook(self) -> bool:
        return self.is_autotuned and self.owner.user_defined_pre_hook

    @property
    def heuristics(self) -> list[Mapping[str, Callable[..., Any]]]:
        """Those that see each config, outermost first."""
        inner, found = self.owner.fn if self.is_autotuned else self.owner, []
        while isinstance(inner, Heuristics):
            found.append(inner.values)
            inner = inner.fn
        return found

    def named(self) -> dict[str, Any]:
        """The arguments and the options that the caller gave."""
        return dict(zip(self.owner.arg_names, self.args, strict=False), **self.kwargs)

    def with_named(self, named: Mapping[str, Any]) -> Call:
        """With these in place of the arguments of the same names, or added as keywords."""
        positional = self.owner.arg_names[: len(self.args)]
        if named.keys().isdisjoint(positional):
            return Call(self.owner, self.args, {**self.kwargs, **named}, self.grid)
        args = tuple(named.get(name, value) for name, value in zip(positional, self.args, strict=True))
        keywords = {name: value for name, value in named.items() if name not in positional}
        return Call(self.owner, args, self.kwargs | keywords, self.grid)

    def own_configs(self, varied: Sequence[str] = ()) -> list[TritonConfig]:
        """The autotuner's list. With no autotuner, the caller's warps and stages, and its values for `varied`."""
        if self.is_autotuned:
            return list(getattr(self.owner, "listed", None) or self.owner.configs)
        unless_given = {"num_warps": 4, "num_stages": 2 if torch.version.hip else 3}
        given = _parameters(self.kernel.fn)[1] | self.named() | self._added({})
        values = {name: given.get(name) or value for name, value in unless_given.items()}
        return [config_from({name: given[name] for name in varied if name in given} | values)]

    def chosen(self) -> TritonConfig:
        """What the autotuner has just launched."""
        return self.owner.best_config

    def pruned(self, configs: Sequence[TritonConfig], *, by_model: bool = True) -> list[TritonConfig]:
        """What the autotuner's hooks leave of any configs. A hook may also change them, or make new ones."""
        if not self.is_autotuned or not (self.owner.early_config_prune or self.owner.perf_model):
            return list(configs)
        stand_in = copy.copy(self.owner)
        stand_in.configs = [copy.copy(each) for each in configs]
        for each in stand_in.configs:
            each.kwargs = dict(each.kwargs)
        stand_in.nargs = dict(zip(self.owner.arg_names, self.args, strict=False))
        stand_in.perf_model = stand_in.perf_model if by_model else None
        return list(stand_in.prune_configs(self.kwargs | {"grid": self.grid, "warmup": False}))

    def resolve(self, config: TritonConfig, read: set[str] | None = None) -> tuple[dict[str, Any], tuple[int, ...]]:
        """What a config and the heuristics add to the launch, and its grid. `read` gets the names that it reads."""
        added, grid = self._added(config.all_kwargs()), self.grid
        if callable(grid):
            meta = _parameters(self.kernel.fn)[1] | self.named() | added
            grid = grid(meta if read is None else _Watched(meta, read))
        return added, tuple(map(int, grid))

    def launch(self, config: TritonConfig) -> Any:
        """Carry it out with this config, whatever the autotuner or the caller would choose."""
        if not self.is_autotuned:
            call = self.with_named(self._added(config.all_kwargs()))
            return self.kernel.run(*call.args, grid=self.grid, warmup=False, **call.kwargs)
        call, self.owner.best_config = self.with_named(config.all_kwargs()), config
        if config.pre_hook is not None:
            config.pre_hook(call.named() | {"grid": self.grid, "warmup": False})
        return self.owner.fn.run(*call.args, grid=self.grid, warmup=False, **call.kwargs)

    def launch_as_chosen(self, config: TritonConfig) -> Any:
        self.reset_once(config)
        return self.launch(config)

    def reset_once(self, config: TritonConfig) -> None:
        """An autotuner applies `reset_to_zero` at its first launch with each key, and programs come to rely on that."""
        owner = self.owner
        if self.is_autotuned and (owner.reset_to_zero or owner.user_defined_pre_hook) and len(self.own_configs()) > 1:
            key, seen = autotune_key(owner, self.named()), vars(owner).setdefault("_keys_reset", set())
            if key not in seen and key not in owner.cache:
                seen.add(key)
                owner.pre_hook(self.named() | config.all_kwargs(), reset_only=True)

    def _added(self, values: dict[str, Any]) -> dict[str, Any]:
        """With what the heuristics make of them. With no autotuner, a heuristic's own result may be what is tuned."""
        added = dict(values)
        for heuristics in self.heuristics:
            named = self.named() | {"grid": self.grid, "warmup": False}
            for name, heuristic in heuristics.items():
                if self.is_autotuned or name not in values:
                    added[name] = heuristic(named | added)
        return added


_dtype_text = functools.cache(str)


def autotune_key(owner: Any, named: Mapping[str, Any]) -> tuple[Any, ...]:
    """As in an autotuner's `cache`."""
    values = [named[name] for name in owner.keys if name in named]
    return (*values, *[_dtype_text(value.dtype) for value in named.values() if hasattr(value, "dtype")])


class _Watched(dict[str, Any]):
    def __init__(self, values: Mapping[str, Any], read: set[str]) -> None:
        super().__init__(values)
        self._read = read

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self._read.add(name)
        return super().get(name, default)


Proceed: TypeAlias = Callable[[], Any]
Handler: TypeAlias = Callable[[Call, Proceed], Any]
"""It gets a launch and a function that carries it out as usual, and gives what the launch returns."""


class _Thread(threading.local):
    is_inside = False
    """A handler has seen the launch that this thread is making."""
    is_benchmarking = False
    around: Handler | None = None


_thread = _Thread()
_changing = threading.Lock()
_patched: set[Any] = set()
handlers: tuple[tuple[Handler, Container[str] | None], ...] = ()
"""The innermost first, each with the names of the kernels that it is for."""


def watch(handler: Handler, names: Container[str] | None = None) -> None:
    """Pass these kernels' launches, of any thread, to a handler until `unwatch`. One for all kernels goes outside."""
    global handlers
    with _changing:
        for kind in {*_WRAPPERS, jit.JITFunction, InterpretedFunction} - _patched:
            # For good: taking a patch off would also take off any that another library has put on top of it.
            kind.run = _watched(kind.run)
            if kind is Autotuner:
                kind._bench = _marked(kind._bench)
            _patched.add(kind)
        handlers = (*handlers, (handler, None)) if names is None else ((handler, names), *handlers)


def unwatch(handler: Handler) -> None:
    global handlers
    with _changing:
        handlers = tuple(each for each in handlers if each[0] is not handler)


def _watched(run: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(run)
    def watched(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or not handlers:  # torch.compile traces through heuristics.
            return run(owner, *args, **kwargs)
        return through_handlers(run, owner, args, kwargs)

    return watched


def _marked(bench: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(bench)
    def marked(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        before, _thread.is_benchmarking = _thread.is_benchmarking, True
        try:
            return bench(owner, *args, **kwargs)
        finally:
            _thread.is_benchmarking = before

    return marked


def through_handlers(run: Callable[..., Any], owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`run(owner, *args, **kwargs)`. Handlers see a launch once, at its outermost `Call.owner`."""
    thread, name = _thread, tunable_name(owner)
    if thread.is_inside and thread.around is None:
        return run(owner, *args, **kwargs)
    interested = [handler for handler, names in handlers if names is None or name in names]
    if not interested or name is None or thread.is_benchmarking or kwargs.get("warmup"):
        return run(owner, *args, **kwargs)
    own = kwargs.copy()
    own.pop("warmup", None)
    call, is_bare = Call(owner, args, own, own.pop("grid")), not isinstance(owner, _WRAPPERS)
    proceed: Proceed = functools.partial(run, owner, *args, **kwargs)
    if thread.is_inside:
        return thread.around(call, proceed) if is_bare and thread.around else proceed()
    if is_bare:
        proceed = functools.partial(through_handlers, run, owner, args, kwargs)
    for handler in interested:
        proceed = functools.partial(handler, call, proceed)
    thread.is_inside = True
    try:
        return proceed()
    finally:
        thread.is_inside = False


@contextlib.contextmanager
def around_kernel(handler: Handler) -> Iterator[None]:
    """In a handler: pass the bare kernel's launch to another, though not those by which an autotuner chooses."""
    before, _thread.around = _thread.around, handler
    try:
        yield
    finally:
        _thread.around = before


def load(call: Call) -> None:
    """Compile a bare kernel's launch and load its binary, without running it."""
    triton_api.Launch(call.owner, call.args, call.kwargs, (1,)).load()


def start_up_in_background(call: Call, config: TritonConfig) -> None:
    """Do what Triton does once before a first launch, while the workers start. They find the C code on disk."""
    triton_api.hash_installation_in_background()
    threading.Thread(target=triton_api.start_driver).start()
    threading.Thread(target=_build_launcher, args=(call, config)).start()


def _build_launcher(call: Call, config: TritonConfig) -> None:
    """Triton 3.6 builds one for each signature, in 0.4 s. That needs no compiled kernel, which workers make."""
    with contextlib.suppress(Exception):  # It always raises once it is built, for want of the kernel's metadata.
        kernel, kwargs = call.kernel, call.kwargs | call.resolve(config)[0]
        nvidia = import_module("triton.backends.nvidia.driver")
        backend = triton.compiler.make_backend(GPUTarget("cuda", 80, 32))
        bind = jit.create_function_from_signature(kernel.signature, kernel.params, backend)
        _, signature, constants, attributes = kernel._pack_args(backend, kwargs, *bind(*call.args, **kwargs))
        if hasattr(nvidia, "make_launcher") and torch.version.cuda:
            nvidia.CudaLauncher(triton.compiler.ASTSource(kernel, signature, constants, attributes), None)
