"""Compiling, verifying and timing, all in child processes. Importing this loads neither torch nor Triton."""

from tuner.measure.pool import shut_down, warm_up

__all__ = ["shut_down", "warm_up"]
