"""A sweep file for `tuner run`: spaces for kernels, by their names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tuner.errors import TunerError
from tuner.mistakes import mistakes_at
from tuner.reading import read_document
from tuner.space.sweep_file import Settings, find_file, parse_sweep_file
from tuner.space.values import Value, checked_parameters


@dataclass(frozen=True, kw_only=True)
class KernelSpec:
    place: str
    parameters: Mapping[str, Sequence[Value]]
    rules: Mapping[str, Any]
    constants: Mapping[str, Value]


def read_kernels(file_or_name: str) -> tuple[Settings, dict[str, KernelSpec]]:
    path = find_file(file_or_name)
    file = parse_sweep_file(read_document(path), str(path))
    specs: dict[str, KernelSpec] = {}
    for job in file.jobs:
        with mistakes_at(job.place):
            if job.kernel is None:
                raise TunerError('it names no kernel; add kernel = "name", or give the file to `tuner sweep`')
            if job.kernel in specs:
                raise TunerError(f"the kernel {job.kernel!r} has a space already; keep one")
            checked_parameters(job.parameters)
        specs[job.kernel] = KernelSpec(
            place=job.place, parameters=job.parameters, rules=job.rules, constants=job.constants
        )
    return file.settings, specs
