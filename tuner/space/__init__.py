"""Parameters, rules and the configs that pass them. NumPy only."""

from tuner.space.rules import Rejection
from tuner.space.space import Space
from tuner.space.values import Config, Value

__all__ = ["Config", "Rejection", "Space", "Value"]
