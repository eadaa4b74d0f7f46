"""Compiling the listed configs of many workloads at once. One workload's few would leave most cores idle."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tuner.measure.crew import Shift
from tuner.measure.job import Build, Candidate
from tuner.measure.lab import Lab


def build_ahead(shift: Shift, wanted: Sequence[tuple[Lab, Candidate]]) -> dict[str, dict[Candidate, Build]]:
    """The builds, by their workloads' names."""
    builds: dict[str, dict[Candidate, Build]] = {}
    with ThreadPoolExecutor(len(shift.crew.compilers) or 1) as threads:
        try:
            started = [threads.submit(lab.build_on_meta, candidate) for lab, candidate in wanted]
            for (lab, candidate), build in zip(wanted, started, strict=True):
                builds.setdefault(lab.job.workload.name, {})[candidate] = build.result()
        except BaseException:
            shift.cancel(running_too=True)
            raise
    return builds
