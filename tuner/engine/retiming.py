"""Timing again what was timed under other conditions than the rest of its workload."""

import time
from collections.abc import Iterator

from tuner.engine.ledger import Ledger
from tuner.measure.job import DISTURBED, Candidate
from tuner.measure.lab import Lab

_PASSES = 2
_PAST_THE_BUDGET = 10
"""This many disturbed trials, the fastest, are timed again even with no budget left."""


def retime_graphs(lab: Lab, ledger: Ledger, reference: Candidate | None) -> Iterator[Candidate]:
    """One call that cannot be captured puts the whole workload on eager timing, so that times compare."""
    for candidate, _ in ledger.timed():
        if ledger.trials[candidate].timing == "graph":
            ledger.amend(candidate, lab.measure(candidate, reference, best_us=0.0, eager=True))
            yield candidate


def retime_disturbed(
    lab: Lab, ledger: Ledger, reference: Candidate | None, eager: bool, deadline: float
) -> Iterator[Candidate]:
    """Stored trials too. It stops if the GPU stays disturbed, and leaves the rest to a later sweep."""
    is_quiet = False
    for _ in range(_PASSES):
        for number, candidate in enumerate(disturbed(ledger)):
            if (number >= _PAST_THE_BUDGET and time.monotonic() > deadline) or not (is_quiet or lab.await_quiet()):
                return
            outcome = lab.measure(candidate, reference, best_us=ledger.best_us, eager=eager)
            ledger.amend(candidate, outcome)
            is_quiet = not outcome.reason.startswith(DISTURBED)
            yield candidate


def disturbed(ledger: Ledger) -> list[Candidate]:
    """Fastest first."""
    return [each for each, _ in ledger.timed() if ledger.trials[each].reason.startswith(DISTURBED)]
