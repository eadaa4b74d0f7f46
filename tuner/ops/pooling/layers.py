"""Runs a pooling with its winners, eagerly and under autograd."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from tuner import Dispatcher, Workload
from tuner.applying.choosing import Choice
from tuner.ops.eager import can_launch, direct_apply
from tuner.ops.pooling import OP
from tuner.ops.pooling.aten import dense, differentiable_backward
from tuner.ops.pooling.geometry import Pooling
from tuner.ops.pooling.launcher import allocate
from tuner.ops.pooling.reference import _divided
from tuner.ops.pooling.workloads import written

MOST_CACHED = 4096

# Where no winner fits, these two serve every window.
_LAST_RESORTS = (
    Choice("team", {"loads": 16, "num_warps": 4}, "default"),
    Choice("gather", {"elements": 4, "num_warps": 4}, "default"),
)
_first_batches: dict[tuple[Pooling, torch.dtype, torch.device], int] = {}


def _revise(winners: list[Choice], workload: Workload, _: torch.device) -> list[Choice]:
    """On a GPU, torch's backward is not taken even where it wins: some of its kernels use atomics."""
    is_backward = workload.options.get("backward")
    return [*(each for each in winners if not (is_backward and each.variant == "aten")), *_LAST_RESORTS]


DISPATCHER = Dispatcher(OP, Path(__file__).with_name("winners.json"), any_arch=True, revise=_revise)


def transformable_backward(
    gradients: torch.Tensor, pooling: Pooling, indices: torch.Tensor | None = None
) -> torch.Tensor:
    """Also for the batched gradients of a vectorised Jacobian, in whose type an average's taps cannot be counted."""
    if pooling.reduce_op != "avg" or not torch._C._functorch.is_legacy_batchedtensor(gradients):
        return differentiable_backward(gradients, pooling, indices)
    wide = torch.promote_types(gradients.dtype, torch.float32)
    shares = _divided(torch.ones((1, 1, *pooling.out_shape[2:]), dtype=wide, device=gradients.device), pooling)
    return differentiable_backward(gradients * shares, replace(pooling, reduce_op="sum")).to(gradients.dtype)


class Runner:
    """One direction of one pooling. It takes dense tensors in the pooling's layout."""

    def __init__(self, pooling: Pooling, dtype: torch.dtype, device: torch.device) -> None:
        self.pooling, self._dtype, self._device = pooling, dtype, device

    def run(self, source: torch.Tensor, indices: torch.Tensor | None = None) -> Any:
        if indices is None:
            key: Hashable = (self, source.data_ptr() % 16)
            plan = DISPATCHER.get(key)
            return self._first_run(key, source) if plan is None else plan.run(source)
        key = (self, source.data_ptr() % 16, indices.data_ptr() % 16)
        plan = DISPATCHER.get(key)
        return self._first_run(key, source, indices) if plan is None else plan.run(source, indices)

    def _first_run(self, key: Hashable, source: torch.Tensor, *indices: torch.Tensor) -> Any:
        """A layer's binaries are all compiled when it is first met, so that no other batch size needs one."""
        pooling = self.pooling
        if not source.numel():
            target, new_indices = allocate(source, pooling)
            return target if new_indices is None else (target, new_indices)
        # The nearest batch size goes last, so its plan is the one that stays under the key.
        for batch in sorted(self._batches(), key=lambda batch: -abs(math.log(batch / pooling.batch))):
            plan = DISPATCHER.plan(key, self._workload(batch), source.detach(), pooling, *indices)
        return plan.run(source, *indices)

    def _batches(self) -> set[int]:
        """The batch sizes at which this layer has winners, or else the one at which it was first met."""
        options = _but_batch(self._workload(1).options)
        tuned = {each.options["shape"][0] for each in DISPATCHER.winners() if _but_batch(each.options) == options}
        if len(_first_batches) >= MOST_CACHED:
            _first_batches.clear()
        layer = (replace(self.pooling, batch=1), self._dtype, self._device)
        return tuned or {_first_batches.setdefault(layer, self.pooling.batch)}

    def _workload(self, batch: int) -> Workload:
        return written(replace(self.pooling, batch=batch), dtype_name(self._dtype))


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _but_batch(options: Any) -> dict[str, Any]:
    shape = options.get("shape")  # Imported timings may have options of their own.
    return {**options, "shape": shape[1:] if isinstance(shape, list) else None}


runner = lru_cache(maxsize=MOST_CACHED)(Runner)


def layer(pooling: Pooling, dtype: torch.dtype, device: torch.device, trains: bool) -> Callable[[torch.Tensor], Any]:
    """A function of a dense input."""
    if not trains:
        return runner(pooling, dtype, device).run
    forward, backward = (runner(each, dtype, device) for each in pooling.for_training())
    directions = (forward, backward, pooling.output_index, pooling.strides(pooling.out_shape))
    apply = direct_apply(_Trained)
    return lambda x: apply(x, directions)


def plane_indices(indices: torch.Tensor, pooling: Pooling) -> torch.Tensor:
    """What the backward reads, from the indices that this forward pooling gave."""
    if pooling.index_format != "tensor":
        return indices
    return torch.where(indices < 0, -1, indices // pooling.inner % pooling.plane)


class _Trained(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, directions: tuple[Runner, Runner, bool, tuple[int, ...]]) -> Any:
        forward, _, gives_indices, _ = ctx.directions = directions
        result = forward.run(x)
        if type(result) is not tuple:
            return result
        ctx.save_for_backward(result[1])
        if not gives_indices:
            return result[0]
        ctx.mark_non_differentiable(result[1])
        ctx.set_materialize_grads(False)
        return result

    @staticmethod
    def backward(ctx: Any, gradients: torch.Tensor | None, *_: Any) -> tuple[torch.Tensor | None, None]:
        if gradients is None:
            return None, None
        forward, backward, _, strides = ctx.directions
        indices = [plane_indices(each, forward.pooling) for each in ctx.saved_tensors]
        if torch.is_grad_enabled() or not can_launch(gradients):
            return transformable_backward(gradients, backward.pooling, *indices), None
        tensors = (each if each.stride() == strides else dense(each, forward.pooling) for each in (gradients, *indices))
        return backward.run(*tensors), None
