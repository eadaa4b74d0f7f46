"""`tuner export`: write the winners to a file."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.options import Folder, GpuFilter, Json, OpFilter, WorkloadFilter


def export(
    folder: Folder,
    out: Annotated[Path, typer.Option(metavar="PATH", help="The file to write.")],
    format_name: Annotated[str, typer.Option("--format", metavar="FORMAT", help="The file's format.")] = "json",
    top: Annotated[int, typer.Option(metavar="K", min=1, help="How many to write for each workload and gpu.")] = 1,
    op: OpFilter = None,
    gpu: GpuFilter = None,
    workload: WorkloadFilter = None,
    as_json: Json = False,
) -> None:
    """Write the verified winners to a file."""
    from tuner.cli.output import plural, print_json, say
    from tuner.cli.ranked import load_selected
    from tuner.export import export as write

    written = write(load_selected(folder, op=op, gpu=gpu, workload=workload), format_name, out, top=top)
    gpus = list(written["gpu"].unique())
    if as_json:
        print_json({"out": str(out), "format": format_name, "winners": len(written), "gpus": gpus})
    else:
        say(f"Wrote {plural(len(written), 'winner')}, timed on {', '.join(gpus)}, to {out}")
