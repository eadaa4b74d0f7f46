"""What a sweep produces and a store keeps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Status: TypeAlias = Literal[
    "ok",
    "wrong",
    "compile_error",
    "too_large",
    "raised",
    "crashed",
    "out_of_memory",
    "timeout",
    "duplicate",
    "abandoned",
    "compiled",
]
UNJUDGED = ("duplicate", "abandoned", "compiled")
"""The statuses that are neither a time nor a failure."""


def spell_counts(statuses: Mapping[Any, int]) -> str:
    """Such as "3 ok, 1 wrong"."""
    return ", ".join(f"{count} {status}" for status, count in statuses.items())


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One config of one variant on one workload and gpu, with its outcome.

    A later record with the same op, workload, variant, gpu, context and config replaces an earlier one: that is how a
    finalist gets its second timing.
    """

    op: str
    workload: str
    variant: str
    gpu: str
    """The device's name, or "cpu" in a sweep with no GPU."""
    arch: str
    """What the config was compiled for, or "cpu" where it was timed on the CPU."""
    config: Mapping[str, int | float | bool | str]
    status: Status
    reason: str = ""
    time_us: float | None = None
    spread_us: float | None = None
    """Half the interquartile range of the samples."""
    samples: int = 0
    timing: str = ""
    """How it was timed: "graph", "eager" or "cpu"."""
    compile_s: float | None = None
    smem_bytes: int | None = None
    registers: int | None = None
    spills: int | None = None
    """Bytes of local memory that a thread uses."""
    error: float | None = None
    """The largest relative error that verification found."""
    reference: str = ""
    """What it was verified against: "reference", "default" or "majority"."""
    moved_bytes: int | None = None
    floor_us: float | None = None
    """The time of a plain copy that moves as many bytes, measured in the same way."""
    baseline: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    """The workload's options."""
    context: str = ""
    """A digest of all that must match for the trial to be reused."""
    source: str = ""
    """A digest of the variant's source, callees and captured constants."""
    launches: str = ""
    """A digest of the binaries and of how they are launched. Equal digests mean duplicates."""
    torch_version: str = ""
    triton_version: str = ""
    recorded_at: float = 0.0
    """Seconds since the epoch."""
    elapsed_s: float | None = None
    """Seconds from the start of the search on its workload to its first outcome."""
    imported: bool = False
    """It came from a file, and was neither verified nor timed by a sweep into this store."""
    device_id: str = ""
    """Tells apart the cards of one model: a digest of the UUID of the one that ran it last."""
    finalist: bool = False
    """Its time is from the finals, in which the fastest configs were timed in turns on one device."""


@dataclass(frozen=True, kw_only=True)
class Funnel:
    """What the rules left of one variant's space. Every sweep records one for each variant and workload.

    The latest funnel of a variant says which context is current: trials of other contexts are stale.
    """

    op: str
    workload: str
    variant: str
    gpu: str
    arch: str
    context: str
    enumerated: int
    rejected: Mapping[str, int]
    """Configs by the first rule that they fail."""
    valid: int
    recorded_at: float


@dataclass(frozen=True)
class Skipped:
    """A workload that has no meaning on the arch. It is reported, not stored."""

    op: str
    workload: str
    rule: str
    reason: str
    gpu: str = ""


@dataclass(frozen=True)
class Reused:
    """A stored trial that stands in for a new measurement."""

    trial: Trial


Event: TypeAlias = Funnel | Trial | Reused | Skipped
"""What a sweep tells its `progress` callback, as it happens."""
