"""A sweep over an op's workloads, from finding the device to sealing the store."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

from tuner.engine.ledger import Entry, Ledger, context_of
from tuner.engine.patience import Patience
from tuner.engine.proposals import Proposals
from tuner.engine.scheduler import Scheduler
from tuner.engine.settings import Settings
from tuner.engine.transfer import nearest_priors, shipped_stores
from tuner.errors import TunerError
from tuner.measure import torch_state
from tuner.measure.job import Arguments, Candidate, Job, Machine, Program
from tuner.measure.lab import Lab, probe
from tuner.measure.parcel import pack
from tuner.measure.pool import Pool, lease
from tuner.op import Op, Variant, Workload
from tuner.records import Event, Funnel, Skipped, Trial
from tuner.search.priors import Prior
from tuner.space import Config, Space
from tuner.space.archs import DEFAULT_ARCH, get_arch
from tuner.store import Store
from tuner.store.files import StrPath
from tuner.store.writer import trials_in

if TYPE_CHECKING:
    import torch

    from tuner.measure.cargo import Cargo

_log = logging.getLogger("tuner")


class Sweeper:
    """`trials` is up to date at every moment, also after an interrupt."""

    def __init__(
        self,
        op: Op,
        workloads: Sequence[Workload],
        settings: Settings,
        *,
        arch: str | None,
        out: StrPath | None,
        progress: Callable[[Event], None] | None,
    ) -> None:
        self._op, self._settings, self._progress = op, settings, progress
        self._workloads = op.concrete(workloads)
        for kind, named in (("variant", op.variants), ("workload", self._workloads)):
            if not named:
                raise TunerError(f"{op.name} has no {kind}; give at least one")
            if repeated := [name for name, count in Counter(each.name for each in named).items() if count > 1]:
                raise TunerError(f"{op.name} has two {kind}s named {repeated[0]!r}; give each its own name")
        if settings.only is not None:
            self._workloads = [each for each in self._workloads if each.name in settings.only]
        self._arch = None if arch is None else get_arch(arch)
        self._store = None if out is None else Store(out)
        self._ledgers: list[Ledger] = []
        self._notices: set[str] = set()
        self._patience = {each.name: Patience() for each in op.variants}

    @property
    def trials(self) -> list[Trial]:
        return [trial for ledger in self._ledgers for trial in ledger.trials.values()]

    @functools.cached_property
    def _stored(self) -> list[Trial]:
        return self._store.trials(op=self._op.name) if self._store else []

    @functools.cached_property
    def _history(self) -> list[Trial]:
        if not self._settings.priors:
            return []
        return [*(trial for store in shipped_stores() for trial in trials_in(store, op=self._op.name)), *self._stored]

    def run(self) -> None:
        op = self._op
        if not self._workloads:
            return
        parcel, tensors = pack(Program(op.inputs, {each.name: each.fn for each in op.variants}, op.reference))
        with self._store or contextlib.nullcontext(), lease() as pool, _shipped(tensors, pool) as cargo:
            for name in ("frames", "sealing"):  # They are needed at the end, and the workers are not up yet.
                import_module(f"tuner.store.{name}")
            stored = self._stored
            machine = self._machine(pool, tensors)
            arch = machine.arch or self._arch or get_arch(DEFAULT_ARCH)
            template = Job(parcel, cargo, torch_state.current(), self._workloads[0], arch, machine.device)
            workloads = [each for each in self._workloads if not self._skip(each, template)]
            end = time.monotonic() + (self._settings.budget or math.inf)
            sources = None
            for number, workload in enumerate(workloads):
                deadline = time.monotonic() + (end - time.monotonic()) / (len(workloads) - number)
                job = self._job(template, workload)
                lab = Lab(pool, job, timeout_s=self._settings.timeout_s, notices=self._notices)
                sources = sources or lab.sources()  # Before anything has run, and perhaps filled a cache.
                here = [trial for trial in stored if (trial.workload, trial.gpu) == (workload.name, machine.gpu)]
                self._tune(lab, machine, sources, here, deadline)

    def _machine(self, pool: Pool, tensors: Sequence[torch.Tensor]) -> Machine:
        """The caller's tensors choose the device. Otherwise it is the current GPU, if there is one of that arch."""
        gpus = sorted({str(each.device) for each in tensors if each.device.type != "cpu"})
        if len(gpus) > 1:
            raise TunerError(f"the arguments are on {' and '.join(gpus)}; put them on one GPU")
        if not gpus and isinstance(self._op.inputs, Arguments) and tensors:
            return probe(pool, "cpu")
        cuda = getattr(sys.modules.get("torch"), "cuda", None)
        machine = probe(
            pool, gpus[0] if gpus else f"cuda:{cuda.current_device() if cuda and cuda.is_initialized() else 0}"
        )
        if machine.arch is not None and self._arch is not None and machine.arch.name != self._arch.name:
            _log.warning("%s is %s, not %s, so it is not used.", machine.gpu, machine.arch.name, self._arch.name)
            return probe(pool, "cpu")
        return machine

    def _skip(self, workload: Workload, job: Job) -> bool:
        rejection = self._op.why and self._op.why(workload, job.arch)
        if rejection:
            self._emit(Skipped(self._op.name, workload.name, rejection.rule, rejection.reason))
        return bool(rejection)

    def _job(self, template: Job, workload: Workload) -> Job:
        op = self._op
        return replace(
            template,
            workload=workload,
            small_workload=op.shrink(workload) if op.shrink and template.device == "cpu" else None,
            tolerance=op.tolerance(workload) if callable(op.tolerance) else op.tolerance,
            outputs=op.outputs,
            moved_bytes=op.moved_bytes(workload) if op.moved_bytes else None,
        )

    def _tune(
        self, lab: Lab, machine: Machine, sources: tuple[dict[str, str], str], stored: list[Trial], deadline: float
    ) -> None:
        op, job = self._op, lab.job
        spaces = [
            (each, space) for each in op.variants if (space := each.space_for(job.workload, job.arch)) is not None
        ]
        for variant, space in spaces:
            check_default(variant, space)
        defaults = [Candidate(each.name, each.default) for each, _ in spaces if each.default is not None]
        default = defaults[0] if defaults and op.reference is None else None
        own, shared = sources
        entries = {}
        for variant, space in spaces:
            context = context_of(own[variant.name], shared, job, machine, default)
            only = self._only(job.workload, variant, space)
            entries[variant.name] = Entry(
                variant, space, own[variant.name], context, self._patience[variant.name], only
            )
        ledger = Ledger(op.name, job, machine, entries, self._emit)
        self._ledgers.append(ledger)
        ledger.open(stored, self._settings.timeout_s)

        def priors(entry: Entry) -> list[Prior]:
            known = [*self._history, *self.trials]
            return nearest_priors(known, entry.variant.name, job.workload, machine.gpu, entry.context, op.distance)

        proposals = Proposals(ledger, self._settings, priors)
        Scheduler(lab, ledger, proposals, has_reference=op.reference is not None, default=default).run(deadline)

        statuses = Counter(trial.status for trial in ledger.trials.values())
        if statuses["compiled"]:
            lab.say_once(
                f"Nothing runs on a GPU: Triton kernels are compiled for {job.arch.name} and checked in the "
                "interpreter, but not timed. Other calls are timed on the CPU."
            )
        elif not statuses["ok"]:
            counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
            why = counts or next((space.why_empty() for _, space in spaces), None) or "no variant applies"
            lab.say_once(f"{op.name} has no winner on {job.workload.name}: {why}.")

    def _only(self, workload: Workload, variant: Variant, space: Space) -> list[Config] | None:
        if self._settings.only is None:
            return None
        listed = [config for name, config in self._settings.only.get(workload.name, ()) if name == variant.name]
        return [dict(each) for each in listed if each.keys() == space.parameters.keys() and not space.why(each)]

    def _emit(self, event: Event) -> None:
        if self._store is not None and isinstance(event, Trial | Funnel):
            self._store.add(event)
        if self._progress is not None:
            self._progress(event)


def check_default(variant: Variant, space: Space) -> None:
    if variant.default is None:
        return
    if variant.default.keys() != space.parameters.keys():
        raise TunerError(f"default={variant.default!r} must give a value for exactly {', '.join(space.parameters)}")
    if rejection := space.why(variant.default):
        raise TunerError(f"default={variant.default!r} fails the rule {rejection.rule!r}: {rejection.reason}")


@contextlib.contextmanager
def _shipped(tensors: Sequence[torch.Tensor], pool: Pool) -> Iterator[Cargo | None]:
    if not tensors:
        yield None
        return
    from tuner.measure.cargo import ship

    with ship(tensors) as cargo:
        try:
            yield cargo
        finally:
            if any(crate.handle for crate in cargo.crates):
                pool.gpu.stop()  # It must let go of the caller's memory before that is put right.
