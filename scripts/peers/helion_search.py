"""Tunes a case with Helion's default search.

    python -m peers.helion_search FILE SEED [parallel | serial]

`helion.autotuner.autotune` turns the precompile pool off for a kernel that Helion did not write: that is `serial`.
`parallel` builds the same adapter and turns the pool on again, as it is for Helion's own kernels. Both spare Helion
its accuracy check and the start of its benchmark worker.
"""

import sys
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from torch._inductor.runtime import triton_compat

from peers.case import Case, answer, read_case

if not hasattr(triton_compat, "IntelGPUError"):  # Helion imports it, and torch 2.11 has none.
    vars(triton_compat)["IntelGPUError"] = type("IntelGPUError", (Exception,), {})

from helion import Config
from helion.autotuner import EnumFragment, IntegerFragment, LFBOTreeSearch, PowerOfTwoFragment, external


def fragment(values: Sequence[Any], default: Any) -> Any:
    """An ordered fragment where one holds exactly these values, since Helion steps along those."""
    if all(type(value) is int for value in values):
        steps = list(pairwise(sorted(values)))
        if min(values).bit_count() == 1 and all(high == 2 * low for low, high in steps):
            return PowerOfTwoFragment(min(values), max(values), default)
        if all(high == low + 1 for low, high in steps):
            return IntegerFragment(min(values), max(values), default)
    return EnumFragment((default, *(value for value in values if value != default)))


def make_search(case: Case, *, seed: int, parallel: bool, tried: list[Config], precompiled: list[Config]) -> Any:
    fn, space, args = case.fn, case.space, case.inputs()

    def compile_config(config: Config) -> Callable[..., Any]:
        values = dict(config)
        tried.append(config)

        def call(*args: Any, _launcher: Callable[..., Any] | None = None) -> Any:
            if _launcher is None:
                return fn(*args, **values)
            precompiled.append(config)  # Only the pool passes a launcher, to learn what to compile.
            launch = case.launch(args, values)
            return _launcher(launch.kernel, launch.grid, *launch.arguments, **launch.options)

        return call

    tunables = {name: fragment(values, space[0][name]) for name, values in space.parameters.items()}
    kernel = external._ExternalKernelAdapter(
        external.create_user_config_spec(tunables),
        compile_config,
        args,
        device=args[0].device,
        autotune_random_seed=seed,
        autotune_config_filter=lambda config: None if space.why(dict(config)) else config,
        autotune_accuracy_check=False,
        autotune_benchmark_subprocess=False,
        autotune_ignore_errors=True,
        autotune_progress_bar=False,
    )
    if parallel:
        kernel.settings.autotune_precompile = "fork"
        kernel.env.backend_name = "triton"
    return LFBOTreeSearch(kernel, args)


def main(file: str, seed: str, compiles: str = "parallel") -> None:
    case, parallel = read_case(file), compiles == "parallel"
    tried: list[Config] = []
    precompiled: list[Config] = []
    search = make_search(case, seed=int(seed), parallel=parallel, tried=tried, precompiled=precompiled)
    started = time.perf_counter()
    best = search.autotune()
    search_s = time.perf_counter() - started
    if parallel and not precompiled:
        sys.exit("Helion did not use its precompile pool, so its time would be unfair")
    answer(case, dict(best), tried=len(tried), search_s=search_s, precompiled=len(precompiled))


if __name__ == "__main__":
    main(*sys.argv[1:])
