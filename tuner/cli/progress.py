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
from tuner.cli.tally import Tally, tally_for
from tuner.records import Event, Reused, Skipped, Trial

_LOG_EVERY_S = 10.0


class Progress:
    """The `progress` callback for one job. It keeps the tallies, and leaves a line behind for each workload."""

    def __init__(self, tallies: list[Tally], started: float) -> None:
        self._tallies = tallies
        self._started = started
        self._logged = time.monotonic()
        self._unlogged: dict[tuple[str, str], str] = {}
        """The latest line of each gpu and workload that has had news."""
        self._spinner = Spinner("line")
        # Live draws on a thread of its own, so it reads these strings and never the tally.
        self._lines = (f"{tallies[0].op}: starting", "")

    def __call__(self, event: Event) -> None:
        subject = event.trial if isinstance(event, Reused) else event
        tally = tally_for(subject.gpu, self._tallies)
        if not isinstance(event, Skipped) and subject.workload not in tally.workloads:
            self._log()
        tally.add(event)
        if isinstance(event, Skipped):
            return
        self._lines = self._describe(tally, subject.workload)
        self._unlogged[tally.gpu, subject.workload] = self._lines[0]
        if not stderr.is_terminal and time.monotonic() - self._logged > _LOG_EVERY_S:
            self._log()

    def of_new_trials(self, event: Event) -> None:
        if isinstance(event, Trial):
            self(event)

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

    def _describe(self, tally: Tally, name: str) -> tuple[str, str]:
        workload = tally.workloads[name]
        position = f"{workload.number}/{len(tally.planned) - len(tally.skipped)}"
        model = f" on {tally.gpu}" if len(self._tallies) > 1 else ""
        status = f"{position} {name}{model}: {len(workload.trials):,} of {workload.valid:,} tried"
        best = workload.best
        if best is None or best.time_us is None:
            return status, ""
        where = " on the CPU" if best.timing == "cpu" else ""
        return f"{status}, best {time_text(best.time_us)}{where}", f"{best.variant} {config_text(best.config)}"

    def _clock(self) -> str:
        return f"[{time.monotonic() - self._started:3.0f} s]"

    def _log(self) -> None:
        for line in self._unlogged.values():
            tell(f"{self._clock()} {line}")
            self._logged = time.monotonic()
        self._unlogged.clear()

    def _draw(self) -> Group:
        status, best = self._lines
        self._spinner.update(text=Text(f"{self._clock()} {status}"))
        return Group(self._spinner, Padding.indent(Text(best, style="dim"), 2))
