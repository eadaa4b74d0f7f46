"""The second timing of a workload's fastest configs, interleaved and on one device, which decides the winner."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial

from tuner.engine.ledger import Ledger
from tuner.measure.job import DISTURBED, Candidate, Outcome
from tuner.measure.lab import Lab

_ALWAYS = 5
"""This many are timed again whatever their first time was: a burst of other load may have inflated it."""
_AT_MOST = 10
_CLOSE = 1.05
_OF_EACH_DEVICE = 2
_CARDS_DIFFER = 1.5
"""No two cards of a model are further apart."""
_HOPELESS_US = 100_000.0
"""No burst explains a loss this long, and timing it again would be slow."""
_HEATS = 3
_LONGEST_RACE_S = 2.0
_SHORTEST_RACE_S = 0.25


def run_finals(
    lab: Lab, ledger: Ledger, fresh: Collection[Candidate], reference: Candidate | None, eager: bool, deadline: float
) -> None:
    """A stored trial is run again only where the times come from several devices, and so cannot be compared."""
    trials = [ledger.trials[each] for each, _ in ledger.timed()]
    devices = {trial.device_id for trial in trials} - {""}
    is_mixed = len(devices) > 1
    # Stores that were copied together each bring finalists of their own.
    is_decided = is_mixed and trials[0].finalist and len({each.device_id for each in trials if each.finalist}) == 1
    if is_decided and not any(ledger.trials[each].time_us for each in fresh):
        return
    raced: list[Candidate] = []
    for _ in range(_HEATS + 2 * is_mixed):
        timed = [(each, time_us) for each, time_us in ledger.timed() if is_mixed or each in fresh]
        # A config that missed the race leads only if the race ran slower than its own look did. It joins the next.
        if not timed or timed[0][0] in raced:
            return
        seconds = min(_LONGEST_RACE_S, max(_SHORTEST_RACE_S, deadline - time.monotonic()))
        # The leader's device is likely the fastest, on which the finalists also stay ahead of the other configs.
        home = ledger.trials[timed[0][0]].device_id
        finalists = _finalists(ledger, timed, is_mixed)
        race = partial(lab.race, finalists, reference, eager=eager, seconds=seconds, device_id=home)
        outcomes = _outcomes(race, finalists, ledger)
        if outcomes and outcomes[0].reason.startswith(DISTURBED) and lab.await_quiet():
            outcomes = _outcomes(race, finalists, ledger)
        raced = [each for each, _ in finalists] if outcomes else []
        for candidate, outcome in reversed(list(zip(raced, outcomes, strict=True))):  # The leader marks the end.
            ledger.amend(candidate, outcome, finalist=True)


def _outcomes(
    race: Callable[[], list[Outcome] | tuple[int, Outcome]], finalists: list[tuple[Candidate, float]], ledger: Ledger
) -> list[Outcome]:
    """A finalist that fails is recorded and dropped from the list, and the others race again."""
    while finalists:
        if isinstance(result := race(), list):
            return result
        index, failure = result
        candidate, _ = finalists.pop(index)
        if not failure.uncapturable:
            ledger.amend(candidate, failure)
    return []


def _finalists(
    ledger: Ledger, timed: Sequence[tuple[Candidate, float]], is_mixed: bool
) -> list[tuple[Candidate, float]]:
    best_us = timed[0][1]
    ahead = Counter[str]()
    finalists = []
    for place, (candidate, time_us) in enumerate(timed):
        device = ledger.trials[candidate].device_id
        leads_its_device = is_mixed and ahead[device] < _OF_EACH_DEVICE and time_us < _CARDS_DIFFER * best_us
        ahead[device] += 1
        is_close = place < _ALWAYS or (place < _AT_MOST and time_us < _CLOSE * best_us)
        is_default = candidate.config == ledger.entries[candidate.variant].variant.default
        has_raced = is_mixed and ledger.trials[candidate].finalist  # So that all finalists end on one device.
        if has_raced or (time_us - best_us < _HOPELESS_US and (is_close or leads_its_device or is_default)):
            finalists.append((candidate, time_us))
    return finalists
