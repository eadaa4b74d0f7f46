"""`tuner report`: one page that opens offline."""

from pathlib import Path
from typing import Annotated

import typer

from tuner.cli.options import GpuFilter, Json, OpFilter, WorkloadFilter


def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Folders of results; those in their subfolders count too.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The file to write.")] = Path("report.html"),
    op: OpFilter = None,
    gpu: GpuFilter = None,
    workload: WorkloadFilter = None,
    as_json: Json = False,
) -> None:
    """Write the results as one HTML page that opens offline."""
    from tuner.analysis.page import report as write
    from tuner.cli.output import print_json, say
    from tuner.cli.selection import select_trials
    from tuner.store import load_with_funnels

    frame, funnels = load_with_funnels(*folders)
    frame = select_trials(frame, folders, op=op, gpu=gpu, workload=workload)
    path = write(frame, out, funnels=funnels)
    size = path.stat().st_size
    if as_json:
        print_json({"out": str(out), "size_bytes": size})
    else:
        say(f"Wrote {out} ({size / 1e6:.1f} MB). Open it in a browser; it needs no network.")
