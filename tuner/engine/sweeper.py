"""A sweep over an op's workloads, from finding the device to sealing the store."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

from tuner.engine import devices
from tuner.engine.ahead import build_ahead
from tuner.engine.checks import check_default, check_kinds, check_names, check_parameters
from tuner.engine.lanes import run_lanes
from tuner.engine.ledger import Entry, Ledger, context_of
from tuner.engine.patience import Patience
from tuner.engine.proposals import Proposals
from tuner.engine.scheduler import Scheduler
from tuner.engine.settings import Settings
from tuner.engine.transfer import nearest_priors
from tuner.errors import TunerError
from tuner.measure import torch_state
from tuner.measure.crew import Crew, Shift
from tuner.measure.job import Arguments, Build, Candidate, Job, Program
from tuner.measure.lab import Lab
from tuner.measure.parcel import pack
from tuner.measure.pool import Pool, lease
from tuner.mistakes import users_code
from tuner.op import Op, Variant, Workload
from tuner.records import Event, Funnel, Skipped, Trial, spell_counts
from tuner.search.priors import Prior
from tuner.space import Config, Space
from tuner.space.archs import DEFAULT_ARCH, get_arch
from tuner.space.sweep_code import keywords_of
from tuner.space.sweep_jobs import applicable
from tuner.store import Store
from tuner.store.files import StrPath, shipped_stores
from tuner.store.writer import trials_in

if TYPE_CHECKING:
    import torch

    from tuner.measure.cargo import Cargo
    from tuner.measure.cluster import Cluster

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
        check_kinds(op, workloads)
        self._op, self._settings, self._progress = op, settings, progress
        self._first_turn = threading.Lock()
        self._turn = threading.RLock()
        """Workloads may run side by side, but their events are told one at a time."""
        self._workloads = op.concrete(workloads)
        check_names(op, self._workloads)
        if settings.only is not None:
            self._workloads = [each for each in self._workloads if each.name in settings.only]
        self._arch = None if arch is None else get_arch(arch)
        self._store = None if out is None else Store(out)
        self._ledgers: list[Ledger] = []
        self._notices: set[str] = set()
        self._patience = {each.name: Patience() for each in op.variants}
        self._sources: dict[Crew, tuple[dict[str, str], str]] = {}
        self._built_ahead: dict[Crew, dict[str, dict[Candidate, Build]]] = {}

    @property
    def trials(self) -> list[Trial]:
        return [trial for ledger in list(self._ledgers) for trial in list(ledger.trials.values())]

    @functools.cached_property
    def _keywords(self) -> dict[str, list[str] | None]:
        return {each.name: keywords_of(each.fn) for each in self._op.variants}

    @functools.cached_property
    def _stored(self) -> list[Trial]:
        return self._store.trials(op=self._op.name) if self._store else []

    @functools.cached_property
    def _stored_by_place(self) -> dict[tuple[str, str], list[Trial]]:
        places: dict[tuple[str, str], list[Trial]] = {}
        for trial in self._stored:
            places.setdefault((trial.workload, trial.gpu), []).append(trial)
        return places

    @functools.cached_property
    def _history(self) -> list[Trial]:
        if not self._settings.priors:
            return []
        return [*(trial for store in shipped_stores() for trial in trials_in(store, op=self._op.name)), *self._stored]

    def run(self, cluster: Cluster | None = None) -> None:
        op = self._op
        if not self._workloads:
            return
        parcel, tensors = pack(Program(op.inputs, {each.name: each.fn for each in op.variants}, op.reference))
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._store or contextlib.nullcontext())
            place = cluster or stack.enter_context(lease())
            cargo = stack.enter_context(_shipped(tensors, place)) if isinstance(place, Pool) else None
            if self._store:
                import_module("tuner.store.sealing")  # It is needed at the end, and the workers are not up yet.
            _ = self._stored_by_place, self._keywords
            templates, plans = {}, {}
            for crew in self._crews(place, tensors):
                machine = crew.machine
                arch = machine.arch or self._arch or get_arch(DEFAULT_ARCH)
                job = Job(parcel, cargo, torch_state.current(), self._workloads[0], arch, machine.device)
                templates[crew] = job
                plans[crew] = [each for each in self._workloads if not self._skip(each, job, machine.gpu)]
            end = time.monotonic() + (self._settings.budget or math.inf)
            run_lanes(plans, functools.partial(self._tune, templates, plans), end)

    def _crews(self, place: Pool | Cluster, tensors: Sequence[torch.Tensor]) -> list[Crew]:
        """The caller's tensors choose the device, if there are any."""
        gpus = sorted({str(each.device) for each in tensors if each.device.type != "cpu"})
        if len(gpus) > 1:
            raise TunerError(f"the arguments are on {' and '.join(gpus)}; put them on one GPU")
        if (tensors and not isinstance(place, Pool)) or (gpus and self._settings.gpus is not None):
            raise TunerError(
                f"{self._op.name} captures tensors of this process, which other devices do not have; make them in its "
                "`inputs` function"
            )
        if not isinstance(place, Pool):
            return devices.on_cluster(place, self._arch)
        if not gpus and isinstance(self._op.inputs, Arguments) and tensors:
            return [devices.one_device(place, "cpu", self._arch)]
        if self._settings.gpus is not None:
            return devices.several_gpus(place, self._settings.gpus, self._arch)
        return [devices.one_device(place, gpus[0] if gpus else None, self._arch)]

    def _skip(self, workload: Workload, job: Job, gpu: str) -> bool:
        rejection = self._op.why_not(workload, job.arch)
        if rejection:
            self._emit(Skipped(self._op.name, workload.name, rejection.rule, rejection.reason, gpu))
        return bool(rejection)

    def _job(self, template: Job, workload: Workload) -> Job:
        op = self._op
        with users_code(f"shrink, tolerance or moved_bytes of {op.name} on {workload.name!r}"):
            return replace(
                template,
                workload=workload,
                small_workload=op.shrink(workload) if op.shrink and template.device == "cpu" else None,
                tolerance=op.tolerance(workload) if callable(op.tolerance) else op.tolerance,
                outputs=op.outputs,
                moved_bytes=op.moved_bytes(workload) if op.moved_bytes else None,
            )

    def _lab(self, shift: Shift, template: Job, workload: Workload) -> Lab:
        return Lab(shift, self._job(template, workload), timeout_s=self._settings.timeout_s, notices=self._notices)

    def _listed(self, shift: Shift, template: Job, workloads: Sequence[Workload]) -> list[tuple[Lab, Candidate]]:
        """The kernels that are sure to be compiled on this machine, whatever their times turn out to be."""
        settings, crew = self._settings, shift.crew
        is_local = not any(each.node for each in crew.compilers)
        if settings.only is None or settings.budget or settings.trials or len(workloads) < 2 or not is_local:
            return []
        fresh = [each for each in workloads if (each.name, crew.machine.gpu) not in self._stored_by_place]
        return [
            (lab, Candidate(variant.name, config))
            for lab in (self._lab(shift, template, each) for each in fresh)
            for variant, space in applicable(self._op, lab.job.workload, lab.job.arch)
            if not variant.baseline
            for config in self._only(lab.job.workload, variant, space) or ()
        ]

    def _tune(
        self,
        templates: Mapping[Crew, Job],
        plans: Mapping[Crew, Sequence[Workload]],
        shift: Shift,
        workload: Workload,
        deadline: float,
    ) -> None:
        op, crew, machine = self._op, shift.crew, shift.crew.machine
        lab = self._lab(shift, templates[crew], workload)
        with self._first_turn:
            if crew not in self._sources:
                self._sources[crew] = lab.sources()  # Before anything has run, and perhaps filled a cache.
                self._built_ahead[crew] = build_ahead(shift, self._listed(shift, templates[crew], plans[crew]))
        lab.built_ahead = self._built_ahead.get(crew, {}).pop(workload.name, {})
        job, spaces = lab.job, applicable(op, workload, lab.job.arch)
        for variant, space in spaces:
            check_default(variant, space)
            check_parameters(variant, space, self._keywords[variant.name])
        defaults = [Candidate(each.name, each.default) for each, _ in spaces if each.default is not None]
        default = defaults[0] if defaults and op.reference is None else None
        own, shared = self._sources[crew]
        entries = {}
        for variant, space in spaces:
            context = context_of(own[variant.name], shared, job, machine, default)
            only = self._only(job.workload, variant, space)
            entries[variant.name] = Entry(
                variant, space, own[variant.name], context, self._patience[variant.name], only
            )
        ledger = Ledger(op.name, job, machine, entries, self._emit)
        self._ledgers.append(ledger)
        stored = self._stored_by_place.get((job.workload.name, machine.gpu), ())
        ledger.open(stored, self._settings)
        if _is_another_function(op, own, stored):
            lab.say_once(
                f"{op.name} has changed, so its stored trials go stale as it is tuned again. If they are another "
                "function's, give each its own __name__."
            )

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
            counts = spell_counts(statuses)
            why = counts or next((space.why_empty() for _, space in spaces), None) or "no variant applies"
            lab.say_once(f"{op.name} has no winner on {job.workload.name}: {why}.")

    def _only(self, workload: Workload, variant: Variant, space: Space) -> list[Config] | None:
        if self._settings.only is None:
            return None
        listed = [config for name, config in self._settings.only.get(workload.name, ()) if name == variant.name]
        return [dict(each) for each in listed if each.keys() == space.parameters.keys() and not space.why(each)]

    def _emit(self, event: Event) -> None:
        with self._turn:
            if self._store is not None and isinstance(event, Trial | Funnel):
                self._store.add(event)
            if self._progress is not None:
                self._progress(event)


def _is_another_function(op: Op, sources: Mapping[str, str], stored: Sequence[Trial]) -> bool:
    """Whether `tune` last stored other code, or other captured values, under this function's name."""
    own = (each for each in stored if not each.imported and each.variant == op.name)
    latest = max(own, key=lambda each: each.recorded_at, default=None)
    return isinstance(op.inputs, Arguments) and latest is not None and latest.source != sources.get(op.name)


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
