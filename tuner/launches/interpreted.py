"""Chooses an autotuner's config under `TRITON_INTERPRET=1`, where nothing can be timed."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from tuner.launches.arguments import tensors_in
from tuner.launches.snapshot import Snapshot
from tuner.measure.compare import Target, default_tolerance
from tuner.measure.triton_api.wrappers import Call, TritonConfig

_MOST_RESULTS = 5


def choose(call: Call, configs: Sequence[TritonConfig]) -> TritonConfig:
    """The first config whose result another one confirms, or else the first that runs. They run on copies."""
    if len(configs) == 1:
        return configs[0]
    snapshot = Snapshot(call.named())
    results: list[tuple[TritonConfig, list[torch.Tensor]]] = []
    failure = None
    for config in configs:
        named = snapshot.restored()
        try:
            call.with_named(named).launch(config)
        except Exception as error:
            failure = failure or error
            continue
        tensors = tensors_in(named)
        for earlier, its_tensors in results:
            if all(map(_agree, tensors, its_tensors)):
                return earlier
        results.append((config, tensors))
        if len(results) == _MOST_RESULTS:
            break
    if failure is not None and not results:
        raise failure
    return results[0][0]


def _agree(one: torch.Tensor, other: torch.Tensor) -> bool:
    return Target(other).error(one) <= default_tolerance([one.dtype], ())
