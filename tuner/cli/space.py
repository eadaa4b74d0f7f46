"""`tuner space`: count and explain."""

from typing import Annotated

import typer

from tuner.cli.options import FileOrName, Json

CK_ARCH = "gfx942"
"""CK's own counts are for 64 lanes."""


def space(
    file_or_name: FileOrName,
    arch: Annotated[
        str | None,
        typer.Option("--arch", metavar="ARCH", help="The arch to count for.  [default: sm90; gfx942 for a CK config]"),
    ] = None,
    why: Annotated[
        str | None, typer.Option("--why", metavar="A=1,B=2", help="Say which rule rejects this config, if one does.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Count the valid configs and those that each rule rejects.

    FILE_OR_NAME may also be a T1 file. Nothing is compiled or run, and no GPU is needed.
    """
    from tuner.cli.source import arch_option, read_source
    from tuner.cli.space_output import show_ck, show_counts, show_why
    from tuner.space.sweep_counts import count_jobs, skipped_workloads
    from tuner.space.sweep_jobs import spaces_of

    target = arch_option(arch)
    source = read_source(file_or_name, target)
    if source.ck is not None:
        target = arch_option(arch, CK_ARCH)
        if why is None:
            show_ck(source.ck, target, as_json=as_json)
        else:
            spaces = [({"space": "tiles"}, source.ck.tiles(target)), ({"space": "traits"}, source.ck.traits())]
            show_why(why, spaces, target, as_json=as_json)
    elif why is None:
        show_counts(count_jobs(source.jobs, target), skipped_workloads(source.jobs, target), target, as_json=as_json)
    else:
        spaces = [
            ({"op": job.op.name, "workload": workload.name, "variant": variant.name}, each)
            for job, workload, variant, each in spaces_of(source.jobs, target)
        ]
        show_why(why, spaces, target, as_json=as_json)
