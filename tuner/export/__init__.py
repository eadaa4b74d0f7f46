"""Hands results to the code and the tools that use them. A format is a module with `render(rows) -> str`."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tuner import writing
from tuner.analysis import rank
from tuner.analysis.portfolio import Portfolio, portfolios
from tuner.analysis.trials import Results, all_trials, status_counts
from tuner.errors import TunerError
from tuner.export import ck, csv, history, json, kernel_tuner, python, serving, t4
from tuner.export.names import name_for
from tuner.records import spell_counts
from tuner.store.files import StrPath
from tuner.store.groups import GROUP
from tuner.store.standings import standings

__all__ = ["FORMATS", "Exported", "export"]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Format:
    render: Callable[[pd.DataFrame], str]
    all_trials: bool = False
    """Unless `top` is given, it holds failures and losers as well."""
    one_workload: bool = False
    """A file can hold only one workload on one gpu."""
    usable: Callable[[pd.DataFrame], pd.DataFrame] = lambda frame: frame
    """The rows that it can express."""
    needs: str = "a config that was timed"
    """What `usable` looks for."""
    named: Callable[[pd.DataFrame], dict[str, pd.DataFrame]] | None = None
    """Where its reader expects files of certain names in a folder: the rows of each."""


def _optuna(trials: pd.DataFrame) -> str:
    """Only this format waits for Optuna to load."""
    from tuner.export.optuna import render

    return render(trials)


FORMATS = {
    "json": Format(json.render),
    "python": Format(python.render, usable=python.usable, needs=python.NEEDS),
    "csv": Format(csv.render, all_trials=True),
    "ck": Format(ck.render, one_workload=True, usable=ck.usable, needs=ck.NEEDS),
    "t4": Format(t4.render, all_trials=True, one_workload=True, usable=history.usable),
    "kernel-tuner": Format(kernel_tuner.render, all_trials=True, one_workload=True, usable=history.usable),
    "optuna": Format(_optuna, all_trials=True, usable=history.usable),
    **{
        each.name: Format(serving.render, usable=each.usable, needs=each.needs, named=each.files)
        for each in (serving.VLLM, serving.SGLANG)
    },
}


@dataclass(frozen=True)
class Exported:
    files: list[Path]
    trials: pd.DataFrame
    """The rows that the files hold."""
    portfolios: list[Portfolio]


def export(
    results: Results, format: str, out: StrPath, *, top: int | None = None, portfolio: int | None = None
) -> Exported:
    """Writes a frame's or a folder's results to `out`, whole or not at all.

    `top` keeps that many of the best trials of each workload and gpu. Without it a format holds the winners, or all
    current trials. `portfolio` keeps only that many configs for each op and gpu: those that together lose least.
    """
    if format not in FORMATS:
        raise TunerError(f"There is no export format {format!r}. Choose from: {', '.join(FORMATS)}.")
    kind, frame = FORMATS[format], all_trials(results)
    if standings(frame)[1].isna().all():
        raise TunerError(f"There is no winner to export: {_describe(frame)}. Run a sweep that times a correct config.")
    rows = kind.usable(frame)
    lists = [] if portfolio is None else portfolios(rows, portfolio)
    if portfolio is not None:
        if not lists and not rows.empty:
            raise TunerError("There is no portfolio to export: only baselines were timed. Leave out --portfolio.")
        rows = pd.concat([each.trials for each in lists]) if lists else rows
    top = top if top is not None else portfolio or (None if kind.all_trials else 1)
    rows = _current(rows) if top is None else rank(rows, top)
    if rows["rank"].isna().all():
        raise TunerError(
            f"There is no winner to export as {format}, which needs {kind.needs}. "
            "Choose another format, or other trials."
        )
    with writing.writing_to(out := Path(out).expanduser()):
        python.check_replaceable(out)
        parts = _parts(rows, out, format)
    texts = {path: kind.render(part) for path, part in parts.items()}
    writing.write(texts)
    _warn_of_unverified(rows)
    return Exported(list(texts), rows, lists)


def _current(frame: pd.DataFrame) -> pd.DataFrame:
    """All rows that are not stale, ranked afresh."""
    frame = frame[~frame["stale"]]
    order, ranks = standings(frame)
    return frame.take(order).reset_index(drop=True).assign(rank=ranks)


def _parts(rows: pd.DataFrame, out: Path, format: str) -> dict[Path, pd.DataFrame]:
    """The rows of each file."""
    if (named := FORMATS[format].named) is not None:
        if out.is_file() or out.suffix == ".json":
            raise TunerError(f"Cannot export to {out}: {format} finds its files by their names. Name a folder.")
        return {out / name: part for name, part in named(rows).items()}
    if not FORMATS[format].one_workload:
        return {out: rows}
    parts = {out / name_for(list(map(str, key))): part for key, part in rows.groupby(GROUP, sort=False)}
    if out.is_dir():
        return parts
    if len(parts) == 1:
        return {out: rows}
    if out.suffix or out.exists():
        raise TunerError(
            f"Cannot export to {out}: a {format} file holds one workload on one gpu, and there are {len(parts)}. "
            "Choose one with --op, --workload and --gpu, or name a folder to get a file for each."
        )
    return parts


def _describe(frame: pd.DataFrame) -> str:
    if frame.empty:
        return "there are no trials"
    return f"no trial is both ok and current ({spell_counts(status_counts(frame))})"


def _warn_of_unverified(rows: pd.DataFrame) -> None:
    timed_by_a_sweep = rows["rank"].notna() & (rows["timing"] != "") & ~rows["imported"]
    for op in rows["op"][timed_by_a_sweep & (rows["reference"] == "")].unique():
        _log.warning("%s has no result to compare, so its exported configs are timed but not verified.", op)
