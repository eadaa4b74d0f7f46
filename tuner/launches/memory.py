"""Where `tuner.autotune` keeps a kernel's trials, and the winners that another process reads in a millisecond."""

from __future__ import annotations

import contextlib
import fcntl
import logging
from collections.abc import Iterator
from pathlib import Path

from tuner import winners
from tuner.errors import TunerError
from tuner.launches.switches import folder_of
from tuner.store.files import StrPath
from tuner.winners import Winner
from tuner.writing import replacing

_log = logging.getLogger("tuner")


class Memory:
    def __init__(self, store: StrPath | None, kernel: str) -> None:
        self.folder = folder_of(kernel, store)
        self._winners = self.folder / "winners"

    def recall(self, digest: str) -> Winner | None:
        try:
            return winners.read(self._winners / f"{digest}.json")[0]
        except TunerError:
            return None

    def recall_all(self) -> list[Winner]:
        return [winner for path in self._winners.glob("*.json") if (winner := self.recall(path.stem))]

    def keep(self, digest: str, winner: Winner) -> None:
        try:
            with replacing(self._winners / f"{digest}.json") as draft:
                draft.write_text(winners.dumps([winner]), encoding="utf-8")
        except OSError as error:
            _log.warning("Cannot keep a winner in %s: %s.", self._winners, error.strerror)

    @contextlib.contextmanager
    def turn(self, digest: str) -> Iterator[Path | None]:
        """Waits while another process tunes the same thing. Gives the store, or None if it cannot be written."""
        with contextlib.ExitStack() as stack:
            store: Path | None = self.folder
            try:
                self._winners.mkdir(parents=True, exist_ok=True)
                fcntl.flock(stack.enter_context((self._winners / f"{digest}.lock").open("a")), fcntl.LOCK_EX)
            except OSError as error:
                _log.warning("Cannot write to %s: %s. Set TUNER_STORE to keep winners.", self.folder, error.strerror)
                store = None
            yield store
