"""`tuner compare --arch`: chooses between stored and new compiles, and shows their progress."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from tuner.analysis import needs
from tuner.cli.needs_output import show_needs
from tuner.cli.output import plural, tell
from tuner.cli.selection import select
from tuner.cli.source import arch_option, read_source
from tuner.errors import TunerError
from tuner.op import Op
from tuner.ops import OP_NAMES, get_op
from tuner.records import Funnel
from tuner.space.archs import Arch
from tuner.store import to_frame
from tuner.store.groups import WORKLOAD, positions_by


def compare_file(
    file_or_name: str,
    arch_names: Sequence[str],
    *,
    trials: int,
    op: list[str] | None,
    workload: list[str] | None,
    as_json: bool,
) -> None:
    archs = _archs(arch_names)
    source = read_source(file_or_name, archs[0])
    chosen = [(job.op, each) for job in source.jobs_to_sweep(archs[0]) for each in job.workloads]
    names = pd.DataFrame([(each.name, one.name) for each, one in chosen], columns=WORKLOAD)
    kept = [chosen[number] for number in select(names, op=op, workload=workload).index.tolist()]
    plans = [needs.sample(each, one, archs, trials, source.settings.seed) for each, one in kept]
    if not any(plan.pairs for plan in plans):
        raise TunerError(
            f"{source.path} has no valid kernel config on these archs; `tuner space {file_or_name} --arch "
            f"{archs[0].name}` says why"
        )
    if empty := sum(not plan.pairs for plan in plans):
        tell(f"note: left out, with no valid config on any of these archs: {plural(empty, 'workload')}")
    found = _compile([plan for plan in plans if plan.pairs], archs, timeout=source.settings.timeout)
    show_needs(found, [arch.name for arch in archs], most=trials, as_json=as_json)


def compare_stored(
    frame: pd.DataFrame,
    funnels: Sequence[Funnel],
    folders: Sequence[Path],
    arch_names: Sequence[str],
    *,
    trials: int,
    as_json: bool,
) -> None:
    """A workload that was swept for every arch is read. Of the others, a built-in op's best configs are compiled."""
    archs = _archs(arch_names)
    names = [arch.name for arch in archs]
    kernels = needs.compiled_rows(frame)
    plans, read = [], set()
    for (op_name, workload), positions in sorted(positions_by(kernels, WORKLOAD).items()):
        rows = kernels.take(positions)
        missing = [name for name in names if not (rows["arch"] == name).any()]
        if missing and (op := _built_in(op_name, rows)):
            plans.append(needs.best_stored(op, rows, trials))
            continue
        if missing:
            tell(
                f"note: {op_name} was not compiled for {', '.join(missing)} on {workload}, and results hold no code; "
                "give its sweep file in place of the folder"
            )
        if len(missing) < len(names):
            read.add((op_name, workload))
    if not plans and not read:
        raise TunerError(
            f"nothing under {', '.join(map(str, folders))} was compiled for {', '.join(names)}; "
            f"give a sweep file, as in `tuner compare quickstart --arch {' --arch '.join(names)}`"
        )
    funnels = [each for each in funnels if (each.op, each.workload) in read]
    parts = [_compile(plans, archs, timeout=None)] if plans else []
    if read:
        parts.append(needs.stored_needs(frame[pd.MultiIndex.from_frame(frame[WORKLOAD]).isin(read)], funnels, names))
    found = needs.Needs(pd.concat([each.valid for each in parts]), pd.concat([each.configs for each in parts]))
    show_needs(found, names, most=trials, as_json=as_json)


def _archs(names: Sequence[str]) -> list[Arch]:
    return list(dict.fromkeys(arch_option(name) for name in names))


def _built_in(name: str, rows: pd.DataFrame) -> Op | None:
    """The op that made these rows, unless they are of a user's op or an import that merely has its name."""
    if name not in OP_NAMES or (rows["source"] == "").any():
        return None
    op = get_op(name)
    return op if set(rows["variant"]) <= {variant.name for variant in op.variants} else None


def _compile(plans: Sequence[needs.Plan], archs: Sequence[Arch], *, timeout: float | None) -> needs.Needs:
    from tuner import tuning

    frames = []
    for number, plan in enumerate(plans, 1):
        op, workload = plan.op, plan.workload
        tell(f"{number}/{len(plans)} {op.name} {workload.name}: compiling {plural(len(plan.pairs), 'config')}")
        tuned = replace(op, variants=[variant for variant in op.variants if not variant.baseline])
        only = {workload.name: plan.pairs}
        with _without_notes():
            frames += [tuning.sweep(tuned, [workload], arch=arch.name, only=only, timeout=timeout) for arch in archs]
    frame = pd.concat([each for each in frames if len(each)] or [to_frame([])], ignore_index=True)
    return needs.planned_needs(plans, archs, frame)


@contextmanager
def _without_notes() -> Iterator[None]:
    """Each sweep would say that it times nothing and has no winner, and neither is asked of it here."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
