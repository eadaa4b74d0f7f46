"""Sets archs against each other without timing anything: what is valid, and what each config needs."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import TypeAlias, TypeVar

import pandas as pd

from tuner.analysis.comparison import UNKNOWN
from tuner.analysis.duplicates import originals
from tuner.analysis.ranking import rank
from tuner.op import Op, Workload
from tuner.records import Funnel
from tuner.space import Config, Space
from tuner.space.archs import Arch
from tuner.space.sweep_jobs import applicable
from tuner.store.columns import to_text
from tuner.store.groups import WORKLOAD

Pair: TypeAlias = tuple[str, Config]
"""A variant's name and a config."""
_T = TypeVar("_T")

REJECTED = "rejected"
"""The status of a config that a rule keeps from being compiled for an arch."""
NEEDS = ["smem_bytes", "registers", "spills"]
_CONFIG = [*WORKLOAD, "variant", "config"]
_VALID = [*WORKLOAD, "arch", "enumerated", "valid"]
_OUTCOME = ["status", "reason", *NEEDS]
_DRAWN = 200
"""How many configs of a space are looked at, at least, to find some that every arch accepts."""


@dataclass(frozen=True, eq=False)
class Needs:
    valid: pd.DataFrame
    """The configs of each workload and arch, before and after the rules."""
    configs: pd.DataFrame
    """A row for each config and arch, with its status and what the compiler reported."""


def stored_needs(frame: pd.DataFrame, funnels: Sequence[Funnel], archs: Sequence[str]) -> Needs:
    """What current trials say. Each config has a row for each arch, `unknown` where it was not compiled."""
    baselines = set(frame[frame["baseline"]][["op", "variant"]].itertuples(index=False, name=None))
    # GPUs of one arch each have a funnel for the same space.
    latest = {
        (each.op, each.workload, each.arch, each.variant): each
        for each in sorted(funnels, key=lambda each: each.recorded_at)
        if each.arch in archs and (each.op, each.variant) not in baselines
    }
    counts = pd.DataFrame([vars(each) for each in latest.values()], columns=_VALID)
    rows = compiled_rows(frame)
    rows = rows[rows["arch"].isin(archs)]
    outcomes = rows[_OUTCOME].take(originals(rows, [*WORKLOAD, "gpu", "arch"])).reset_index(drop=True)
    outcomes["status"] = outcomes["status"].replace({"ok": "compiled", "abandoned": UNKNOWN})
    known = pd.concat([rows[[*_CONFIG, "arch"]].reset_index(drop=True), outcomes], axis=1)
    known = known[known["status"] != UNKNOWN].drop_duplicates([*_CONFIG, "arch"])
    wanted = known[_CONFIG].drop_duplicates().merge(pd.DataFrame({"arch": list(archs)}), how="cross")
    return Needs(counts.groupby(_VALID[:3], as_index=False).sum(), _filled(wanted, known))


def compiled_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """The trials of kernels that were compiled for an arch."""
    return frame[~frame["baseline"] & ~frame["arch"].isin(["cpu", ""])]


@dataclass(frozen=True)
class Plan:
    """The configs of one workload that are to be compiled for every arch."""

    op: Op
    workload: Workload
    pairs: Sequence[Pair]


def sample(op: Op, workload: Workload, archs: Sequence[Arch], size: int, seed: int = 0) -> Plan:
    """Up to `size` configs, the variants taking turns. Two in three are valid on every arch, where there are enough."""
    spaces = [_spaces(op, workload, arch) for arch in archs]
    drawn = _in_turns(
        [(variant, config) for config in space.sample(max(size, _DRAWN), seed)]
        for of_arch in spaces
        for variant, space in of_arch.items()
        if space
    )
    common: list[Pair] = []
    particular: list[Pair] = []
    for pair in _distinct(drawn):
        (particular if any(_why_not(pair, each) for each in spaces if each) else common).append(pair)
    return Plan(op, workload, list(_in_turns([common[::2], common[1::2], particular]))[:size])


def best_stored(op: Op, rows: pd.DataFrame, size: int) -> Plan:
    """Up to `size` configs from the trials of one workload: each GPU's winner, then each one's second, and so on."""
    workload = Workload(rows["workload"].iloc[0], json.loads(rows["options"].iloc[0]))
    rows = rows[rows["options"] == rows["options"].iloc[0]]
    ordered = pd.concat([rank(rows, size).sort_values("rank", kind="stable"), rows.head(size)])
    pairs = zip(ordered["variant"], map(json.loads, ordered["config"]), strict=True)
    return Plan(op, workload, _distinct(pairs)[:size])


def planned_needs(plans: Sequence[Plan], archs: Sequence[Arch], frame: pd.DataFrame) -> Needs:
    """What the rules say of the plans on each arch, and what compiling them gave in `frame`."""
    counts, wanted, rejected = [], [], []
    for plan in plans:
        op, workload = plan.op, plan.workload
        for arch in archs:
            spaces = _spaces(op, workload, arch)
            sizes = sum(each.cartesian for each in spaces.values()), sum(each.size for each in spaces.values())
            counts.append((op.name, workload.name, arch.name, *sizes))
            skipped = op.why and op.why(workload, arch)
            for variant, config in plan.pairs:
                wanted.append((op.name, workload.name, variant, to_text(config), arch.name))
                if reason := f"{skipped.rule}: {skipped.reason}" if skipped else _why_not((variant, config), spaces):
                    rejected.append((*wanted[-1], REJECTED, reason))
    built = stored_needs(frame, [], [arch.name for arch in archs]).configs
    known = pd.concat([pd.DataFrame(rejected, columns=[*_CONFIG, "arch", "status", "reason"]), built])
    configs = _filled(pd.DataFrame(wanted, columns=[*_CONFIG, "arch"]), known.drop_duplicates([*_CONFIG, "arch"]))
    return Needs(pd.DataFrame(counts, columns=_VALID), configs)


def _filled(wanted: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    key = dict.fromkeys([*_CONFIG, "arch"], object)
    filled = wanted.astype(key).merge(known.astype(key), how="left", on=list(key))
    return filled.assign(
        status=filled["status"].astype("string").fillna(UNKNOWN), reason=filled["reason"].astype("string").fillna("")
    )


def _spaces(op: Op, workload: Workload, arch: Arch) -> dict[str, Space]:
    return {variant.name: space for variant, space in applicable(op, workload, arch) if not variant.baseline}


def _why_not(pair: Pair, spaces: dict[str, Space]) -> str:
    variant, config = pair
    if variant not in spaces:
        return f"variant: {variant} does not apply"
    if config.keys() != spaces[variant].parameters.keys():
        return f"variant: {variant} has other parameters"
    rejection = spaces[variant].why(config)
    return f"{rejection.rule}: {rejection.reason}" if rejection else ""


def _distinct(pairs: Iterable[Pair]) -> list[Pair]:
    return list({(variant, to_text(config)): (variant, config) for variant, config in pairs}.values())


def _in_turns(lists: Iterable[Sequence[_T]]) -> Iterator[_T]:
    return (each for each in chain.from_iterable(zip_longest(*lists)) if each is not None)
