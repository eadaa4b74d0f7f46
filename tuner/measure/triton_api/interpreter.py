"""A repair that Triton's interpreter needs for kernels that a GPU runs correctly."""

import functools
from importlib import import_module
from typing import Any


def keep_scalar_masks_boolean() -> None:
    """A comparison of scalars keeps its operands' type there, so spreading it gives a mask that Triton 3.9 refuses."""
    interpreter = import_module("triton.runtime.interpreter")
    splat = interpreter.InterpreterBuilder.create_splat

    @functools.wraps(splat)
    def create_splat(builder: Any, block: Any, scalar: Any) -> Any:
        if scalar.data.dtype == bool:
            scalar = interpreter.TensorHandle(scalar.data, interpreter.tl.int1)
        return splat(builder, block, scalar)

    interpreter.InterpreterBuilder.create_splat = create_splat
