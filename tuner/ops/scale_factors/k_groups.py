"""Checks the lengths of groups along K, which a caller gives both on the host and on the device."""

import functools
from collections.abc import Sequence

import torch

from tuner import Rejection, TunerError
from tuner.layout.algebra import integers
from tuner.ops.scale_factors.layouts import SfLayout
from tuner.ops.scale_factors.problems import MOST_K_GROUPS, KGroups
from tuner.ops.scale_factors.running import can_wait, check_tensor, refuse

groups_of = functools.lru_cache(4096)(KGroups.of)


def read_ks(ks: Sequence[int] | None, layout: SfLayout) -> tuple[int, ...]:
    """Empty for a layout that has no groups along K."""
    if layout.k_grouped != (ks is not None):
        fix = "pass ks, the length of each group" if layout.k_grouped else "ks is only for k_grouped"
        raise TunerError(f"the layout is {layout.name}; {fix}")
    lengths = () if ks is None else integers(ks, "ks", least=0)
    if len(lengths) > MOST_K_GROUPS:
        refuse(Rejection("too_many_groups", f"ks has {len(lengths)} groups; pass at most {MOST_K_GROUPS} a call"))
    return lengths


def lengths_on(device: torch.device, ks: Sequence[int], ks_tensor: torch.Tensor | None) -> torch.Tensor:
    """The device's copy. Outside a CUDA graph it is compared with `ks`, and made if there is none."""
    if ks_tensor is None:
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            raise TunerError("a CUDA graph cannot copy ks to the GPU; pass ks_tensor too")
        return torch.tensor(ks, dtype=torch.int32, device=device)
    check_tensor(ks_tensor, "ks_tensor")
    if (ks_tensor.dtype, ks_tensor.shape, ks_tensor.device) != (torch.int32, (len(ks),), device):
        raise TunerError(
            f"ks_tensor is {ks_tensor.dtype} {tuple(ks_tensor.shape)} on {ks_tensor.device}; "
            f"pass the {len(ks)} values of ks as torch.int32 on {device}"
        )
    if can_wait(ks_tensor) and ks_tensor.tolist() != list(ks):
        raise TunerError(f"ks_tensor holds {ks_tensor.tolist()}, but ks is {list(ks)}; pass a copy of ks")
    return ks_tensor.contiguous()
