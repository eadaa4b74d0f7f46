"""The files of winners that are in effect in this process."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from tuner.store.files import StrPath
from tuner.winners import Winner, read


class Applied:
    """What one call of `apply` put into effect. As a context manager, it is undone at the end of the block."""

    def __init__(self, files: Sequence[Sequence[Winner]]) -> None:
        self.winners = tuple(winner for file in reversed(files) for winner in sorted(file, key=lambda each: each.rank))
        """The later file first, and each by rank."""

    def undo(self) -> None:
        """Take these winners out of effect. Those of other calls stay."""
        global state
        with _changing:
            state = state.after(tuple(each for each in state.applied if each is not self))
            _update_pins(self)

    def __enter__(self) -> Applied:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        gpus = dict.fromkeys(each.gpu for each in self.winners)
        return f"<Applied: {len(self.winners)} winners for {', '.join(gpus)}>"


@dataclass(frozen=True, eq=False)
class State:
    """Replaced whole at each change, so that a cache need only ask whether it is still the same object."""

    applied: tuple[Applied, ...] = ()
    """The latest first."""
    token: str = "0"
    """Counts the changes. `torch.compile` guards on a string, where it might make a number dynamic."""
    said: set[Hashable] = field(default_factory=set)
    """What has been logged, and how much of it about each op."""
    said_about: Counter[str] = field(default_factory=Counter)

    def after(self, applied: tuple[Applied, ...]) -> State:
        return State(applied, str(int(self.token) + 1))

    def winners(self) -> list[Winner]:
        """Where two are as good a match, the one that comes first here wins."""
        return [winner for each in self.applied for winner in each.winners]


state = State()
_changing = threading.Lock()


def apply(path: StrPath, *more: StrPath) -> Applied:
    """Put exported winners into effect for kernels, `tuner.tuned` and `tuner.lookup`. Nothing is tuned.

    Files add up, also over several calls, and the later one wins. If one cannot be read, none is applied.
    """
    global state
    applied = Applied([read(each) for each in (path, *more)])
    with _changing:
        state = state.after((applied, *state.applied))
        _update_pins(applied)
    return applied


def _update_pins(changed: Applied) -> None:
    """Only the winners of kernels need torch and Triton."""
    if any(each.kernel for each in changed.winners):
        from tuner.launches import pins

        pins.pin(state.winners())
