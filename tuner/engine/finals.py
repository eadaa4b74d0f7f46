"""The second timing of a workload's fastest configs, interleaved, which decides the winner."""

import time
from collections.abc import Collection

from tuner.engine.ledger import Ledger
from tuner.measure.job import Candidate
from tuner.measure.lab import Lab

_ALWAYS = 5
"""This many are timed again whatever their first time was: a burst of other load may have inflated it."""
_AT_MOST = 10
_CLOSE = 1.05
_HOPELESS_US = 100_000.0
"""No burst explains a loss this long, and timing it again would be slow."""
_HEATS = 3
_LONGEST_RACE_S = 2.0
_SHORTEST_RACE_S = 0.25


def run_finals(
    lab: Lab, ledger: Ledger, fresh: Collection[Candidate], reference: Candidate | None, eager: bool, deadline: float
) -> None:
    """Only `fresh` trials take part: a stored one is never run again."""
    raced: list[Candidate] = []
    for _ in range(_HEATS):
        timed = [(each, time_us) for each, time_us in ledger.timed() if each in fresh]
        # A config that missed the race leads only if the race ran slower than its own look did. It joins the next.
        if not timed or timed[0][0] in raced:
            return
        best_us = timed[0][1]
        finalists = [
            (each, time_us)
            for place, (each, time_us) in enumerate(timed)
            if time_us - best_us < _HOPELESS_US
            and (place < _ALWAYS or (place < _AT_MOST and time_us < _CLOSE * best_us) or _to_beat(ledger, each))
        ]
        seconds = min(_LONGEST_RACE_S, max(_SHORTEST_RACE_S, deadline - time.monotonic()))
        while finalists and isinstance(result := lab.race(finalists, reference, eager=eager, seconds=seconds), tuple):
            index, failure = result
            candidate, _ = finalists.pop(index)
            if not failure.uncapturable:
                ledger.amend(candidate, failure)
        if finalists and isinstance(result, list):
            raced = [each for each, _ in finalists]
            for candidate, outcome in zip(raced, result, strict=True):
                ledger.amend(candidate, outcome)


def _to_beat(ledger: Ledger, candidate: Candidate) -> bool:
    return candidate.config == ledger.entries[candidate.variant].variant.default
