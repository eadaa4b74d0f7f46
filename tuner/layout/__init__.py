"""Where a tensor's elements lie, and what they are. NumPy only."""

from tuner.layout.algebra import Layout
from tuner.layout.spec import TensorSpec

__all__ = ["Layout", "TensorSpec"]
