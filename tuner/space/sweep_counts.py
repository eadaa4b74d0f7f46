"""Count what the rules leave of a job's spaces, and what they reject."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from tuner.mistakes import mistakes_at
from tuner.op import Variant
from tuner.records import Skipped
from tuner.space import Space
from tuner.space.archs import Arch
from tuner.space.sweep_jobs import Job, spaces_of

MAX_KEYED_CONFIGS = 100_000
"""Distinct kernels cost a Python call for each config, so larger spaces go without that figure."""


@dataclass(frozen=True)
class Count:
    cartesian: int
    valid: int
    rejected: dict[str, int]
    """Configs by the first rule that they fail. With `valid` they add up to `cartesian`."""


@dataclass(frozen=True)
class SpaceCount(Count):
    why_empty: str | None
    distinct_kernels: int | None = None
    """How many of the valid configs are distinct kernels, where that is known without compiling."""


@dataclass(frozen=True)
class VariantCount:
    op: str
    workload: str
    variant: str
    count: SpaceCount


def count(space: Space, distinct_kernels: int | None = None) -> SpaceCount:
    rejected = {rule: n for rule, n in space.rejected.items() if n}
    return SpaceCount(space.cartesian, space.size, rejected, space.why_empty(), distinct_kernels)


def count_sum(counts: Iterable[Count]) -> Count:
    """The count of several spaces side by side."""
    cartesian, valid, rejected = 0, 0, Counter[str]()
    for each in counts:
        cartesian += each.cartesian
        valid += each.valid
        rejected.update(each.rejected)
    return Count(cartesian, valid, dict(rejected))


def count_product(outer: Count, inner: Count) -> Count:
    """The count of every pair of configs from two spaces, with the outer space's rules applied first."""
    rejected = Counter({rule: n * inner.cartesian for rule, n in outer.rejected.items()})
    rejected += Counter({rule: n * outer.valid for rule, n in inner.rejected.items()})
    return Count(outer.cartesian * inner.cartesian, outer.valid * inner.valid, dict(rejected))


def count_jobs(jobs: Sequence[Job], arch: Arch) -> list[VariantCount]:
    """Each variant on each workload where it applies. A space that several workloads share is counted once."""
    counts = []
    known: dict[Hashable, SpaceCount] = {}
    for job, workload, variant, space in spaces_of(jobs, arch):
        key = space.key, id(variant.kernel_key)
        if key not in known:
            with mistakes_at(job.place_of(workload)):
                known[key] = count(space, _distinct_kernels(variant, space, arch))
        counts.append(VariantCount(job.op.name, workload.name, variant.name, known[key]))
    return counts


def skipped_workloads(jobs: Sequence[Job], arch: Arch) -> list[Skipped]:
    """Those that have no meaning on the arch."""
    return [
        Skipped(job.op.name, workload.name, rejection.rule, rejection.reason)
        for job in jobs
        for workload in job.workloads
        if job.op.why and (rejection := job.op.why(workload, arch))
    ]


def _distinct_kernels(variant: Variant, space: Space, arch: Arch) -> int | None:
    if variant.kernel_key is None or space.size > MAX_KEYED_CONFIGS:
        return None
    return len({variant.kernel_key(config, arch) for config in space})
