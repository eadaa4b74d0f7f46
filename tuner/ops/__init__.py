"""The built-in ops. Each loads at first use, and loads torch and Triton only in the workers that run it."""

from importlib import import_module
from pkgutil import iter_modules
from types import ModuleType

from tuner.errors import TunerError
from tuner.mistakes import suggest
from tuner.op import Op

OP_NAMES = tuple(module.name for module in iter_modules(__path__) if module.ispkg)
"""Each package in this folder is an op, and holds it as `OP`."""


def get_op(name: str) -> Op:
    """Look a built-in op up by the name that it has in the `op` column."""
    if name not in OP_NAMES:
        raise TunerError(f"unknown op {name!r}; {suggest(name, OP_NAMES)}")
    op: Op = import_module(f"{__name__}.{name}").OP
    return op


def __getattr__(name: str) -> ModuleType:
    if name not in OP_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
