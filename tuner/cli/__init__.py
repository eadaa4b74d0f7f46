"""The `tuner` command: arguments and printing.

Each command imports what it needs when it runs, so that `--help` and `space` wait for neither pandas nor torch.
"""

import sys
from typing import Annotated

import typer

from tuner import __version__
from tuner.cli import check, compare, export, import_, rank, replay, report, run, space, sweep
from tuner.cli.output import notes_to_stderr, tell
from tuner.errors import TunerError

EXIT_MISTAKE = 2

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (space.space, sweep.sweep, rank.rank, export.export, compare.compare, report.report, replay.replay):
    app.command()(command)
app.command()(check.check)
app.command(context_settings=run.SETTINGS)(run.run)
app.command("import")(import_.import_)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tile-tuner {__version__}")
        raise typer.Exit


@app.callback()
def _tuner(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Find the fastest correct configuration of a GPU kernel.

    Start with: tuner sweep quickstart
    """


def main(args: list[str] | None = None) -> None:
    """Run a command and exit. `args` defaults to the command line."""
    try:
        with notes_to_stderr():
            app(args, prog_name="tuner")
    except TunerError as error:
        tell(f"error: {error}", style="red")
        sys.exit(EXIT_MISTAKE)
