"""Which devices a sweep uses: one by default, several of this machine's GPUs, or those of a cluster."""

from __future__ import annotations

import logging
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tuner.engine.settings import Gpus
from tuner.errors import TunerError
from tuner.measure.crew import Crew, Hand, NodesLost
from tuner.measure.job import Machine
from tuner.measure.lab import ask_about, probe
from tuner.measure.pool import Pool
from tuner.space.archs import Arch

if TYPE_CHECKING:
    from tuner.measure.cluster import Cluster, Site

_log = logging.getLogger("tuner")
_ONLY_GPU = "cuda:0"
"""What a worker that sees one GPU calls it."""


@dataclass(frozen=True)
class _Seat:
    machine: Machine
    runner: Hand
    compilers: Sequence[Hand]


def one_device(pool: Pool, device: str | None, arch: Arch | None) -> Crew:
    """`device` defaults to the current GPU. The CPU stands in if there is none, or none of that arch."""
    if device is None:
        cuda = getattr(sys.modules.get("torch"), "cuda", None)
        device = f"cuda:{cuda.current_device() if cuda and cuda.is_initialized() else 0}"
    machine = probe(pool.cpu if device == "cpu" else pool.gpu, device)
    if not _suits(machine, arch):
        machine = probe(pool.cpu, "cpu")
    return Crew(machine, pool.compilers(), {pool.cpu if machine.device == "cpu" else pool.gpu: machine.device_id})


def several_gpus(pool: Pool, gpus: Gpus, arch: Arch | None) -> list[Crew]:
    count: int = ask_about(pool.gpu, _ONLY_GPU, "count")
    indices = range(count) if isinstance(gpus, str) else gpus
    for index in indices:
        if index >= count:
            fix = f"choose from 0 to {count - 1}" if count else "leave the option out"
            raise TunerError(
                f"there is no GPU {index}: this process sees {count}, numbered from 0 in the order of "
                f"CUDA_VISIBLE_DEVICES if that is set; {fix}"
            )
    runners = [pool.runner_on(index) for index in indices]
    with ThreadPoolExecutor(len(runners) or 1) as threads:
        machines = list(threads.map(lambda runner: probe(runner, _ONLY_GPU), runners))
    usable = [pair for pair in zip(machines, runners, strict=True) if _suits(pair[0], arch)]
    if not usable:
        return [one_device(pool, "cpu", arch)]
    groups = _by_model([_Seat(machine, runner, ()) for machine, runner in usable])
    # Each model compiles for its own arch, with a share of the pool.
    compilers = pool.compilers(gpus=len(usable), at_least=len(groups))
    return [_crew(seats, compilers[number :: len(groups)]) for number, seats in enumerate(groups)]


def on_cluster(cluster: Cluster, arch: Arch | None) -> list[Crew]:
    found = _seats_of(cluster.sites, _ONLY_GPU)
    seats = [seat for seat in found if seat.machine.device != "cpu" and _suits(seat.machine, arch)]
    if not seats:
        seats = _seats_of(cluster.sites, "cpu")
    elif blind := sum(seat.machine.device == "cpu" for seat in found):
        _log.warning("torch cannot use %d of the cluster's GPUs, so they are left out.", blind)
    return [_crew(group, [each for seat in group for each in seat.compilers]) for group in _by_model(seats)]


def _seats_of(sites: Sequence[Site], device: str) -> list[_Seat]:
    """A node that fails here is left out, unless all do."""

    def seat_at(site: Site) -> _Seat:
        runner = site.cpu if device == "cpu" else site.gpu
        machine = probe(runner, device)
        return _Seat(replace(machine, device_id=machine.device_id or site.name), runner, site.compilers)

    with ThreadPoolExecutor(len(sites)) as threads:
        asked = [threads.submit(seat_at, site) for site in sites if not site.is_gone]
    errors = [str(error) for each in asked if (error := each.exception())]
    if len(errors) == len(asked):
        raise NodesLost(f"no node of the cluster is left to work on{': ' + errors[0] if errors else ''}")
    for message in dict.fromkeys(errors):
        _log.warning("A worker is left out: %s.", message)
    return [each.result() for each in asked if not each.exception()]


def _suits(machine: Machine, arch: Arch | None) -> bool:
    if machine.arch is None or arch is None or machine.arch.name == arch.name:
        return True
    _log.warning("%s is %s, not %s, so it is not used.", machine.gpu, machine.arch.name, arch.name)
    return False


def _by_model(seats: Sequence[_Seat]) -> list[list[_Seat]]:
    """Trials of one model under different software would make each other stale, so the commonest set-up is kept."""
    models: dict[str, dict[str, list[_Seat]]] = {}
    for seat in seats:
        models.setdefault(seat.machine.gpu, {}).setdefault(repr(seat.machine.conditions()), []).append(seat)
    groups = []
    for setups in models.values():
        kept, *others = sorted(setups.values(), key=len, reverse=True)
        groups.append(kept)
        for other in others:
            ours, theirs = kept[0].machine.conditions(), other[0].machine.conditions()
            how = ", ".join(
                f"{name} {value} in place of {ours[name]}" for name, value in theirs.items() if value != ours[name]
            )
            _log.warning(
                "%d of the workers for %s are left out, as they have %s.", len(other), kept[0].machine.gpu, how
            )
    return groups


def _crew(seats: Sequence[_Seat], compilers: Sequence[Hand]) -> Crew:
    return Crew(seats[0].machine, compilers, {seat.runner: seat.machine.device_id for seat in seats})
