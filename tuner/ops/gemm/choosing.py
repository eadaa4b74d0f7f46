"""Chooses the variant and config for a call."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

import torch

from tuner import Workload
from tuner.applying.choosing import Choice
from tuner.ops.gemm import waves
from tuner.ops.gemm.launcher import sm_count
from tuner.ops.gemm.space import untuned_plain
from tuner.space import Config

_READS = {"tuned": ("k_major", "mn_major", "packed_ue8m0"), "plain": ("k_major", "mn_major"), "cublas": ("mn_major",)}
_CUBLAS_TILE: Config = {"block_m": 128, "block_n": 128, "block_k": 128, "split_k": 1, "swap": False}
"""Its times rise in the same steps as this tile's."""
_DOUBT = 0.01
"""What a winner's estimate is raised by for each doubling between its shape and the new one."""


def revise(winners: list[Choice], workload: Workload, device: torch.device) -> Iterator[Choice]:
    """The winners by how their tiles suit this shape, then a plain config that runs anywhere."""
    options = workload.options
    # A plain winner has no estimate, so it goes first if it is the nearest, and otherwise last.
    first = list(takewhile(lambda each: _tile(each) is None, winners))
    last = [each for each in winners[len(first) :] if _tile(each) is None]
    sms = sm_count(device)
    ranked = sorted(filter(_tile, winners), key=lambda each: _promise(each, options, sms))
    given = options.get("given")
    for choice in [*first, *ranked, *last, Choice("plain", untuned_plain(options["m"]), "default")]:
        # Converting scales costs more than a layout loses, unless a sweep has timed that and found otherwise.
        if given in (None, "bf16") or (choice.winner is not None and choice.winner.options.get("given") == given):
            yield choice
        elif given in _READS.get(choice.variant, ()):
            yield replace(choice, config={**choice.config, "scale_layout": given})
        elif choice.variant == "plain":  # It may be the only one that runs.
            yield choice


def _tile(choice: Choice) -> Config | None:
    """What `waves.estimate_us` reads, if the config has all of it."""
    tile = _CUBLAS_TILE if choice.variant == "cublas" else choice.config
    sizes = [tile.get(name) for name in waves.TILE_SIZES]
    return tile if "swap" in tile and all(isinstance(size, int) and size > 0 for size in sizes) else None


def _promise(choice: Choice, options: Mapping[str, Any], sms: int) -> float:
    """Lower is better. The winners of this very shape go ahead of any estimate, which is at least a launch's time."""
    winner, tile = choice.winner, _tile(choice)
    assert winner is not None and tile is not None
    far = waves.distance(winner.options, options)
    if all(winner.options.get(name) == options[name] for name in "mnk"):
        return far
    return waves.estimate_us(tile, options["m"], options["n"], options["k"], sms) * (1 + _DOUBT * far)
