"""Chooses the variant and config for a call."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from tuner import Dispatcher, Workload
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


class GemmDispatcher(Dispatcher):
    def choices(self, workload: Workload, device: torch.device) -> Iterator[Choice]:
        """The winners, then a plain config that runs anywhere."""
        options = workload.options
        found = [each for each in super().choices(workload, device) if each.winner is not None]

        def promise(choice: Choice) -> float:
            assert choice.winner is not None
            far = waves.distance(choice.winner.options, options)
            if all(choice.winner.options.get(name) == options[name] for name in "mnk"):
                return far
            m, n, k = (options[name] for name in "mnk")
            tile = _CUBLAS_TILE if choice.variant == "cublas" else choice.config
            return waves.estimate_us(tile, m, n, k, sm_count(device)) * (1 + _DOUBT * far)

        # A plain winner has no estimate, so it keeps its place while the others change theirs.
        ranked = iter(sorted((each for each in found if each.variant != "plain"), key=promise))
        ordered = [each if each.variant == "plain" else next(ranked) for each in found]
        given = options.get("given")
        for choice in [*ordered, Choice("plain", untuned_plain(options["m"]), "default")]:
            # Converting scales costs more than a layout loses, unless a sweep has timed that and found otherwise.
            if given in (None, "bf16") or (choice.winner is not None and choice.winner.options.get("given") == given):
                yield choice
            elif given in _READS[choice.variant]:
                yield replace(choice, config={**choice.config, "scale_layout": given})
            elif choice.variant == "plain":  # It may be the only one that runs.
                yield choice
