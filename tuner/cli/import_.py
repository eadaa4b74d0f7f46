"""`tuner import`: add another tool's timings to a store."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.options import Ignore, Json, Unit


def import_(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="T4 results, a Kernel Tuner cache or a CSV table; plain or .gz.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The store to add to.")],
    gpu: Annotated[str | None, typer.Option(metavar="NAME", help="The gpu that was timed.")] = None,
    op: Annotated[str | None, typer.Option(metavar="NAME", help="The op that was timed.")] = None,
    workload: Annotated[str | None, typer.Option(metavar="NAME", help="The workload that was timed.")] = None,
    unit: Unit = None,
    ignore: Ignore = None,
    as_json: Json = False,
) -> None:
    """Add another tool's timings to a store.

    Names default to what the file says, then to its name: KERNEL__GPU.csv names the op, the workload and the gpu.
    """
    from tuner.cli.output import plural, print_json, say
    from tuner.store.imports import import_file

    result = import_file(file, out, gpu=gpu, op=op, workload=workload, unit=unit, ignore=ignore or ())
    if as_json:
        print_json({"out": str(out)} | vars(result))
        return
    statuses = ", ".join(f"{number:,} {status}" for status, number in result.statuses.items())
    known = f"; it already had {result.trials - result.added:,}" if result.added < result.trials else ""
    say(f"Imported {plural(result.trials, 'trial')} ({statuses}) into {out}{known}")
    names = {"op": result.ops, "workload": result.workloads, "gpu": result.gpus, "parameters": result.parameters}
    for label, values in names.items():
        say(f"{label:<10}  {', '.join(values)}", indent=2)
