"""An installed vLLM or SGLang, and the two ways to make it launch a config."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module, metadata
from typing import Any
from unittest import mock

import torch

from tuner.errors import TunerError


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    """Stands for its source in a trial's digest, so an upgrade outdates stored trials."""

    @classmethod
    def installed(cls, name: str) -> Package:
        try:
            return cls(name, metadata.version(name))
        except metadata.PackageNotFoundError:
            raise TunerError(f"{name} is not installed; this sweep tunes its kernels, so run it where it is") from None

    def gemm(self, module: str, launcher: str, args: tuple[Any, ...], config: Mapping[str, int]) -> Any:
        """Its launcher runs as it would after reading a file that holds this config."""
        found = import_module(f"{self.name}.{module}")
        lookup = (lambda *_: {1: dict(config)}) if config else found.get_w8a8_block_fp8_configs
        with mock.patch.object(found, "get_w8a8_block_fp8_configs", lookup):
            return getattr(found, launcher)(*args, torch.bfloat16)

    def moe(self, module: str, named: Mapping[str, Any]) -> Any:
        """The whole layer, since the routing's padding depends on the config and both products share it."""
        config = {name: value for name, value in named.items() if name.startswith(("BLOCK_", "GROUP_", "num_"))}
        with import_module(f"{self.name}.{module}").override_config(config or None):
            experts = import_module(f"{self.name}.{module}.fused_moe").fused_experts_impl
            return experts(**{name: value for name, value in named.items() if name not in config})
