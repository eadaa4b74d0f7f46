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
    from tuner.cli import space_output
    from tuner.cli.source import arch_option, read_source
    from tuner.space.sweep_counts import count_jobs

    target = arch_option(arch)
    source = read_source(file_or_name, target)
    if source.ck is not None:
        target = arch_option(arch, CK_ARCH)
        if why is None:
            space_output.show_ck(source.ck, target, as_json=as_json)
        else:
            spaces = [({"space": "tiles"}, source.ck.tiles(target)), ({"space": "traits"}, source.ck.traits())]
            space_output.show_why(why, spaces, target, as_json=as_json)
        return
    counts, skipped = count_jobs(source.jobs, target)
    if why is None:
        space_output.show_counts(counts, skipped, target, as_json=as_json)
    else:
        spaces = [(space_output.names(each), each.space) for each in counts]
        space_output.show_why(why, spaces, target, as_json=as_json)
