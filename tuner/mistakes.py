"""The wording that messages about a user's mistakes share: where it is, and what was probably meant."""

import difflib
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tuner.errors import TunerError


def suggest(name: str, known: Iterable[str]) -> str:
    """The fix for a name that is not among those known."""
    by_lower_case = {each.lower(): each for each in known}
    if close := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return f"did you mean {by_lower_case[close[0]]!r}?"
    return f"the known names are {', '.join(by_lower_case.values())}" if by_lower_case else "no names are defined"


def unknown(kind: str, name: str, known: Iterable[str]) -> TunerError:
    return TunerError(f"unknown {kind} {name!r}; {suggest(name, known)}")


@contextmanager
def mistakes_at(place: str) -> Iterator[None]:
    """Put the place in front of any `TunerError` raised inside."""
    try:
        yield
    except TunerError as error:
        raise TunerError(f"{place}: {error}") from None


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """Any other exception inside becomes a `TunerError` that says where it was raised."""
    try:
        yield
    except TunerError:
        raise
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[2:][-1:]  # The first two frames are this and its caller.
        at = "".join(f" (at {frame.filename}, line {frame.lineno})" for frame in last)
        raise TunerError(f"{what} raised {type(error).__name__}: {error}{at}") from error
