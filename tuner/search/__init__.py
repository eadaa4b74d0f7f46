"""What to try next."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, TypeAlias

from tuner.errors import TunerError
from tuner.search.listed import InOrder, shuffled
from tuner.search.samplers import SAMPLERS, OptunaSearch, is_sampler
from tuner.space import Config, Space

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

Choice: TypeAlias = "str | BaseSampler | None"

_SMALL_SPACE = 512
_DEFAULT_TRIALS = 256


class Search(Protocol):
    """Proposes members of one space, each at most once. Several may be in flight, and results come in any order."""

    def ask(self) -> Config | None:
        """None when there is nothing to try until another result comes, or nothing at all."""

    def tell(self, config: Config, time_us: float | None) -> None:
        """A member's time, or None if it failed. It need not have been proposed, and will not be from now on."""


def check_search(choice: object) -> None:
    names = ["default", "exhaustive", "random", *SAMPLERS]
    if not (choice is None or is_sampler(choice) or (isinstance(choice, str) and choice.lower() in names)):
        raise TunerError(f"unknown search {choice!r}; choose one of {', '.join(names)}, or pass an Optuna sampler")


def make_search(choice: Choice, space: Space, *, seed: int, bounded: bool) -> Search:
    """`bounded` says that a budget or a number of trials will end the search."""
    check_search(choice)
    name = choice.lower() if isinstance(choice, str) else choice or "default"
    if name == "exhaustive":
        return InOrder(iter(space))
    if name == "random" or space.size < 2 or (name == "default" and space.size <= _SMALL_SPACE):
        return InOrder(shuffled(space, seed))
    if name == "default":
        return OptunaSearch("tpe", space, seed=seed, limit=None if bounded else _DEFAULT_TRIALS)
    return OptunaSearch(name, space, seed=seed)
