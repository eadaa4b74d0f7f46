"""`tuner run`: tune the Triton kernels that a program launches."""

from __future__ import annotations

import contextlib
import os
import runpy
import sys
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tuner.cli.options import Json
from tuner.cli.output import config_text, plural, print_json, say, tell, time_text
from tuner.errors import TunerError
from tuner.records import spell_counts

if TYPE_CHECKING:
    from tuner.launches.capturing import Result

EXIT_NO_RESULT = 1
EXIT_INTERRUPTED = 130
SETTINGS = {"allow_interspersed_args": False}
"""Whatever follows the script is the script's."""


def run(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT.py", help="The program. It runs once, as `__main__`.")],
    args: Annotated[list[str] | None, typer.Argument(metavar="[ARGS]...", help="Its own arguments.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The store to resume from and add to.")] = Path(
        "results/local"
    ),
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the winners here, for tuner.apply.")
    ] = None,
    budget: Annotated[str | None, typer.Option(metavar="TIME", help="For all kernels.  [default: 60s]")] = None,
    sweep: Annotated[str | None, typer.Option(metavar="SWEEP_FILE", help="Spaces for kernels, by name.")] = None,
    kernel: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this kernel; may be repeated.")] = None,
    trials: Annotated[int | None, typer.Option(metavar="N", min=1, help="The most trials for each launch.")] = None,
    tolerance: Annotated[float | None, typer.Option(min=0, help="The largest relative error that passes.")] = None,
    timeout: Annotated[str | None, typer.Option(metavar="TIME", help="For compiling or running one config.")] = None,
    as_json: Json = False,
) -> None:
    """Run a program, then tune the Triton kernels that it launched.

    Options go before the script. The kernels that took the most time come first, and each config is verified against
    the program's own launch.
    """
    from tuner.measure import warm_up
    from tuner.space.sweep_file import seconds

    if not script.is_file():
        raise TunerError(f"there is no script {str(script)!r}; name a Python file, after any options")
    budget_s = None if budget is None else seconds(budget, "--budget")
    timeout_s = None if timeout is None else seconds(timeout, "--timeout")
    warm_up()
    from tuner.launches.capturing import capture

    session = capture(
        budget=budget_s, sweep=sweep, kernels=kernel, tolerance=tolerance, trials=trials, timeout=timeout_s, out=out
    )
    code = 0
    try:
        with _stdout_to_stderr() if as_json else contextlib.nullcontext(), session:
            _run_as_main(script, args or [])
    except KeyboardInterrupt:
        code = EXIT_INTERRUPTED
        tell("Stopped. The finished trials are in the store.")
    results = session.results
    has_winner = any(each.config is not None for each in results)
    if export is not None and has_winner:
        session.export(export)
    if as_json:
        exported = str(export) if export and has_winner else None
        print_json({"out": str(out), "export": exported, "launches": list(map(_row, results))})
    elif results or not code:
        _say_results(results, kernel)
        if has_winner:
            where = export or f"best.json, after `tuner export {out} --out best.json`"
            say(f"To use the winners, call tuner.apply on {where}")
    if not any(trial.status in ("ok", "compiled") for each in results for trial in each.trials):
        code = code or EXIT_NO_RESULT
    raise typer.Exit(code)


def _run_as_main(script: Path, args: Sequence[str]) -> None:
    sys.argv = [str(script), *args]
    sys.path.insert(0, str(script.resolve().parent))
    try:
        with contextlib.chdir(Path.cwd()):  # The program may end in a folder that it has deleted.
            runpy.run_path(str(script.absolute()), run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            tell(f"{script} failed, so nothing is tuned.")
            raise
    except Exception as error:
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_code.co_filename != str(script.absolute()):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        tell(f"{script} failed, so nothing is tuned. With no GPU, set TRITON_INTERPRET=1 to check its kernels.")
        raise typer.Exit(EXIT_NO_RESULT) from None


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Also for C code and child processes."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _row(result: Result) -> dict[str, Any]:
    statuses = Counter(each.status for each in result.trials)
    return vars(result) | {"speedup": result.speedup, "trials": dict(statuses)}


def _say_results(results: Sequence[Result], only: Sequence[str] | None) -> None:
    if not results:
        named = f" named {' or '.join(only)}" if only else ""
        say(f"No Triton kernel{named} was launched, so there is nothing to tune.", style="yellow")
    for each in results:
        say(f"{each.kernel}  {each.workload}  ({each.launches:,}x)", style="bold")
        if each.before_us and each.after_us and each.original and each.config:
            say(f"before  {time_text(each.before_us)}  {config_text(each.original)}", indent=2)
            if each.config == each.original:
                say("after   the same: no config is clearly faster", indent=2)
            else:
                after = f"{time_text(each.after_us)}  {config_text(each.config)}"
                say(f"after   {after}  ({each.speedup:.2f}x)", indent=2, style="green")
        else:
            say(f"no winner: {each.reason}", indent=2, style="yellow")
        if each.trials:
            statuses = Counter(trial.status for trial in each.trials)
            counts = spell_counts(statuses)
            say(f"{plural(len(each.trials), 'trial')} in {each.tuning_s:.1f} s: {counts}", indent=2)
