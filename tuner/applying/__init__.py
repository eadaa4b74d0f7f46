"""Puts exported winners to work. `applied` and `choosing` load neither torch nor Triton."""
