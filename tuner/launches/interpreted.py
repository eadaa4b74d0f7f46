"""Chooses an autotuner's config under `TRITON_INTERPRET=1`, where nothing can be timed."""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from tuner.launches.arguments import tensors_in
from tuner.launches.configs import constants_of, encode, find
from tuner.launches.keyed import Options, variable_names, with_what_it_names
from tuner.launches.snapshot import Snapshot
from tuner.measure.buffers import bits
from tuner.measure.compare import Target, leaves, tolerance_for
from tuner.measure.triton_api.wrappers import Call, TritonConfig
from tuner.measure.varying import vary_inputs

_MOST_RESULTS = 5

_log = logging.getLogger("tuner")


def choose(call: Call, configs: Sequence[TritonConfig], options: Options) -> TritonConfig:
    """The first config whose result the reference, or a config with other constants, confirms. They run on copies."""
    default = options.default and find(options.default, configs)
    if len(configs) == 1 or (default and options.reference is None):
        return default or configs[0]
    snapshot = _varied(call, configs, options)
    agree = functools.partial(_agree, options.tolerance)

    def checked(named: Mapping[str, Any]) -> list[torch.Tensor]:
        return tensors_in([value for name, value in named.items() if name not in options.unchecked])

    if options.reference is not None:
        expected = snapshot.restored()
        returned = leaves(with_what_it_names(options.reference, **expected))
        written = _changed(checked(snapshot.restored()), checked(expected))
    results: list[tuple[TritonConfig, list[torch.Tensor]]] = []
    for config, named in _results(call, configs, snapshot):
        tensors = checked(named)
        if options.reference is None:
            if confirmed := [earlier for earlier, its in results if all(map(agree, tensors, its))]:
                return confirmed[0]
        elif all(agree(tensors[number], each) for number, each in written.items()) and all(
            any(agree(tensor, each) for tensor in tensors) for each in returned
        ):
            return config
        results.append((config, tensors))
        if options.reference is None and len(results) == _MOST_RESULTS:
            break
    if options.reference is not None or len(results) > 1:
        # Not an error, as the interpreter itself miscalculates in bfloat16 and FP8.
        _log.warning("%s: no config's result could be confirmed in the interpreter, so the first is used.", call.name)
    return results[0][0]


def _varied(call: Call, configs: Sequence[TritonConfig], options: Options) -> Snapshot:
    named = Snapshot(call.named()).restored()
    tensors, variable = tensors_in(named), tensors_in([named[name] for name in variable_names(call, options)])

    def probe() -> tuple[list[int], list[torch.Tensor]]:
        written = _changed(tensors, tensors_in(next(_results(call, configs, Snapshot(named)))[1]))
        return list(written), list(written.values())

    vary_inputs({number: each for number, each in enumerate(tensors) if id(each) in map(id, variable)}, probe)
    return Snapshot(named)


def _changed(before: Sequence[torch.Tensor], after: Sequence[torch.Tensor]) -> dict[int, torch.Tensor]:
    return {number: each for number, each in enumerate(after) if not torch.equal(bits(each), bits(before[number]))}


def _results(
    call: Call, configs: Sequence[TritonConfig], snapshot: Snapshot
) -> Iterator[tuple[TritonConfig, dict[str, Any]]]:
    """Warps and stages mean nothing to the interpreter, so each combination of constants runs once."""
    distinct: dict[str, TritonConfig] = {}
    for config in configs:
        distinct.setdefault(constants_of(encode(config)), config)
    failures = []
    for config in distinct.values():
        named = snapshot.restored()
        try:
            call.with_named(named).launch(config)
        except Exception as error:
            failures.append(error)
        else:
            yield config, named
    if len(failures) == len(distinct):
        raise failures[0]


def _agree(tolerance: float | None, actual: torch.Tensor, expected: torch.Tensor) -> bool:
    if actual.shape != expected.shape and not actual.numel() == expected.numel() == 1:
        return False
    return Target(expected).error(actual.reshape(expected.shape)) <= tolerance_for([actual.dtype], (), tolerance)
