"""Exported winners, and the JSON file that holds them. Reading one runs no code and needs no pandas."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from tuner.errors import TunerError
from tuner.op import Workload
from tuner.reading import checked_document, read_at_most
from tuner.store.files import StrPath

FORMAT = "tile-tuner-winners"
VERSION = 1
"""Raised only when an older reader would misread a file. Readers skip keys that they do not know."""
MAX_BYTES = 2**28

KERNEL_DIGEST = "kernel_digest"
"""The option that marks a workload as a launch of one kernel."""

_Time = Annotated[float, Meta(ge=0, le=1e15)]  # The upper limit keeps out Infinity, which no time could exceed.
_REMAKE = "write it with `tuner export DIR --format json`"


class Winner(msgspec.Struct, frozen=True, kw_only=True):
    """One exported trial. The fields mean what the columns of a frame mean."""

    op: str
    workload: str
    options: dict[str, Any]
    variant: str
    gpu: str
    arch: str
    config: dict[str, int | float | bool | str]
    rank: Annotated[int, Meta(ge=1)] = 1
    time_us: _Time
    spread_us: _Time | None = None
    floor_us: _Time | None = None
    timing: str = ""
    reference: str = ""
    baseline: bool = False
    imported: bool = False
    source: str = ""
    torch_version: str = ""
    triton_version: str = ""

    @property
    def kernel(self) -> str:
        """The digest of the kernel's source, if this is a winner of `tuner.autotune` or `tuner.capture`."""
        return str(self.options.get(KERNEL_DIGEST, ""))

    def is_for(self, workload: Workload) -> bool:
        """Options say what a workload is, whatever its name. Where there are none, only the name can."""
        if self.options and workload.options:
            return json.dumps(self.options, sort_keys=True) == json.dumps(dict(workload.options), sort_keys=True)
        return self.workload == workload.name


class _File(msgspec.Struct):
    format: str
    version: int
    winners: list[Winner]


def dumps(winners: Sequence[Winner]) -> str:
    return json.dumps(msgspec.to_builtins(_File(FORMAT, VERSION, list(winners))), indent=2, ensure_ascii=False) + "\n"


def read(path: StrPath) -> list[Winner]:
    """The winners in a file, of which there is at least one."""
    try:
        document = checked_document(json.loads(read_at_most(Path(path).expanduser(), MAX_BYTES)), Path(path))
    except OSError as error:
        raise TunerError(f"cannot read {path}: {error.strerror}; name a file of winners, or {_REMAKE}") from None
    except TunerError:
        raise
    except (ValueError, RecursionError) as error:
        raise TunerError(f"{path} is not JSON: {error}; {_REMAKE}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise TunerError(f'{path} lacks "format": "{FORMAT}", so it is not a file of winners; {_REMAKE}')
    if isinstance(version := document.get("version"), int) and version > VERSION:
        raise TunerError(f"{path} has version {version}, and this release reads up to {VERSION}; upgrade tile-tuner")
    try:
        winners = msgspec.convert(document, _File).winners
    except msgspec.ValidationError as error:
        raise TunerError(f"{path}: {error}; correct that, or {_REMAKE}") from None
    if not winners:
        raise TunerError(f"{path} has no winners; {_REMAKE}")
    return winners
