"""Progress on stderr: redrawn in place on a terminal, and a plain line now and then in a log."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live
from rich.padding import Padding
from rich.spinner import Spinner
from rich.text import Text

from tuner.cli.output import config_text, stderr, tell, time_text
from tuner.cli.tally import Tally, WorkloadTally
from tuner.records import Event, Reused, Skipped

_LOG_EVERY_S = 10.0


class Progress:
    """The `progress` callback for one job. It keeps the tally, and leaves a line behind for each workload."""

    def __init__(self, tally: Tally, started: float) -> None:
        self._tally = tally
        self._started = started
        self._logged = time.monotonic()
        self._workload: str | None = None
        self._spinner = Spinner("line")
        # Live draws on a thread of its own, so it reads these strings and never the tally.
        self._lines = (f"{tally.op}: starting", "")

    def __call__(self, event: Event) -> None:
        self._tally.add(event)
        if isinstance(event, Skipped):
            return
        workload = (event.trial if isinstance(event, Reused) else event).workload
        if workload != self._workload:
            self._log()
            self._workload = workload
        self._lines = self._describe(workload, self._tally.workloads[workload])
        if not stderr.is_terminal and time.monotonic() - self._logged > _LOG_EVERY_S:
            self._log()

    @contextmanager
    def shown(self) -> Iterator[None]:
        try:
            if stderr.is_terminal:
                with Live(console=stderr, get_renderable=self._draw, transient=True, redirect_stdout=False):
                    yield
            else:
                yield
        finally:
            self._log()

    def _describe(self, name: str, workload: WorkloadTally) -> tuple[str, str]:
        position = f"{len(self._tally.workloads)}/{len(self._tally.planned) - len(self._tally.skipped)}"
        status = f"{position} {name}: {len(workload.trials):,} of {workload.valid:,} tried"
        best = workload.best
        if best is None or best.time_us is None:
            return status, ""
        where = " on the CPU" if best.timing == "cpu" else ""
        return f"{status}, best {time_text(best.time_us)}{where}", f"{best.variant} {config_text(best.config)}"

    def _clock(self) -> str:
        return f"[{time.monotonic() - self._started:3.0f} s]"

    def _log(self) -> None:
        if self._workload is not None:
            tell(f"{self._clock()} {self._lines[0]}")
            self._logged = time.monotonic()

    def _draw(self) -> Group:
        status, best = self._lines
        self._spinner.update(text=Text(f"{self._clock()} {status}"))
        return Group(self._spinner, Padding.indent(Text(best, style="dim"), 2))
