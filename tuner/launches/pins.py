"""Puts the applied winners of captured launches into effect, in kernels that know nothing of them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.applying.choosing import say_once
from tuner.applying.devices import gpu_of
from tuner.launches import arguments
from tuner.launches.configs import constants_of, decode, digest_of, encode, find
from tuner.measure.triton_api import wrappers
from tuner.measure.triton_api.wrappers import Call, Proceed, TritonConfig
from tuner.winners import Winner

_MOST_CACHED = 4096


def current(winners: Sequence[Winner], call: Call) -> list[Winner]:
    """The winners of this kernel as it is now: those of its gpu, then those of others of its arch."""
    named = [each for each in winners if each.op == call.name and each.kernel]
    if not named:
        return []
    fitting = [each for each in named if each.kernel == digest_of(call.kernel)]
    modules = {each.options.get("module") for each in named}
    if not fitting and (call.module in modules or "__main__" in {call.module, *modules}):
        message = f"{call.name}: its source has changed since it was tuned, so its winners are ignored. Tune it again."
        say_once(call.name, message, message)
    gpu, arch = gpu_of(arguments.device_of(call))
    return sorted(
        (each for each in fitting if each.gpu == gpu or each.arch == arch.name), key=lambda each: each.gpu != gpu
    )


@dataclass(frozen=True)
class _Pin:
    winner: Winner
    config: TritonConfig
    is_authors: bool
    """Its constants are a combination that the kernel's author chose. Only its warps and stages may be new."""


class _Pins:
    """A handler of launches."""

    def __init__(self, winners: Sequence[Winner]) -> None:
        self._winners = winners
        self._by_form: dict[Hashable, list[_Pin]] = {}
        self._chosen: dict[Hashable, TritonConfig | None] = {}

    def __call__(self, call: Call, proceed: Proceed) -> Any:
        key = arguments.key_of(call)
        try:
            config = self._chosen[key]
        except KeyError:
            if len(self._chosen) >= _MOST_CACHED:
                self._chosen, self._by_form = {}, {}
            if (pins := self._by_form.get(key[0])) is None:
                pins = self._by_form[key[0]] = self._for_form(call)
            config = self._chosen[key] = next((each.config for each in _fitting(pins, call)), None)
        return proceed() if config is None else call.launch_as_chosen(config)

    def _for_form(self, call: Call) -> list[_Pin]:
        """The verified winners of launches with the same tensors, constants and kind of grid."""
        winners = current(self._winners, call)
        options = arguments.options_of(call) if winners else {}
        pins = []
        for winner in winners:
            if winner.reference and all(
                winner.options.get(name) == options[name] for name in ("arguments", "grid_reads")
            ):
                own = call.own_configs(list(winner.config))
                listed = own if call.is_autotuned else call.own_configs()  # A heuristic may follow the integers.
                is_authors = constants_of(winner.config) in {constants_of(encode(each)) for each in listed}
                # A file of winners is data: it may not name IR for the compiler to load.
                settable = {*(own[0].kwargs if call.is_autotuned else ()), *call.constants} - {"ir_override"}
                if winner.config.keys() <= settable or (is_authors and call.is_autotuned):
                    pins.append(_Pin(winner, decode(winner.config, own), is_authors))
        return pins


def _fitting(pins: Sequence[_Pin], call: Call) -> Iterator[_Pin]:
    """New constants fit only the very launch that they were verified on.

    The author's also fit one that differs in runtime integers, such as a seed. The prune hooks judge both.
    """
    numbers = arguments.numbers_of(call)
    for pin in sorted(pins, key=lambda each: each.winner.options.get("numbers") != numbers):
        options = pin.winner.options
        if not pin.is_authors and (options.get("numbers"), options.get("grid")) != (numbers, arguments.grid_of(call)):
            continue
        if not call.has_prune_hook or _passes_hook(pin, call):
            yield pin


def _passes_hook(pin: _Pin, call: Call) -> bool:
    return find(pin.winner.config, call.pruned([*call.own_configs(), pin.config], by_model=False)) is not None


_active: _Pins | None = None


def pin(winners: Sequence[Winner]) -> None:
    """Make these, and no others, the winners in effect."""
    global _active
    captured = [each for each in winners if each.kernel and "arguments" in each.options]
    previous, _active = _active, _Pins(captured) if captured else None
    if _active is not None:
        wrappers.watch(_active, {each.op for each in captured})
    if previous is not None:
        wrappers.unwatch(previous)
