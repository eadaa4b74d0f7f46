"""Brent and Kung's order for a scan: about `2 * log2(slots)` steps, and at most two products a slot."""


def joins(slots: int) -> list[tuple[int, int, int]]:
    """Each step's `level, first, count`. The levels rise from 0, then fall.

    With `span = 2**level`, the `count` slots `first, first + 2 * span, ...` each take in the slot that is `span` before
    them, through that power of the matrix. Nothing flows from a later slot to an earlier one.
    """
    levels = range(slots.bit_length() - 1)
    steps = [(level, (2 << level) - 1) for level in levels] + [(level, (3 << level) - 1) for level in reversed(levels)]
    return [(level, first, len(range(first, slots, 2 << level))) for level, first in steps if first < slots]
