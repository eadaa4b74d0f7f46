"""Runs a pooling with its winners, eagerly and under autograd."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch.autograd import forward_ad

from tuner import Dispatcher, Space, Workload
from tuner.applying.dispatch import Plan
from tuner.ops.pooling import OP
from tuner.ops.pooling.aten import dense, differentiable_backward
from tuner.ops.pooling.geometry import Pooling
from tuner.ops.pooling.launcher import allocate
from tuner.ops.pooling.workloads import written
from tuner.space import Config

MOST_CACHED = 4096

# Where no winner fits, these two serve every window.
_LAST_RESORTS: dict[str, Config] = {"team": {"loads": 16, "num_warps": 4}, "gather": {"elements": 4, "num_warps": 4}}


def _dispatcher() -> Dispatcher:
    """On a GPU it never takes torch's backward, even where that wins: some of its kernels use atomics."""
    aten, *kernels = (replace(each, default=_LAST_RESORTS.get(each.name)) for each in OP.variants)
    forward_only = replace(aten, space=lambda workload, _: None if workload.options.get("backward") else Space({}))
    return Dispatcher(
        replace(OP, variants=[forward_only, *kernels, replace(aten, name="aten_on_cpu")]),
        Path(__file__).with_name("winners.json"),
        any_arch=True,
        on_cpu="aten_on_cpu",
        interpreted=[each.name for each in kernels],
    )


DISPATCHER = _dispatcher()

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch


def _is_watched() -> bool:
    """Whether something of torch's is tracing or transforming its ops. It would not see a kernel's launch."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or torch._C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH)
        or forward_ad._current_level >= 0
    )


def is_plain(x: Any) -> bool:
    """Whether a kernel may be launched on it."""
    return type(x) in PLAIN_TYPES and torch._C._has_storage(x) and not (x.is_nested or x.is_neg() or _is_watched())


class Runner:
    """One direction of one pooling. It takes dense tensors in the pooling's layout."""

    def __init__(self, pooling: Pooling, dtype: torch.dtype, device: torch.device) -> None:
        self.pooling, self._dtype, self._device = pooling, dtype, device

    def run(self, source: torch.Tensor, indices: torch.Tensor | None = None) -> Any:
        if indices is None:
            key: Hashable = (self, source.data_ptr() % 16)
            return (DISPATCHER.get(key) or self._plan(key, source))(source)
        key = (self, source.data_ptr() % 16, indices.data_ptr() % 16)
        return (DISPATCHER.get(key) or self._plan(key, source, indices))(source, indices)

    def _plan(self, key: Hashable, source: torch.Tensor, *indices: torch.Tensor) -> Plan | Callable[..., Any]:
        """A layer's binaries are all compiled when it is first met, so that no other batch size needs one."""
        pooling = self.pooling
        if not source.numel():
            target, new_indices = allocate(source, pooling)
            return lambda *_: target if new_indices is None else (target, new_indices)
        batches = sorted(self._batches(), key=lambda batch: -abs(math.log(batch / pooling.batch)))
        arguments = (source.detach(), pooling, *indices)
        return [DISPATCHER.plan(key, self._workload(batch), *arguments) for batch in batches][-1]

    def _batches(self) -> set[int]:
        """The batch sizes at which this layer has winners, or else the one at which it was first met."""
        options = self._workload(1).options
        winners = (choice.winner for choice in DISPATCHER.choices(self._workload(1), self._device))
        shapes = [each.options["shape"] for each in winners if each and _but_batch(each.options) == _but_batch(options)]
        first = _first_batch(replace(self.pooling, batch=1), self._dtype, self._device)
        return {shape[0] for shape in shapes} or {first.setdefault("batch", self.pooling.batch)}

    def _workload(self, batch: int) -> Workload:
        return written(replace(self.pooling, batch=batch), dtype_name(self._dtype))


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _but_batch(options: Any) -> dict[str, Any]:
    return {**options, "shape": options.get("shape", [])[1:]}


@lru_cache(maxsize=MOST_CACHED)
def _first_batch(pooling: Pooling, dtype: torch.dtype, device: torch.device) -> dict[str, int]:
    """A place to note it."""
    return {}


runner = lru_cache(maxsize=MOST_CACHED)(Runner)


def layer(pooling: Pooling, dtype: torch.dtype, device: torch.device, trains: bool) -> Callable[[torch.Tensor], Any]:
    """A function of a dense input."""
    if not trains:
        return runner(pooling, dtype, device).run
    forward, backward = (runner(each, dtype, device) for each in pooling.for_training())
    directions = (forward, backward, pooling.output_index, pooling.strides(pooling.out_shape))
    apply = super(torch.autograd.Function, _Trained).apply  # Its wrapper serves only functorch.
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
        if torch.is_grad_enabled() or torch.compiler.is_compiling() or not is_plain(gradients):
            return differentiable_backward(gradients, backward.pooling, *indices), None
        tensors = (each if each.stride() == strides else dense(each, forward.pooling) for each in (gradients, *indices))
        return backward.run(*tensors), None
