"""The configs that are worth trying for a captured launch, beyond those that its author listed."""

from __future__ import annotations

import contextlib
import itertools
import logging
import math
from collections.abc import Mapping, Sequence, Set

import torch

from tuner.errors import TunerError
from tuner.launches.arguments import grid_of
from tuner.launches.configs import constants_of, encode, encode_all, objects_of, rebuilt, spelled
from tuner.launches.grid_ties import tied_to_grid
from tuner.launches.relaunch import Choices
from tuner.measure.triton_api.wrappers import OPTIONS, Call, TritonConfig, config_from
from tuner.mistakes import mistakes_at, unknown
from tuner.space import Space, Value
from tuner.space.sweep_kernels import KernelSpec
from tuner.space.values import typed

MOST_CONFIGS = 100_000
_MOST_WIDENED = 12_000
_ALL_REGISTERS = 255
"""The most that a thread can have. ptxas schedules differently once it is told so: one GEMM ran 1.2 times as fast."""
_STAGES = (1, 2, 3, 4, 5)
_WARPS = (1, 2, 4, 8, 16, 32)
_SMALLEST_TILE = 16
"""A list that starts here or above is not taken below it: `tl.dot` and TMA need as much."""

_Parameters = dict[str, Sequence[object]]

_log = logging.getLogger("tuner")


def own_configs(call: Call, spec: KernelSpec | None) -> list[TritonConfig]:
    """The autotuner's list, or else the caller's values of all that may be varied."""
    return call.own_configs(list(spec.parameters) if spec else ["maxnreg"])


def choices_for(call: Call, original: TritonConfig, spec: KernelSpec | None, *, uses_matrix_units: bool) -> Choices:
    """The original comes first. The kernel's prune hooks judge all others."""
    own = own_configs(call, spec)
    names = (spec.parameters.keys() if spec else original.kwargs.keys()) - set(OPTIONS)
    unread = {name for name in names if not _grid_follows(call, original, name)}
    fixed = unread & tied_to_grid(call.kernel, tiles_only=unread != names) if unread else set()
    if spec is None:
        configs = _widened(call, own, names if unread == names else fixed, _options(call, own, uses_matrix_units))
    else:
        if fixed:
            listed = ", ".join(sorted(fixed))
            _log.warning("%s: its grid does not follow %s, which is therefore left as it is.", call.name, listed)
        configs = _written(call, original, spec, {name: [spelled(original.kwargs[name])] for name in fixed})
    return Choices.of(call, [original, *call.pruned(configs)])


def _grid_follows(call: Call, config: TritonConfig, name: str) -> bool:
    """Whether it reads this constant, or changes with it by way of a heuristic."""
    read: set[str] = set()
    _, grid = call.resolve(config, read)
    if name in read or type(value := config.kwargs.get(name)) is not int:
        return name in read
    for other in (value * 2, max(value // 2, 1)):
        with contextlib.suppress(Exception):
            if call.resolve(config_from(config.all_kwargs() | {name: other}))[1] != grid:
                return True
    return False


def _widened(call: Call, own: Sequence[TritonConfig], fixed: Set[str], options: _Parameters) -> list[TritonConfig]:
    """Every listed combination of constants with all these options and, where the grid follows, nearby sizes."""
    bases = [(each.all_kwargs(), each.pre_hook) for each in {constants_of(encode(each)): each for each in own}.values()]
    alike = all(each.kwargs.keys() == own[0].kwargs.keys() and each.pre_hook == own[0].pre_hook for each in own)
    if call.is_autotuned and own[0].kwargs.keys() - fixed and alike:
        listed: _Parameters = {
            name: _distinct([values.get(name) for values, _ in bases]) for name in bases[0][0] if name not in options
        }
        read: set[str] = set()
        grid_of(call, read)
        wider = {
            name: _nearby(values, is_tile=name in read)
            for name, values in listed.items()
            if name not in {*OPTIONS, *fixed}
        }
        for parameters in (listed | wider | options, listed | options):
            if math.prod(map(len, parameters.values())) <= _MOST_WIDENED:
                return [*own, *(config_from(each, own[0].pre_hook) for each in _product(parameters))]
    return [*own, *(config_from(values | each, hook) for values, hook in bases for each in _product(options))]


def _options(call: Call, own: Sequence[TritonConfig], uses_matrix_units: bool) -> _Parameters:
    limits = [each.maxnreg for each in own]
    is_callers = call.is_autotuned and "maxnreg" in call.named()
    if uses_matrix_units and not torch.version.hip and not is_callers:
        limits.append(_ALL_REGISTERS)
    stages = sorted({*_STAGES, *(each.num_stages or 1 for each in own)})
    return {"num_warps": _warps(own), "num_stages": stages, "maxnreg": _distinct(limits)}


def _warps(own: Sequence[TritonConfig]) -> list[int]:
    """An author who tried several and stopped at one may have had a reason, such as a race that seldom shows."""
    listed = {each.num_warps or 4 for each in own}
    low, high = (min(listed) / 2, max(listed)) if len(listed) > 1 else (min(listed) / 4, max(listed) * 4)
    return [each for each in _WARPS if low <= each <= high]


def _distinct(values: Sequence[object]) -> list[object]:
    return list({typed(spelled(each)): each for each in values}.values())


def _nearby(values: Sequence[object], *, is_tile: bool) -> Sequence[object]:
    """Powers of two, one step further each way. One that its author never varied stays, unless the grid reads it."""
    sizes = [each for each in values if type(each) is int and each > 0 and each.bit_count() == 1]
    if len(sizes) < len(values) or (len(sizes) == 1 and not is_tile):
        return values
    low = max(min(sizes) // 2, _SMALLEST_TILE if min(sizes) >= _SMALLEST_TILE else 1)
    return [1 << power for power in range(low.bit_length() - 1, max(sizes).bit_length() + 1)]


def _product(parameters: Mapping[str, Sequence[object]]) -> list[dict[str, object]]:
    return [dict(zip(parameters, values, strict=True)) for values in itertools.product(*parameters.values())]


def check_names(call: Call, spec: KernelSpec) -> None:
    with mistakes_at(spec.place):
        for name in spec.parameters:
            if name not in call.constants:
                raise unknown(f"constexpr of {call.name}", name, sorted(call.constants))
            if call.is_autotuned and name not in OPTIONS and name not in call.own_configs()[0].kwargs:
                raise TunerError(f"the caller of {call.name} sets {name!r}, not its autotuner; remove that parameter")


def _written(
    call: Call, original: TritonConfig, spec: KernelSpec, fixed: Mapping[str, Sequence[Value]]
) -> list[TritonConfig]:
    """A sweep file's values. A parameter that it leaves out has those of the kernel's own configs."""
    own = [original, *call.own_configs(list(spec.parameters))]
    encoded = encode_all(own)
    listed = {name: list(dict.fromkeys(each[name] for each in encoded)) for name in encoded[0]}
    parameters = {**listed, **spec.parameters, **fixed}
    readable = {name: value for name, value in call.named().items() if type(value) in (bool, int, str)}
    with mistakes_at(spec.place):
        constants = {name: value for name, value in readable.items() if name not in parameters}
        space = Space(parameters, spec.rules, constants | dict(spec.constants))
        check_size(space)
        objects = objects_of(own)
        return [rebuilt(each, objects, original.pre_hook) for each in space]


def check_size(space: Space) -> None:
    if space.size > MOST_CONFIGS:
        raise TunerError(
            f"the space has {space.size:,} configs, and one kernel may have {MOST_CONFIGS:,}; add rules, or tune its "
            "launcher with tuner.tune, which has no such limit"
        )
