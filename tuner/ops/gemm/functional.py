"""The GEMM as functions to call, with the shipped winners or those of `tuner.apply`."""

import functools
import math
from pathlib import Path

import torch
import triton

from tuner import Dispatcher, TunerError, Workload
from tuner.applying import applied, tracing
from tuner.applying.devices import gpu_of
from tuner.layout.algebra import integers
from tuner.ops.eager import can_launch
from tuner.ops.gemm import OP
from tuner.ops.gemm.activations import layout_of
from tuner.ops.gemm.choosing import revise
from tuner.ops.gemm.reference import reference
from tuner.ops.gemm.workloads import has_fp8_units, scale_blocks
from tuner.ops.scale_factors.allocation import empty_scales
from tuner.ops.scale_factors.layouts import MN_MAJOR, PACKED_UE8M0
from tuner.space.operations import cdiv

_UNQUANTISED = (torch.bfloat16, torch.float16, torch.float32)
_ALIGNMENT = 16

_dispatcher = Dispatcher(OP, Path(__file__).with_name("winners.json"), interpreted=["plain"], revise=revise)


def fp8_gemm(a: torch.Tensor, b: torch.Tensor, sfa: torch.Tensor, sfb: torch.Tensor) -> torch.Tensor:
    """`(a * sfa) @ (b * sfb).T` in bfloat16, for float8_e4m3fn activations `a` (m, k) and weights `b` (n, k).

    `sfa` has a scale for each 1 x 128 values of `a`: float32, or the int32 words of `packed_ue8m0`, with any strides.
    `sfb` has a float32 scale for each 128 x 128 values of `b`.
    """
    return _product(a, b, sfb, False, sfa)


def fp8_linear(x: torch.Tensor, b: torch.Tensor, sfb: torch.Tensor, *, ue8m0: bool = False) -> torch.Tensor:
    """Quantises `x` (..., k) per token, straight into the layout that the GEMM wants, and gives `fp8_gemm` of it.

    With `ue8m0`, its scales are rounded up to powers of two.
    """
    if not isinstance(x, torch.Tensor) or not x.dim():
        raise TunerError(f"x is {x!r}; pass a tensor of shape (..., k)")
    rows = x if x.dim() == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    out = _product(rows, b, sfb, bool(ue8m0))
    return out if x.dim() == 2 else out.view(*x.shape[:-1], out.shape[1])


def preferred_layout(m: int, n: int, k: int, *, ue8m0: bool = False, device: torch.device | str | None = None) -> str:
    """The layout of `sfa` that `fp8_gemm` is fastest with, by the name that `quantize` takes.

    `ue8m0` says that the scales are powers of two. `device` defaults to the current GPU, and else to the CPU, where
    the answer is always "k_major". In a traced graph with dynamic sizes, it is the answer for those that were traced.
    """
    if torch.compiler.is_compiling():  # Every layout gives the same result, so the sizes can stay dynamic.
        m, n, k = tracing.example(m), tracing.example(n), tracing.example(k)
    return _layout_on(device, (m, n, k), bool(ue8m0), applied.state.token)


@tracing.constant
def _layout_on(device: torch.device | str | None, sizes: tuple[int, int, int], ue8m0: bool, _guarded: str) -> str:
    device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    return _preferred_layout(applied.state, device, *integers(sizes, "(m, n, k)", least=0), ue8m0)


@functools.lru_cache(4096)
def _preferred_layout(_: applied.State, device: torch.device, m: int, n: int, k: int, ue8m0: bool) -> str:
    sizes = {"m": m or 1, "n": n or 1, "k": k or 1}  # An empty product takes any layout.
    [workload] = OP.concrete([Workload(f"{m}x{n}x{k}", sizes | {"ue8m0": ue8m0})])
    choice = next(_dispatcher.choices(workload, device), None) if device.type == "cuda" else None
    return "k_major" if choice is None else str(choice.config["scale_layout"])


def _product(a: torch.Tensor, b: torch.Tensor, sfb: torch.Tensor, ue8m0: bool, *held: torch.Tensor) -> torch.Tensor:
    """`held` is the scales of `a`, or nothing if it is still to be quantised."""
    tensors = (a, b, sfb, *held)
    is_direct = can_launch(*tensors)
    if not is_direct and (kinds := [type(each).__name__ for each in tensors if not isinstance(each, torch.Tensor)]):
        raise TunerError(f"the operands and their scales must be tensors, not {', '.join(kinds)}")
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        raise TunerError("an FP8 GEMM has no gradient, but an input requires one; call it under torch.no_grad()")
    return _multiply(a, b, sfb, ue8m0, *held) if is_direct else _operator(a, b, sfb, ue8m0, held[0] if held else None)


