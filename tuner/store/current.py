"""Which records count: the latest of each trial, and the contexts that are not stale.

Later means a later `recorded_at` and, where those are equal, written later.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tuner.records import Funnel
from tuner.store import tables
from tuner.store.groups import GROUP, Indices, group_ids

_VARIANT = [*GROUP, "variant"]
_SETTING = [*_VARIANT, "arch", "context", "options"]


@dataclass(frozen=True)
class Records:
    trials: pa.Table
    """A row for each trial."""
    stale: NDArray[np.bool_]
    all_funnels: Sequence[Funnel]

    def funnels(self) -> list[Funnel]:
        """The latest funnels, less those whose trials are all stale."""
        key = [*_VARIANT, "context"]
        rows = self.trials.select(key).to_pandas().assign(stale=self.stale)
        all_stale = rows.groupby(key, observed=True)["stale"].all().to_dict() if self.stale.any() else {}
        return [each for each in _latest_funnels(self.all_funnels) if not all_stale.get(attrgetter(*key)(each))]


def latest_rows(ids: Indices, recorded_at: NDArray[np.float64]) -> Indices:
    """For each id from 0 up, the position of its latest row."""
    by_time = np.argsort(recorded_at, kind="stable")
    last = np.zeros(ids.max(initial=-1) + 1, np.intp)
    np.maximum.at(last, ids[by_time], np.arange(len(ids)))
    return by_time[last]


def latest_trials(table: pa.Table) -> pa.Table:
    """The latest record of each trial, in the place of its first."""
    return _latest_by(table, [*_VARIANT, "context", "imported"])


def news(added: pa.Table, stored: pa.Table) -> pa.Table:
    """The added rows that differ, in more than their date, from the latest stored record of their trial."""
    stored = latest_trials(stored.filter(pc.is_in(stored["op"], added["op"].cast(pa.string()).unique())))
    if not len(stored):
        return added
    names = [name for name in tables.SCHEMA.names if name != "recorded_at"]
    ids = group_ids(pa.concat_tables([stored.select(names), added.select(names)]).to_pandas(), names)
    return added.filter(~np.isin(ids[len(stored) :], ids[: len(stored)]))


def of(table: pa.Table, funnels: Sequence[Funnel]) -> Records:
    """What counts of all that was written."""
    table = latest_trials(table)
    stale = stale_rows(table, funnels)
    if len({funnel.arch for funnel in funnels if funnel.gpu == "cpu"}) > 1:
        # Sweeps with no GPU time the same Torch call once for each arch that they compile for. All of those contexts
        # are current, but they are one measurement.
        # A stale row gets a mark of its own, so that only current rows replace each other.
        marks = pa.array(np.where(stale, np.arange(len(stale)), -1))
        table = _latest_by(table.append_column("mark", marks), [*_VARIANT, "arch", "imported", "mark"])
        table, stale = table.drop_columns("mark"), table["mark"].to_numpy() >= 0
    return Records(table, stale, funnels)


def stale_rows(table: pa.Table, funnels: Sequence[Funnel]) -> NDArray[np.bool_]:
    """True where a later sweep had another context for the variant, or other options for the workload.

    Imported rows are never stale, and make no other row so.
    """
    own = ~table["imported"].to_numpy()
    stale = np.zeros(len(table), bool)
    settings = table.select([*_SETTING, "recorded_at"])
    stale[own] = _superseded(settings if own.all() else settings.filter(own), funnels)
    return stale


def _superseded(table: pa.Table, funnels: Sequence[Funnel]) -> NDArray[np.bool_]:
    rows = table.to_pandas()
    ids = group_ids(rows, _SETTING)
    last = latest_rows(ids, rows["recorded_at"].to_numpy())
    # From here on there is a row for each setting, of which there are few, oldest first.
    settings = rows.assign(position=rows.index).take(last).reset_index(drop=True)
    settings = settings.astype(dict.fromkeys(_SETTING, object)).sort_values(["recorded_at", "position"])

    confirmed = _confirmed(settings, _latest_funnels(funnels))
    # A variant that was dropped gets no later funnel. Its trials go stale with the options that they were measured on.
    options = confirmed.groupby(GROUP)["options"].transform("last")
    return ~np.isin(ids, confirmed.index[confirmed["options"] == options])


def change_nothing(added: Sequence[Funnel], table: pa.Table, funnels: Sequence[Funnel]) -> bool:
    """Whether a store would read the same without the added funnels."""
    both = [*funnels, *added]
    before, after = ([replace(each, recorded_at=0) for each in _latest_funnels(some)] for some in (funnels, both))
    return before == after and np.array_equal(stale_rows(table, funnels), stale_rows(table, both))


def _latest_by(table: pa.Table, key: list[str]) -> pa.Table:
    """The latest row of each config among the rows with one key."""
    groups = group_ids(table.select(key).to_pandas(), key)
    ids = group_ids(pd.DataFrame({"group": groups, "config": _config_ids(table, groups)}), ["group", "config"])
    latest = latest_rows(ids, table["recorded_at"].to_numpy())
    return table if len(latest) == len(table) else table.take(_keeping_times(table, ids, latest))


def _keeping_times(table: pa.Table, ids: Indices, latest: Indices) -> Indices:
    """One machine's `abandoned` or `duplicate` says nothing against another's measurement, so it does not replace it.

    The exception is a time that rests on a majority: being outvoted is recorded in that way.
    """
    status = table["status"].cast(pa.string())
    is_silent = pc.is_in(status, pa.array(["abandoned", "duplicate"])).to_numpy()
    verdicts = latest_rows(ids, np.where(is_silent, -np.inf, table["recorded_at"].to_numpy()))
    stands = pc.and_(pc.equal(status, "ok"), pc.not_equal(table["reference"].cast(pa.string()), "majority")).to_numpy()
    return np.where(is_silent[latest] & stands[verdicts], verdicts, latest)


def _config_ids(table: pa.Table, groups: Indices) -> Indices:
    """Numbers that, within a group, are equal exactly where the configs are.

    Comparing text is the slowest step of loading, so it is left to the rows that agree in their integer parameters.
    """
    digest = groups.astype(np.int64)
    for name in tables.parameters(table):
        if (column := table[tables.PARAMETER + name]).type == pa.int64():
            digest = digest * 1_000_003 + column.fill_null(0).to_numpy()
    alike = pd.Series(digest).duplicated(keep=False).to_numpy()
    ids = np.arange(len(table))
    ids[alike] = -1 - table["config"].filter(alike).combine_chunks().dictionary_encode().indices.to_numpy()
    return ids


def _target(gpu: str, arch: str) -> str:
    """With no GPU, each arch that was compiled for has a current context of its own."""
    return arch if gpu == "cpu" else ""


def _latest_funnels(funnels: Sequence[Funnel]) -> list[Funnel]:
    latest: dict[tuple[str, ...], Funnel] = {}
    for each in funnels:
        key = (each.op, each.workload, each.gpu, each.variant, _target(each.gpu, each.arch))
        if key not in latest or each.recorded_at >= latest[key].recorded_at:
            latest[key] = each
    return list(latest.values())


def _confirmed(settings: pd.DataFrame, funnels: Sequence[Funnel]) -> pd.DataFrame:
    """The settings whose context is current, in the order in which a funnel or a trial last said so."""
    named: dict[tuple[str, ...], dict[str, float]] = {}
    for each in funnels:
        named.setdefault((each.op, each.workload, each.gpu, each.variant), {})[each.context] = each.recorded_at
    rows = list(settings[[*_VARIANT, "arch", "context", "recorded_at"]].itertuples(index=False, name=None))
    # With no funnel, the context of the latest trial is current.
    tried = {
        (op, workload, gpu, variant, _target(gpu, arch)): {context: at}
        for op, workload, gpu, variant, arch, context, at in rows
    }
    confirmed_at = [
        (named.get((op, workload, gpu, variant)) or tried[op, workload, gpu, variant, _target(gpu, arch)]).get(context)
        for op, workload, gpu, variant, arch, context, _ in rows
    ]
    confirmed = settings.assign(confirmed_at=np.array(confirmed_at, float)).dropna(subset="confirmed_at")
    return confirmed.sort_values("confirmed_at", kind="stable")
