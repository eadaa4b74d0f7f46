"""Where a module comes from, which decides how its code travels to a worker and whether it is fingerprinted."""

import functools
import site
import sys
import sysconfig
from types import ModuleType

_PLATFORM = frozenset({"torch", "triton", "numpy", *sys.stdlib_module_names}) - {"__main__"}


def is_platform(module_name: str | None) -> bool:
    """True for Python, torch, Triton and NumPy, whose version stands for their source."""
    return (module_name or "").partition(".")[0] in _PLATFORM


def is_installed(module: ModuleType) -> bool:
    """True if a worker that imports this module by name is sure to get the same code."""
    names = vars(module)
    file = names.get("__file__")
    if names.get("__name__", "").partition(".")[0] in {"tuner", "torch", "triton", "numpy"}:
        return True
    if not isinstance(file, str):
        return names.get("__name__") != "__main__"
    return not file.endswith(".py") or file.startswith(_install_folders())


def local_modules() -> dict[str, ModuleType]:
    """The imported modules that a user may edit, reload or patch."""
    return {
        name: module
        for name, module in sys.modules.copy().items()
        if type(module) is ModuleType and vars(module).get("__name__") == name and not is_installed(module)
    }


def local_folders() -> list[str]:
    """The entries of `sys.path` that hold the user's own code."""
    return [entry for entry in map(str, sys.path) if not f"{entry}/".startswith(_install_folders())]


@functools.cache
def _install_folders() -> tuple[str, ...]:
    folders = {sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()}
    folders.update(entry for entry in map(str, sys.path) if entry.endswith(("site-packages", "dist-packages")))
    return tuple(f"{folder}/" for folder in folders)