def _multiply(a: torch.Tensor, b: torch.Tensor, sfb: torch.Tensor, ue8m0: bool, *held: torch.Tensor) -> torch.Tensor:
    tensors = (a, b, sfb, *held)
    key = (ue8m0, *[(t.shape, t.stride(), t.dtype, t.device, t.data_ptr() % _ALIGNMENT) for t in tensors])
    plan = _dispatcher.get(key)
    if plan is not None:
        return plan.run(*tensors)  # type: ignore[no-any-return]

    _check(a, b, sfb, *held)
    (m, k), n = a.shape, b.shape[0]
    if not m * n * k or a.is_meta:
        return torch.zeros((m, n), dtype=torch.bfloat16, device=a.device)
    if not (has_fp8_units(gpu_of(a.device)[1]) if a.is_cuda else triton.knobs.runtime.interpret):
        with torch.autocast(a.device.type, enabled=False):
            return reference(a, b, sfb, ue8m0, *held).to(torch.bfloat16)
    if not all(map(_is_dense, (a, b, sfb))):
        return _multiply(_dense(a), _dense(b), _dense(sfb), ue8m0, *held)
    given = layout_of(held[0], a) if held else "bf16"
    if held and (given is None or held[0].data_ptr() % _ALIGNMENT):
        layout = MN_MAJOR if held[0].is_floating_point() else PACKED_UE8M0
        sfa = empty_scales(layout, (m, scale_blocks(k)), torch.float32, a.device)
        return _multiply(a, b, sfb, ue8m0, sfa.copy_(held[0]))
    ue8m0 = ue8m0 or given == "packed_ue8m0"
    workload = Workload(f"{m}x{n}x{k}", {"m": m, "n": n, "k": k, "given": given, "ue8m0": ue8m0})
    return _dispatcher.plan(key, workload, a, b, sfb, ue8m0, *held)(*tensors)  # type: ignore[no-any-return]


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.data_ptr() % _ALIGNMENT


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if _is_dense(tensor) else tensor.clone(memory_format=torch.contiguous_format)


def _check(a: torch.Tensor, b: torch.Tensor, sfb: torch.Tensor, sfa: torch.Tensor | None = None) -> None:
    a_name = "x" if sfa is None else "a"
    if a.dim() != 2 or b.dim() != 2 or a.shape[1] != b.shape[1]:
        raise TunerError(f"{a_name} is {tuple(a.shape)} and b is {tuple(b.shape)}; pass (m, k) and (n, k)")
    (m, k), n = a.shape, b.shape[0]
    blocks = scale_blocks(k)
    wanted: dict[str, tuple[torch.Tensor, tuple[torch.dtype, ...], tuple[int, int]]] = {
        a_name: (a, _UNQUANTISED if sfa is None else (torch.float8_e4m3fn,), (m, k)),
        "b": (b, (torch.float8_e4m3fn,), (n, k)),
        "sfb": (sfb, (torch.float32,), (scale_blocks(n), blocks)),
    }
    if sfa is not None:
        wanted["sfa"] = (
            sfa,
            (torch.float32, torch.int32),
            (m, cdiv(blocks, 4) if sfa.dtype == torch.int32 else blocks),
        )
    for name, (tensor, dtypes, shape) in wanted.items():
        if tensor.dtype not in dtypes:
            raise TunerError(f"{name} is {tensor.dtype}; pass {' or '.join(map(str, dtypes))}")
        if tensor.shape != shape:
            raise TunerError(f"{name} has shape {tuple(tensor.shape)}; for m={m}, n={n} and k={k}, pass {shape}")
        if tensor.device != a.device:
            raise TunerError(f"{name} is on {tensor.device} and {a_name} on {a.device}; put them on one device")


@torch.library.custom_op("tuner::fp8_gemm", mutates_args=())
def _operator(
    a: torch.Tensor, b: torch.Tensor, sfb: torch.Tensor, ue8m0: bool, sfa: torch.Tensor | None
) -> torch.Tensor:
    """What `torch.compile` and other tracers see."""
    return _multiply(a, b, sfb, ue8m0, *([] if sfa is None else [sfa]))


@_operator.register_fake
def _(a: torch.Tensor, b: torch.Tensor, sfb: torch.Tensor, ue8m0: bool, sfa: torch.Tensor | None) -> torch.Tensor:
    return a.new_empty((a.shape[0], b.shape[0]), dtype=torch.bfloat16)
