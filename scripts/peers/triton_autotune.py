"""Tunes a case with `triton.autotune`, as it comes.

    python -m peers.triton_autotune FILE

The case's configs may differ only in the kernel's keyword arguments and its grid.
"""

import sys
from typing import Any

import torch
import triton

from peers.case import answer, read_case

_COMPILE_OPTIONS = ("num_warps", "num_stages")


def main(file: str) -> None:
    case = read_case(file)
    args, configs = case.inputs(), list(case.space)
    first = case.launch(args, configs[0])
    constants = [name for name in first.options if name not in _COMPILE_OPTIONS]
    candidates, grids = [], {}
    for config in configs:
        launch = case.launch(args, config)
        values = {name: launch.options.pop(name) for name in constants}
        candidates.append(triton.Config(values, **launch.options))
        grids[tuple(values.values())] = launch.grid

    def grid(meta: dict[str, Any]) -> tuple[int, ...]:
        return grids[tuple(meta[name] for name in constants)]

    kernel = triton.autotune(candidates, key=[])(first.kernel)
    kernel[grid](*first.arguments)
    torch.cuda.synchronize()
    answer(case, configs[candidates.index(kernel.best_config)], tried=len(kernel.configs_timings))


if __name__ == "__main__":
    main(*sys.argv[1:])
