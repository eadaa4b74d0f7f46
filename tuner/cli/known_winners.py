"""What `tuner sweep --winners` names: the winners that any gpu has for a file's workloads."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tuner.cli.output import config_text, tell
from tuner.cli.tally import Tally
from tuner.engine.settings import Only
from tuner.errors import TunerError
from tuner.measure.job import Candidate
from tuner.space import Config
from tuner.space.sweep_jobs import Job
from tuner.winners import Winner, read


def winners_for(jobs: Sequence[Job], paths: Sequence[Path]) -> list[Only]:
    """For each job, what `tuner.sweep` takes as `only`."""
    winners = [winner for path in paths for winner in _winners_in(path)]
    listed = [_only(job, winners) for job in jobs]
    if not any(listed):
        wanted = ", ".join(f"{job.op.name} {workload.name}" for job in jobs for workload in job.workloads)
        raise TunerError(
            f"--winners: {', '.join(map(str, paths))} has no winner for any of {wanted}; "
            "name the results of a sweep of these workloads"
        )
    return listed


def winners_of_all(tallies: Sequence[Tally]) -> Only:
    """For each workload of a job, the winners of all its GPU models."""
    from tuner.analysis import rank
    from tuner.analysis.rows import plain_rows
    from tuner.store import to_frame

    only: dict[str, list[tuple[str, Config]]] = {}
    for row in plain_rows(rank(to_frame([trial for tally in tallies for trial in tally.trials()]), top=1)):
        only.setdefault(row["workload"], []).append((row["variant"], row["config"]))
    return only


def tell_left_out(tally: Tally, only: Only) -> None:
    for workload, pairs in only.items():
        tried = tally.workloads[workload].trials if workload in tally.workloads else {}
        for variant, config in pairs:
            if Candidate(variant, config) not in tried:
                tell(
                    f"note: {tally.op} {workload}: {variant} {config_text(config)} was not tried; "
                    "the file's variants, rules or limits leave it out here"
                )


def _winners_in(path: Path) -> list[Winner]:
    if not path.expanduser().is_dir():
        return read(path)
    from tuner.analysis import rank
    from tuner.export.json import from_frame
    from tuner.store import load

    return from_frame(rank(load(path), top=1))


def _only(job: Job, winners: Sequence[Winner]) -> Only:
    only = {}
    for workload in job.workloads:
        found = [each for each in winners if each.op == job.op.name and each.is_for(workload)]
        distinct = dict.fromkeys(Candidate(each.variant, each.config) for each in found)
        if distinct:
            only[workload.name] = [(each.variant, each.config) for each in distinct]
    return only
