"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

FileOrName = Annotated[
    str,
    typer.Argument(
        metavar="FILE_OR_NAME", help="A sweep file, a CK config, or the name of a shipped file such as quickstart."
    ),
]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A folder of results; those in its subfolders count too.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Unit = Annotated[
    str | None, typer.Option("--unit", metavar="UNIT", help="ns, us, ms or s, for times that state no unit.")
]
Ignore = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="A CSV column that is no parameter; may be repeated.")
]
OpFilter = Annotated[list[str] | None, typer.Option("--op", metavar="NAME", help="Only this op; may be repeated.")]
GpuFilter = Annotated[list[str] | None, typer.Option("--gpu", metavar="NAME", help="Only this gpu; may be repeated.")]
WorkloadFilter = Annotated[
    list[str] | None, typer.Option("--workload", metavar="NAME", help="Only this workload; may be repeated.")
]
