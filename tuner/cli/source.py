"""What FILE_OR_NAME stands for: a sweep file, a CK config or a T1 file. The built-in ops are joined in here."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path

from tuner.errors import TunerError
from tuner.mistakes import mistakes_at
from tuner.ops import get_op
from tuner.ops.pooling.ck import VARIANTS, CkConfig, is_ck_config, read_ck_config
from tuner.reading import read_document
from tuner.space.archs import DEFAULT_ARCH, Arch, get_arch
from tuner.space.sweep_file import JobSpec, Settings, find_file, parse_sweep_file
from tuner.space.sweep_jobs import Job, bare_job, build_jobs, spaces_of
from tuner.space.t1 import space_from_t1


@dataclass(frozen=True)
class Source:
    path: Path
    settings: Settings = field(default_factory=Settings)
    jobs: list[Job] = field(default_factory=list)
    ck: CkConfig | None = None
    """Set, in place of `jobs`, for a CK config."""

    def jobs_to_sweep(self, arch: Arch) -> list[Job]:
        """The jobs, once nothing is left in them that could stop the sweep half way."""
        from tuner.engine.checks import check_default

        jobs = self.jobs
        if self.ck is not None:
            spec = JobSpec(
                place=str(self.path),
                op="pooling",
                variants=list(VARIANTS),
                workloads=list(self.ck.workloads()),
                parameters=self.ck.parameters,
            )
            jobs = build_jobs([spec], self.path, arch, get_op)
        for job in jobs:
            if not job.has_function:
                raise TunerError(
                    f"{job.place} has a space but nothing to time; count it with `tuner space`, or write a sweep file "
                    'with function = "module:function"'
                )
        enumerated = set()
        for job, workload, variant, space in spaces_of(jobs, arch):
            with mistakes_at(job.place_of(workload)):
                if (key := space.key) not in enumerated:
                    space.why_empty()  # Only enumerating shows up a rule that cannot be evaluated.
                    enumerated.add(key)
                check_default(variant, space)
        return jobs


def arch_option(name: str | None, default: str = DEFAULT_ARCH) -> Arch:
    with mistakes_at("--arch"):
        return get_arch(default if name is None else name)


def read_source(file_or_name: str, arch: Arch) -> Source:
    """Read a file, and check the names in it on `arch`."""
    path = find_file(file_or_name)
    document, place = read_document(path), str(path)
    if path.suffix.lower() != ".json":
        file = parse_sweep_file(document, place)
        with redirect_stdout(sys.stderr):  # A module that defines an op may print as it is imported.
            return Source(path, file.settings, build_jobs(file.jobs, path, arch, get_op))
    if isinstance(document, dict) and "ConfigurationSpace" in document:
        return Source(path, jobs=[bare_job(path, space_from_t1(document, place))])
    if isinstance(document, dict) and is_ck_config(document):
        return Source(path, ck=read_ck_config(document, place))
    raise TunerError(
        f"{path} is neither a CK config, which has 'tile_config', nor a T1 file, which has 'ConfigurationSpace'; "
        "sweep files are TOML"
    )
