"""What to try next."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeAlias

from tuner.errors import TunerError
from tuner.search.guided import GuidedSearch, Hedged
from tuner.search.in_order import InOrder, shuffled
from tuner.search.members import Members
from tuner.search.priors import Prior
from tuner.search.samplers import OptunaSearch, is_sampler, sampler_class
from tuner.space import Config

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

Choice: TypeAlias = "str | BaseSampler | None"

SMALL_SPACE = 48
"""The default search tries every member of a space this small: it would not stop before their end anyway."""

_OWN = ("default", "exhaustive", "random")


class Search(Protocol):
    """Proposes members of one space, each at most once. Several may be in flight, and results come in any order."""

    def ask(self) -> Config | None:
        """None when there is nothing to try until another result comes, or nothing at all."""

    def tell(
        self, config: Config, time_us: float | None, *, compile_s: float | None = None, free: bool = False
    ) -> None:
        """A member's time, or None if it failed. It need not have been proposed, and will not be from now on.

        `free` marks a duplicate, whose result cost nothing and is no news.
        """


def check_search(choice: object) -> None:
    if choice is None or is_sampler(choice):
        return
    if not isinstance(choice, str) or not (choice.lower() in _OWN or sampler_class(choice)):
        raise TunerError(
            f"unknown search {choice!r}; choose {', '.join(_OWN)}, or an Optuna sampler such as tpe, gp or nsgaii"
        )


def make_search(
    choice: Choice, space: Members, *, seed: int, stops: bool, priors: Callable[[], Sequence[Prior]] = tuple
) -> Search:
    """`stops` lets the default search end by itself. `priors` is called only by a search that uses them."""
    check_search(choice)
    name = choice.lower() if isinstance(choice, str) else choice or "default"
    if name == "exhaustive" or space.size < 2:
        return InOrder(iter(space))
    if name == "random" or (name == "default" and stops and space.size <= SMALL_SPACE):
        return InOrder(shuffled(space, seed))
    if name == "default":
        cold = GuidedSearch(space, seed=seed, stops=stops)
        known = priors()
        return Hedged(GuidedSearch(space, seed=seed, stops=stops, priors=known), cold) if known else cold
    return OptunaSearch(name, space, seed=seed)
