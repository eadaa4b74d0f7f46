"""The units of time, as files spell them."""

from __future__ import annotations

from tuner.errors import TunerError

# "miliseconds" is how many published T4 files have it.
_SPELLINGS = {
    1e-3: ("ns", "nsec", "nanosecond", "nanoseconds"),
    1.0: ("us", "\N{GREEK SMALL LETTER MU}s", "usec", "microsecond", "microseconds"),
    1e3: ("ms", "msec", "millisecond", "milliseconds", "miliseconds"),
    1e6: ("s", "sec", "second", "seconds"),
}
UNITS = {spelling: size_us for size_us, spellings in _SPELLINGS.items() for spelling in spellings}


def microseconds(unit: str) -> float:
    """The size of a unit."""
    if (size_us := UNITS.get(unit.strip().casefold())) is None:
        raise TunerError(f"{unit!r} is not a unit of time. Use ns, us, ms or s.")
    return size_us


def settle(stated: str | None, given: str | None) -> float:
    """The size of the unit that a file states or, where it states none, of the caller's."""
    if not (unit := stated or given):
        raise TunerError("the time has no unit. Say which with --unit ns, us, ms or s.")
    size_us = microseconds(unit)
    if given and microseconds(given) != size_us:
        raise TunerError(f"the unit is {stated!r}, but --unit says {given!r}. Leave the option out.")
    return size_us
