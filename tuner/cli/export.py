"""`tuner export`: write the winners, or all trials, to a file."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli.options import Folder, GpuFilter, Json, OpFilter, WorkloadFilter
from tuner.cli.output import config_text, plural, print_json, say

if TYPE_CHECKING:
    from tuner.analysis.portfolio import Portfolio

_FORMAT_HELP = "json, python, ck, vllm or sglang for the winners; csv, t4, kernel-tuner or optuna for all trials."
_FORMAT_BY_SUFFIX = {".py": "python", ".csv": "csv"}


def export(
    folder: Folder,
    out: Annotated[
        Path, typer.Option(metavar="PATH", help="The file to write, or a folder where each workload needs a file.")
    ],
    format_name: Annotated[
        str | None,
        typer.Option("--format", metavar="FORMAT", help=f"{_FORMAT_HELP}  [default: json, or that of a .py or .csv]"),
    ] = None,
    top: Annotated[int | None, typer.Option(metavar="K", min=1, help="The K best of each workload and gpu.")] = None,
    portfolio: Annotated[
        int | None, typer.Option(metavar="K", min=1, help="The K configs of each op and gpu that together lose least.")
    ] = None,
    op: OpFilter = None,
    gpu: GpuFilter = None,
    workload: WorkloadFilter = None,
    variant: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this variant; may be repeated.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write the verified winners, or all trials, to a file."""
    from tuner.cli.selection import select_trials
    from tuner.export import FORMATS
    from tuner.export import export as write
    from tuner.store import load

    format_name = format_name or _FORMAT_BY_SUFFIX.get(out.suffix.lower(), "json")
    frame = select_trials(load(folder), [folder], op=op, gpu=gpu, workload=workload, variant=variant)
    written = write(frame, format_name, out, top=top, portfolio=portfolio)
    trials = written.trials
    gpus, ranked, imported = list(trials["gpu"].unique()), int(trials["rank"].count()), int(trials["imported"].sum())
    if as_json:
        where = {"out": str(out), "format": format_name, "files": [str(path) for path in written.files], "gpus": gpus}
        lists = [{name: value for name, value in vars(each).items() if name != "trials"} for each in written.portfolios]
        print_json(where | {"trials": len(trials), "winners": ranked, "imported": imported, "portfolios": lists})
        return
    for each in written.portfolios:
        _say_portfolio(each)
    what = plural(len(trials), "trial" if FORMATS[format_name].all_trials else "winner")
    what += f" ({imported:,} imported)" if imported else ""
    place = str(out) if written.files == [out] else f"{plural(len(written.files), 'file')} in {out}"
    say(f"Wrote {what}, timed on {', '.join(gpus)}, to {place}")


def _say_portfolio(portfolio: Portfolio) -> None:
    losses = portfolio.losses
    worst = max(losses, key=losses.__getitem__)
    say(f"{portfolio.op} on {portfolio.gpu}: {plural(len(portfolio.members), 'config')}", style="bold")
    for member in portfolio.members:
        say(f"{member['variant']}  {config_text(member['config'])}", indent=2)
    most = f", at most {losses[worst]:.1%} on {worst}" if losses[worst] else ""
    say(f"loss {portfolio.loss:.1%} over {plural(len(losses), 'workload')}{most}", indent=2)
    if portfolio.uncovered:
        say(f"none was verified and timed on: {', '.join(portfolio.uncovered)}", indent=2, style="yellow")
    if not portfolio.optimal:
        say("the search was cut short, so a better list may exist", indent=2)
    say()
