"""With no reference and no default, the result that most configs agree on is taken as right."""

import threading
from collections import Counter
from collections.abc import Sequence

from tuner.measure.job import KEPT_EXPECTATIONS, Candidate, Outcome
from tuner.measure.lab import Lab

VOTERS = 32
NO_MAJORITY = "no result is given by more configs than any other; pass a reference or a default"


class Vote:
    def __init__(self, lab: Lab, passed: Sequence[Candidate], configs: int) -> None:
        """`passed` are stored trials that agreed with an earlier majority. They vote as one camp."""
        self._lab = lab
        self._turn = threading.Lock()
        """Two configs that voted at once could found two camps for one result."""
        self.incumbent = passed[0] if passed else None
        self._votes = Counter(passed[0] for _ in passed)
        """By the first config that gave each result."""
        self._most_votes = min(len(passed) + VOTERS, configs)

    def cast(self, candidate: Candidate, *, small: bool) -> Outcome | None:
        """Count a config's result, or give the failure that kept it from having one."""
        with self._turn:
            # Each leader's result is held in the worker's memory, so only the largest and the newest camps are kept.
            leaders = sorted(self._votes, key=self._votes.__getitem__)[::-1][: KEPT_EXPECTATIONS - 1]
            side = self._lab.side(candidate, leaders, small=small)
            if isinstance(side, Outcome):
                return side
            self._votes[[*leaders, candidate][side]] += 1
        return None

    @property
    def is_decided(self) -> bool:
        """True once the configs that have not voted could not change the winner."""
        counts = list(self._votes.values())
        first, second, *_ = sorted([*counts, 0, 0], reverse=True)
        return first > second + max(0, self._most_votes - sum(counts))

    def winner(self) -> Candidate | None:
        """None if no result has more votes than every other."""
        top = Counter(dict(self._votes)).most_common(2)  # A copy, as a late vote may be coming in.
        return top[0][0] if len(top) == 1 or (top and top[0][1] > top[1][1]) else None
