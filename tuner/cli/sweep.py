"""`tuner sweep`: the main job."""

from __future__ import annotations

import re
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tuner.cli.options import FileOrName, Json
from tuner.errors import TunerError

if TYPE_CHECKING:
    from tuner.cli.tally import Tally
    from tuner.engine.settings import Gpus, Only
    from tuner.space.sweep_file import Settings
    from tuner.space.sweep_jobs import Job

EXIT_NO_RESULT = 1
EXIT_INTERRUPTED = 130
_LEAST_BUDGET_S = 1e-3
"""A job that finds the budget spent still gets this, so that it reports the trials already stored."""


def sweep(
    file_or_name: FileOrName,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The store to resume from and add to.")] = Path(
        "results/local"
    ),
    budget: Annotated[str | None, typer.Option(metavar="TIME", help="For the whole file, such as 30s or 2m.")] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", min=1, help="The most trials for each workload.")] = None,
    search: Annotated[
        str | None, typer.Option(metavar="NAME", help="How to choose the next config, such as exhaustive or random.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", min=0, help="The search's seed.")] = None,
    arch: Annotated[
        str | None, typer.Option("--arch", metavar="ARCH", help="What to compile for.  [default: the GPU's, or sm90]")
    ] = None,
    timeout: Annotated[str | None, typer.Option(metavar="TIME", help="For compiling or running one config.")] = None,
    winners: Annotated[
        list[Path] | None,
        typer.Option(metavar="STORE_OR_EXPORT", help="Time just the winners that any gpu has there; may be repeated."),
    ] = None,
    priors: Annotated[bool, typer.Option(help="Start from stored and shipped results of nearby workloads.")] = True,
    gpus: Annotated[
        str | None, typer.Option(metavar="all|I,J", help="The GPUs of this machine to use.  [default: the first]")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use the GPUs of a running Ray cluster: HOST:PORT or auto.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Compile, verify and time configs, and show the winners.

    Options replace the file's own settings. Each trial is stored at once, so Ctrl-C loses nothing and the same command
    carries on from there.
    """
    started = time.monotonic()
    from tuner import tuning
    from tuner.cli.known_winners import tell_left_out, winners_for
    from tuner.cli.source import arch_option, read_source
    from tuner.cli.tally import Tally
    from tuner.measure.crew import NodesLost
    from tuner.mistakes import mistakes_at
    from tuner.search import check_search
    from tuner.space.sweep_file import seconds
    from tuner.store import Store

    target, chosen = arch_option(arch), _gpus_option(gpus)
    options: dict[str, Any] = {
        "budget": None if budget is None else seconds(budget, "--budget"),
        "timeout": None if timeout is None else seconds(timeout, "--timeout"),
        "trials": trials,
        "search": search,
        "seed": seed,
    }
    source = read_source(file_or_name, target)
    jobs = source.jobs_to_sweep(target)
    settings = source.settings
    listed: list[Only | None] = [None] * len(jobs)
    if winners:
        found = [(job, only) for job, only in zip(jobs, winners_for(jobs, winners), strict=True) if only]
        jobs = [replace(job, workloads=[each for each in job.workloads if each.name in only]) for job, only in found]
        listed = [only for _, only in found]
        settings = replace(settings, budget=None, trials=None)  # The file's limits are those of a search.
    settings = replace(settings, **{key: value for key, value in options.items() if value is not None})
    if settings.search is not None:
        with mistakes_at(str(source.path) if search is None else "--search"):
            check_search(settings.search)
    Store(out)  # It refuses a folder that cannot be written.

    by_job = [[Tally(job.op.name, [workload.name for workload in job.workloads], bool(winners))] for job in jobs]
    interrupted, lost = False, None
    try:
        with tuning.joined(ray, [job.op for job in jobs], chosen) as cluster:
            common = {"arch": arch and target.name, "out": out, "priors": priors, "gpus": chosen, "ray": cluster}
            _run(jobs, listed, by_job, settings, common, started)
    except KeyboardInterrupt:
        interrupted = True
    except NodesLost as error:
        lost = error
    else:
        for of_job, only in zip(by_job, listed, strict=True):
            for tally in of_job:
                tell_left_out(tally, only or {})

    from tuner.cli.summary import show_summary

    tallies = [tally for of_job in by_job for tally in of_job]
    show_summary(tallies, out=out, elapsed_s=time.monotonic() - started, interrupted=interrupted, as_json=as_json)
    if lost is not None:
        raise lost
    if interrupted:
        raise typer.Exit(EXIT_INTERRUPTED)
    if not any(trial.status in ("ok", "compiled") for tally in tallies for trial in tally.trials()):
        raise typer.Exit(EXIT_NO_RESULT)


def _gpus_option(text: str | None) -> Gpus | None:
    if text is None:
        return None
    if text.strip().lower() == "all":
        return "all"
    words = text.replace(",", " ").split()
    indices = [int(word) for word in words if re.fullmatch(r"[0-9]{1,4}", word)]
    if not words or len(set(indices)) != len(words):
        raise TunerError(f"--gpus must be all, or different indices such as 0,2, not {text!r}")
    return indices


def _run(
    jobs: list[Job],
    listed: list[Only | None],
    by_job: list[list[Tally]],
    settings: Settings,
    common: dict[str, Any],
    started: float,
) -> None:
    """Each job gets the share of the remaining budget that it has of the remaining workloads."""
    from tuner import tuning
    from tuner.cli.known_winners import winners_of_all
    from tuner.cli.progress import Progress
    from tuner.measure.crew import NodesLost

    lost = None
    workloads_left = sum(len(job.workloads) for job in jobs)
    for job, only, tallies in zip(jobs, listed, by_job, strict=True):
        share = None
        if settings.budget is not None:
            seconds_left = settings.budget - (time.monotonic() - started)
            share = max(seconds_left * len(job.workloads) / workloads_left, _LEAST_BUDGET_S)
        workloads_left -= len(job.workloads)
        progress = Progress(tallies, started)
        sweep = partial(tuning.sweep, job.op, job.workloads, timeout=settings.timeout, **common)
        try:
            with progress.shown():
                sweep(
                    search=settings.search,
                    seed=settings.seed,
                    trials=settings.trials,
                    budget=share,
                    only=only,
                    progress=progress,
                )
                if len(tallies) > 1:  # The comparison says what each model's winner loses on the others.
                    sweep(only=winners_of_all(tallies), progress=progress.of_new_trials)
        except NodesLost as error:  # Other models may be left for the later jobs.
            lost = lost or error
    if lost is not None:
        raise lost
