"""Repairs that Triton's interpreter needs for kernels that a GPU runs correctly."""

import functools
from importlib import import_module
from typing import Any


def repair_interpreter() -> None:
    interpreter = import_module("triton.runtime.interpreter")
    _keep_scalar_masks_boolean(interpreter)
    _let_scalars_bound_loops(interpreter)


def _let_scalars_bound_loops(interpreter: Any) -> None:
    """Triton 3.6 calls `int` on an array of one element, which NumPy refuses from 2.4 on."""
    patch = interpreter._patch_lang_tensor

    @functools.wraps(patch)
    def patch_tensor(tensor: Any, scope: Any) -> None:
        patch(tensor, scope)
        tensor.__index__ = lambda self: int(self.handle.data.item())  # The scope undoes this with its own.

    interpreter._patch_lang_tensor = patch_tensor


def _keep_scalar_masks_boolean(interpreter: Any) -> None:
    """A comparison of scalars keeps its operands' type there, so spreading it gives a mask that Triton 3.9 refuses."""
    splat = interpreter.InterpreterBuilder.create_splat

    @functools.wraps(splat)
    def create_splat(builder: Any, block: Any, scalar: Any) -> Any:
        if scalar.data.dtype == bool:
            scalar = interpreter.TensorHandle(scalar.data, interpreter.tl.int1)
        return splat(builder, block, scalar)

    interpreter.InterpreterBuilder.create_splat = create_splat
