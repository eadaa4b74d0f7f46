"""`tuner replay`: a search against recorded timings."""

from __future__ import annotations

import math
import statistics
from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.options import Ignore, Json, Unit


def replay(
    table: Annotated[
        Path, typer.Argument(metavar="TABLE", help="A CSV of timings, a T4 file or a Kernel Tuner cache.")
    ],
    search: Annotated[str, typer.Option(metavar="NAME", help="The search to replay.")] = "default",
    seeds: Annotated[int, typer.Option(metavar="N", min=1, help="How many runs, with seeds from 0 up.")] = 9,
    workers: Annotated[int, typer.Option(metavar="N", min=1, help="How many configs are in flight at a time.")] = 1,
    prior: Annotated[
        list[Path] | None, typer.Option(metavar="TABLE", help="Timings that steer the search; may be repeated.")
    ] = None,
    unit: Unit = None,
    ignore: Ignore = None,
    as_json: Json = False,
) -> None:
    """Count the configs that a search tries until one is within 5% of a table's best. Nothing is run."""
    from tuner.cli.output import plural, print_json, say
    from tuner.errors import TunerError
    from tuner.search import check_search, replay
    from tuner.search.priors import Prior
    from tuner.store.imports import read

    def table_in(path: Path) -> replay.Table:
        """An export also holds the Torch call, which is not searched."""
        trials = read(path, unit=unit, ignore=ignore or ())
        return replay.Table([each for each in trials if each.config and not each.baseline], str(path))

    check_search(search)
    recorded, *others = map(table_in, (table, *(prior or ())))
    for path, other in zip(prior or (), others, strict=True):
        if not other.space.parameters.keys() & recorded.space.parameters.keys():
            raise TunerError(f"--prior {path} shares no parameter with {table}; give a table of the same kernel")
    priors = [Prior.of(other.trials) for other in others]
    runs = [replay.replay(recorded, search=search, seed=seed, workers=workers, priors=priors) for seed in range(seeds)]
    evaluations = [run.evaluations for run in runs]
    median = statistics.median(count or math.inf for count in evaluations)
    choosing_ms = 1e3 * sum(run.choosing_s for run in runs) / sum(run.proposals for run in runs)
    if as_json:
        facts = {"table": str(table), "configs": recorded.space.size, "best_us": recorded.best_us, "search": search}
        found = {"evaluations": evaluations, "median": median if median < math.inf else None}
        print_json(facts | {"workers": workers} | found | {"choosing_ms": choosing_ms})
        return
    missed = f">{replay.LIMIT}"
    say(f"{table.name}: {plural(recorded.space.size, 'config')}, the best at {recorded.best_us:g} us")
    say(f"configs tried until one was within 5%: {', '.join(str(count or missed) for count in evaluations)}")
    say(f"median {f'{median:g}' if median < math.inf else missed}; choosing took {choosing_ms:.1f} ms a proposal")
