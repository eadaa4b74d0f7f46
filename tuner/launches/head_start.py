"""Compiles an autotuner's configs side by side, just before Triton would compile them one after another."""

from __future__ import annotations

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from tuner.launches.arguments import device_of, map_tensors, tensors_in
from tuner.measure import triton_api
from tuner.measure.triton_api.wrappers import Call, TritonConfig


def compile_ahead(call: Call) -> None:
    """Whatever fails here fails again when the autotuner comes to it, which then deals with it as usual."""
    device = device_of(call)

    def compile_one(config: TritonConfig) -> None:
        with contextlib.suppress(Exception), torch.cuda.device(device):
            named = call.with_named(_as_hooked(call.named(), config))
            added, grid = named.resolve(config)
            triton_api.Launch(call.kernel, named.args, named.kwargs | added, grid).compile()

    with contextlib.suppress(Exception), ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        threads.map(compile_one, call.pruned(call.own_configs()))


def _as_hooked(named: dict[str, Any], config: TritonConfig) -> Any:
    """A hook may set a descriptor's block shape. It sees copies, with meta tensors, so that it can change no more."""
    if config.pre_hook is None:
        return named
    stand_ins = map_tensors(named, lambda each: torch.empty(each.shape, dtype=each.dtype, device="meta"))
    config.pre_hook(stand_ins | config.all_kwargs())
    real = iter(tensors_in(named))
    return map_tensors(stand_ins, lambda _: next(real))
