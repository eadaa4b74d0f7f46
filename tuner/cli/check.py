"""`tuner check`: are the exported winners still right and fast here?"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tuner.cli.options import GpuFilter, Json, OpFilter, WorkloadFilter
from tuner.cli.output import config_text, plural, print_json, say, tell
from tuner.errors import TunerError

if TYPE_CHECKING:
    from tuner.checking import Verdict
    from tuner.space.sweep_jobs import Job
    from tuner.winners import Winner

EXIT_FAILED = 1


def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Winners, as `tuner export` writes them in JSON.")],
    threshold: Annotated[
        str, typer.Option(metavar="PERCENT", help="How much slower than recorded a winner may be, beyond the noise.")
    ] = "5%",
    sweep: Annotated[
        list[str] | None,
        typer.Option(metavar="SWEEP_FILE", help="The sweep file that defines your op or function; may be repeated."),
    ] = None,
    timed: Annotated[
        bool, typer.Option("--timed", help="Also fail if no winner's time was judged, as when the GPU is not found.")
    ] = False,
    timeout: Annotated[str | None, typer.Option(metavar="TIME", help="For compiling or running one config.")] = None,
    op: OpFilter = None,
    gpu: GpuFilter = None,
    workload: WorkloadFilter = None,
    as_json: Json = False,
) -> None:
    """Verify and time exported winners again.

    It exits with 1 if one is wrong, cannot run, fails a rule or has become slower, or if none could be checked.
    """
    from tuner.checking import Checked
    from tuner.cli.source import arch_option, read_source
    from tuner.measure import warm_up
    from tuner.space.sweep_file import seconds
    from tuner.winners import read

    share = _share(threshold)
    timeout_s = None if timeout is None else seconds(timeout, "--timeout")
    winners = _selected(read(file), op=op, gpu=gpu, workload=workload)
    warm_up()
    arch = arch_option(None)
    sources = [read_source(each, arch) for each in sweep or ()]
    jobs = [(job, source.settings.timeout) for source in sources for job in source.jobs if job.has_function]

    verdicts = _verdicts(winners, jobs, share, timeout_s)
    counts = Counter(each.status for each in verdicts)
    passed = Checked(verdicts).passed and not (timed and not counts["ok"])
    if as_json:
        print_json({"passed": passed, "threshold": share, "counts": counts, "winners": list(map(_row, verdicts))})
    else:
        _say_verdicts(verdicts, passed)
    if not passed:
        raise typer.Exit(EXIT_FAILED)


def _share(threshold: str) -> float:
    """The sign is required, because 0.5 could mean 0.5% or 50%."""
    if not (match := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*%\s*|0", threshold)):
        raise TunerError(f"--threshold is {threshold!r}; write a percentage with its sign, such as 5% or 2.5%")
    return float(match[1] or 0) / 100


def _selected(winners: list[Winner], **wanted: list[str] | None) -> list[Winner]:
    from tuner.mistakes import unknown

    for key, names in wanted.items():
        known = dict.fromkeys(getattr(each, key) for each in winners)
        for name in names or ():
            if name not in known:
                raise TunerError(f"--{key}: {unknown(key, name, known)}")
        winners = [each for each in winners if not names or getattr(each, key) in names]
    return winners


def _verdicts(
    winners: Sequence[Winner], jobs: Sequence[tuple[Job, float | None]], share: float, timeout_s: float | None
) -> list[Verdict]:
    """In the winners' order. `jobs` has each job beside the timeout of its file."""
    from tuner.checking import check_winners
    from tuner.ops import OP_NAMES, get_op

    places_by_op: dict[tuple[str, int | None], list[int]] = {}
    for place, each in enumerate(winners):
        places_by_op.setdefault((each.op, _job_number(each, [job for job, _ in jobs])), []).append(place)
    found: dict[int, Verdict] = {}
    for (name, number), places in places_by_op.items():
        if number is None:
            op, its_timeout_s = get_op(name) if name in OP_NAMES else None, None
        else:
            op, its_timeout_s = jobs[number][0].op, jobs[number][1]
        tell(f"{name}: checking {plural(len(places), 'winner')}")
        verdicts = check_winners(
            op,
            [winners[place] for place in places],
            threshold=share,
            timeout=timeout_s or its_timeout_s,
            starting=lambda workload: tell(f"  {workload}"),
        )
        found.update(zip(places, verdicts, strict=True))
    return [found[place] for place in range(len(winners))]


def _job_number(winner: Winner, jobs: Sequence[Job]) -> int | None:
    """The job that has the winner's workload. Failing that, any job of its op, unless the op is built in."""
    from tuner.ops import OP_NAMES

    named = [number for number, job in enumerate(jobs) if job.op.name == winner.op]
    listed = (number for number in named if any(map(winner.is_for, jobs[number].workloads)))
    return next(listed, named[0] if named and winner.op not in OP_NAMES else None)


def _row(verdict: Verdict) -> dict[str, Any]:
    winner, trial = verdict.winner, verdict.trial
    return {name: getattr(winner, name) for name in ("op", "workload", "variant", "gpu", "config")} | {
        "status": verdict.status,
        "reason": verdict.reason,
        "failed": verdict.failed,
        "source_changed": verdict.source_changed,
        "recorded_us": winner.time_us,
        "checked_on": trial and trial.gpu,
        "time_us": trial and trial.time_us,
        "reference": trial and trial.reference,
    }


def _say_verdicts(verdicts: Sequence[Verdict], passed: bool) -> None:
    for each in verdicts:
        winner = each.winner
        say(f"{winner.op} {winner.workload} on {winner.gpu}", style="bold")
        say(f"{winner.variant} {config_text(winner.config)}", indent=2)
        style = "red" if each.failed else "green" if each.status == "ok" else "yellow"
        say(f"{each.status}: {' '.join(each.reason.split())}", indent=2, style=style)
        if changes := _changes(each):
            say(f"changed since it was recorded: {', '.join(changes)}", indent=2)
    counts = Counter(each.status for each in verdicts)
    say()
    if counts.keys() == {"skipped"}:
        say("Nothing could be checked.", style="yellow")
    elif not (counts["ok"] or counts["slower"]) and (counts["verified"] or counts["compiled"]):
        no_gpu = all(each.trial.gpu == "cpu" for each in verdicts if each.trial)
        cause = "No GPU was used" if no_gpu else "No winner was timed as it was recorded"
        say(f"{cause}, so speed was not checked.", style="yellow")
    tally = ", ".join(f"{number:,} {status}" for status, number in counts.items())
    say(f"{'Passed' if passed else 'Failed'}. {plural(len(verdicts), 'winner')}: {tally}", style="bold")


def _changes(verdict: Verdict) -> list[str]:
    winner, trial = verdict.winner, verdict.trial
    if trial is None:
        return []
    versions = {
        "torch": (winner.torch_version, trial.torch_version),
        "Triton": (winner.triton_version, trial.triton_version),
    }
    changes = [f"{name} {then} to {now}" for name, (then, now) in versions.items() if then and then != now]
    return changes + ["its code or the version of Python"] * verdict.source_changed
