"""`tuner compare`: GPUs against each other, or archs with no GPU."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli.options import GpuFilter, Json, OpFilter, WorkloadFilter
from tuner.cli.output import tell
from tuner.errors import TunerError

if TYPE_CHECKING:
    import pandas as pd


def compare(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="DIR...", help="Folders of results; with --arch, also one sweep file or shipped name."),
    ],
    arch: Annotated[
        list[str] | None,
        typer.Option("--arch", metavar="ARCH", help="Compare what configs need on these archs; may be repeated."),
    ] = None,
    trials: Annotated[int, typer.Option(metavar="N", min=1, help="With --arch, the configs for each workload.")] = 3,
    details: Annotated[bool, typer.Option("--details", help="Describe each workload, however many there are.")] = False,
    op: OpFilter = None,
    gpu: GpuFilter = None,
    workload: WorkloadFilter = None,
    as_json: Json = False,
) -> None:
    """Compare GPUs: best times, and what one's winner loses on another.

    With --arch it needs no GPU and times nothing: it compiles the same configs for each arch, and shows which are valid
    and what they need.
    """
    from tuner.space.sweep_file import shipped_files

    folders = [Path(each).expanduser() for each in sources]
    first = sources[0]
    if len(sources) == 1 and (_is_sweep_file(folders[0]) or (first in shipped_files() and not folders[0].is_dir())):
        if not arch or gpu:
            raise TunerError(
                f"{first} is a sweep file, which has no GPU's results; give a folder of results, or compare archs "
                f"with `tuner compare {first} --arch sm80 --arch sm90`"
            )
        from tuner.cli.compare_archs import compare_file

        compare_file(first, arch, trials=trials, op=op, workload=workload, as_json=as_json)
        return

    from tuner.analysis.comparison import compare as compare_gpus
    from tuner.analysis.trials import current_trials
    from tuner.cli.compare_output import show_comparison
    from tuner.cli.selection import select_trials
    from tuner.store import load_with_funnels

    frame, funnels = load_with_funnels(*folders)
    frame = select_trials(frame, folders, op=op, gpu=gpu, workload=workload)
    frame = current_trials(frame)
    if not arch and not gpu:
        frame = _beside_shipped(frame)
    if arch or (arch := _archs_in_place_of_gpus(frame, sources)):
        from tuner.cli.compare_archs import compare_stored

        compare_stored(frame, funnels, folders, arch, trials=trials, as_json=as_json)
    else:
        show_comparison(compare_gpus(frame), details=details, as_json=as_json)


def _is_sweep_file(path: Path) -> bool:
    return path.suffix.lower() in (".toml", ".json") and not path.is_dir()


def _gpus(frame: pd.DataFrame) -> list[str]:
    return [name for name in frame["gpu"].unique() if name != "cpu"]


def _beside_shipped(frame: pd.DataFrame) -> pd.DataFrame:
    """The trials of a lone GPU are joined by the other GPUs' that ship with the package, for the same workloads."""
    if len(own := _gpus(frame)) != 1:
        return frame
    from tuner.analysis.trials import current_trials
    from tuner.store.files import shipped_stores
    from tuner.store.groups import WORKLOAD

    if not (stores := shipped_stores()):
        return frame
    shipped = current_trials(*stores)
    others = shipped[shipped["gpu"] != own[0]].merge(frame[WORKLOAD].drop_duplicates())
    if others.empty:
        return frame
    tell("These trials are of one GPU, so they are set beside the results that ship with the package.")
    return current_trials(frame, others)


def _archs_in_place_of_gpus(frame: pd.DataFrame, sources: list[str]) -> list[str]:
    """Results of fewer than two GPUs may still have been compiled for several archs."""
    from tuner.space.archs import ARCHS

    gpus = _gpus(frame)
    if len(gpus) > 1:
        return []
    found = set(frame["arch"].unique())
    if len(archs := [name for name in ARCHS if name in found]) > 1:
        return archs
    raise TunerError(
        f"the trials chosen from {', '.join(sources)} are of {f'one GPU, {gpus[0]}' if gpus else 'no GPU'}; add a "
        "folder with another GPU's results, or compare archs without timing by adding --arch sm80 --arch sm90"
    )
