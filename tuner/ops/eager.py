"""Whether a drop-in function may launch its kernels directly, which costs the host half of what a torch operator does.

Where it may not, it goes through its operator or through plain torch calls.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch


def can_launch(*tensors: Any) -> bool:
    """A kernel reads memory as it lies, and nothing of torch's that traces or transforms ops would see its launch."""
    if (
        torch.compiler.is_compiling()
        or is_differentiating_forward()
        or is_transforming()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._get_tracing_state()
        or torch._C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH)
    ):
        return False
    for each in tensors:
        if type(each) not in PLAIN_TYPES or not torch._C._has_storage(each) or each.is_nested or each.is_neg():
            return False
        if each._is_zerotensor():  # Autograd gives these for some gradients, such as `sgn`'s. Their address is null.
            return False
    return True


def is_differentiating_forward() -> bool:
    return forward_ad._current_level >= 0


def is_transforming() -> bool:
    """Whether this is a call under `vmap`, `grad` or another transform of `torch.func`."""
    return torch._C._are_functorch_transforms_active()


def direct_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """`function.apply` without its Python wrapper, which serves only `torch.func`."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc, no-any-return]
