"""Questions to ask of a frame of trials. Each is a pure function that needs no GPU."""

from tuner.analysis.ranking import rank, winners

__all__ = ["rank", "winners"]
