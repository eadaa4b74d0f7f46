"""The gpu and the arch that winners are looked up for."""

import functools

import torch

from tuner.applying.choosing import arch_named
from tuner.measure.machine import arch_of
from tuner.space.archs import Arch


@functools.cache
def gpu_of(device: torch.device) -> tuple[str, Arch]:
    if device.type != "cuda":
        return "cpu", arch_named("cpu")
    properties = torch.cuda.get_device_properties(device)
    return properties.name, arch_of(properties)
