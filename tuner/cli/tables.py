"""Tables that fit the console's width, also in a pipe, and the text around them."""

from __future__ import annotations

from collections.abc import Sequence

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tuner.cli.output import printable, say, stdout


def say_table(headers: Sequence[str], lines: Sequence[Sequence[str]], *, labels: int) -> None:
    """The first `labels` columns are text, and the others figures."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for number, header in enumerate(headers):
        table.add_column(Text(printable(header)), justify="left" if number < labels else "right", overflow="fold")
    for line in lines:
        first, *rest = (Text(printable(cell)) for cell in line)
        table.add_row(Padding.indent(first, 2), *rest)
    stdout.print(table)


def say_wrapped(text: str, *, indent: int = 0, style: str = "") -> None:
    first, *rest = Text(text).wrap(stdout, max(stdout.width - indent - 2, 20))
    say(first.plain, indent=indent, style=style)
    for line in rest:
        say(line.plain, indent=indent + 2, style=style)
