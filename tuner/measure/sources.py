"""The user's source files that an op needs, for nodes that share no file system with this machine."""

from __future__ import annotations

import ast
import dis
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType

from tuner.measure.origins import local_folders
from tuner.measure.parcel import pack
from tuner.op import Op


def sources_of(ops: Iterable[Op]) -> dict[str, bytes]:
    """By their path below a folder of `sys.path`: the ops' modules and all that those import, unless installed."""
    functions = [each for op in ops for each in (op.inputs, op.reference, *(variant.fn for variant in op.variants))]
    pending = [each.partition(":")[0] for each in functions if isinstance(each, str)]
    pack(functions, lambda value: pending.extend(_modules_of(value)))
    seen, files = {"", "__main__"}, {}
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        pending.append(name.rpartition(".")[0])
        if (spec := _find(name)) and spec.origin and spec.origin.endswith(".py"):
            is_package = spec.submodule_search_locations is not None
            source = Path(spec.origin).read_bytes()
            files[name.replace(".", "/") + ("/__init__.py" if is_package else ".py")] = source
            pending += _imports(source, name if is_package else name.rpartition(".")[0])
    return files


def _modules_of(value: object) -> Iterator[str]:
    """For an object that travels in a pickle. A script's or a notebook's function has no module to read."""
    if isinstance(value, FunctionType | type):
        yield value.__module__ or ""
    elif isinstance(value, CodeType):
        module = ""
        for instruction in dis.get_instructions(value):
            if instruction.opname == "IMPORT_NAME":
                yield (module := instruction.argval)
            elif instruction.opname == "IMPORT_FROM":
                yield f"{module}.{instruction.argval}"


def _find(name: str) -> ModuleSpec | None:
    """Nothing is imported."""
    parts, folders, spec = name.split("."), local_folders(), None
    for part in parts if parts[0] != "tuner" else ():
        if (spec := PathFinder.find_spec(part, folders)) is None:
            return None
        folders = [] if spec.submodule_search_locations is None else list(spec.submodule_search_locations)
    return spec


def _imports(source: bytes, package: str) -> Iterator[str]:
    """Those inside functions too. `from a import b` gives `a.b`, which may be a module."""
    with suppress(SyntaxError):  # The worker that imports it says so.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    base = resolve_name("." * node.level + (node.module or ""), package)
                    yield from (f"{base}.{alias.name}" for alias in node.names)
