"""`tuner.autotune`. It imports little, so that the workers' own imports can start ahead of the rest of ours."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from tuner.errors import TunerError
from tuner.launches import switches
from tuner.measure import triton_api, warm_up
from tuner.measure.triton_api.wrappers import TritonConfig, tunable_name

if TYPE_CHECKING:
    from tuner.launches.autotuner import Autotuner
    from tuner.search import Choice
    from tuner.space import Config, Space
    from tuner.store.files import StrPath


def autotune(
    configs: Sequence[TritonConfig | Config] | Space | Mapping[str, Sequence[Any]],
    key: Sequence[str],
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., Any] | None = None,
    post_hook: Callable[..., Any] | None = None,
    warmup: int | None = None,
    rep: int | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
    *,
    default: TritonConfig | Config | None = None,
    reference: Callable[..., Any] | None = None,
    tolerance: float | None = None,
    unchecked: Sequence[str] = (),
    search: Choice = None,
    budget: float | None = None,
    trials: int | None = None,
    timeout: float | None = None,
    store: StrPath | None = None,
) -> Callable[[Any], Autotuner]:
    """Decorates a kernel as `triton.autotune` does. `configs` may also be a space, which is searched.

    A config's result is compared with that of `reference`, which gets the kernel's arguments that it names, else with
    that of the `default` config, else with what most configs give; the arguments named in `unchecked` are left out.
    Winners are kept in `store`, which defaults to `$TUNER_STORE` and then to a folder in Triton's cache. Time is taken
    as in `tuner.tune`, so `warmup`, `rep`, `use_cuda_graph` and `cache_results` have no effect, and `do_bench` has none
    unless Triton has to take over.
    """

    def decorate(fn: Any) -> Autotuner:
        if not hasattr(fn, "arg_names"):
            raise TunerError(f"tuner.autotune was given a {type(fn).__name__}, not a kernel; put it above @triton.jit")
        has_choice = not isinstance(configs, Sequence) or len(configs) > 1
        if has_choice and _is_likely_to_tune(fn, store):
            warm_up()  # The workers import torch while the program sets itself up.

        from tuner.engine.settings import Settings
        from tuner.launches.autotuner import Autotuner, as_config, as_list
        from tuner.launches.keyed import Options

        listed, is_space = as_list(configs)
        options = Options(
            settings=Settings(search=search, budget=budget, trials=trials, timeout=timeout),
            is_space=is_space,
            default=default and as_config(default),
            reference=reference,
            tolerance=tolerance,
            unchecked=tuple(_names(unchecked)),
            store=store,
        )
        stock = {"reset_to_zero": _names(reset_to_zero), "restore_value": _names(restore_value), "do_bench": do_bench}
        stock |= {"prune_configs_by": prune_configs_by, "pre_hook": pre_hook, "post_hook": post_hook}
        return Autotuner(fn, listed, _names(key), options, **stock)

    return decorate


def _names(given: Sequence[str] | None) -> Any:
    return [given] if isinstance(given, str) else given


def _is_likely_to_tune(fn: Any, store: StrPath | None) -> bool:
    if (name := tunable_name(fn)) is None or switches.mode() != "on" or triton_api.is_interpreting():
        return False
    return not switches.folder_of(name, store).exists() and torch.cuda.device_count() > 0
