"""A `triton.Config` as a config of ours, which holds only numbers and strings, and back."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tuner.measure import triton_api
from tuner.measure.fingerprint import kernel_digest
from tuner.measure.triton_api.wrappers import TritonConfig, config_from
from tuner.space import Config, Value

UNSET = "None"
"""For a parameter that some configs of a list set and others do not."""

digest_of = functools.cache(kernel_digest)


def spelled(value: Any) -> Value:
    """A plain value as it is, and any other as text that is the same in every process."""
    if type(value) in (bool, int, str) or (type(value) is float and abs(value) < float("inf")):
        return value  # type: ignore[no-any-return]
    if triton_api.is_kernel(value):
        return f"{value.fn.__name__} {digest_of(value)[:8]}"
    if isinstance(value, torch.Tensor):
        return f"tensor{list(value.shape)}".replace(" ", "")
    if isinstance(value, tuple | list):
        return f"({', '.join(str(spelled(each)) for each in value)})"
    return repr(value)


def encode(config: TritonConfig) -> Config:
    values = {name: spelled(value) for name, value in config.all_kwargs().items()}
    return {name: value for name, value in values.items() if (name, value) != ("num_ctas", 1)}


def encode_all(configs: Sequence[TritonConfig]) -> list[Config]:
    """Each with the same parameters, in the same order."""
    encoded = list(map(encode, configs))
    blanks = {name: 1 if name == "num_ctas" else UNSET for each in encoded for name in each}
    return [blanks | each for each in encoded]


def identity(config: Config) -> str:
    """Equal for one config, whichever list it was encoded with. It tells 1 from True."""
    return repr(sorted(pair for pair in config.items() if pair[1] != UNSET and pair != ("num_ctas", 1)))


def find(config: Config, among: Sequence[TritonConfig]) -> TritonConfig | None:
    wanted = identity(config)
    return next((each for each in among if identity(encode(each)) == wanted), None)


def decode(config: Config, own: Sequence[TritonConfig]) -> TritonConfig:
    """One of a kernel's own configs, or a new one with the hook and the objects of the most similar of those."""
    if (found := find(config, own)) is not None:
        return found
    nearest = max(own, key=lambda each: len(encode(each).items() & config.items()))
    return rebuilt(config, objects_of(own), nearest.pre_hook)


def objects_of(own: Sequence[TritonConfig]) -> dict[tuple[str, Value], Any]:
    """What each parameter's strings stand for."""
    return {(name, spelled(value)): value for each in own for name, value in each.all_kwargs().items()}


def rebuilt(config: Config, objects: Mapping[tuple[str, Value], Any], pre_hook: Any) -> TritonConfig:
    values = {
        name: objects.get((name, value), value) if isinstance(value, str) else value
        for name, value in config.items()
        if value != UNSET or (name, value) in objects
    }
    return config_from(values, pre_hook)


def constants_of(config: Config) -> str:
    """The identity of all but the warps, the stages and the limit on registers."""
    return identity(
        {name: value for name, value in config.items() if name not in ("num_warps", "num_stages", "maxnreg")}
    )
