"""Locate the code that a sweep file names, without running it."""

from __future__ import annotations

import ast
import inspect
import symtable
import sys
from dataclasses import dataclass
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, find_spec
from pathlib import Path

from tuner.errors import TunerError
from tuner.mistakes import unknown
from tuner.op import Function


@dataclass(frozen=True)
class Code:
    """A name in a module that `sys.path` now reaches."""

    module: str
    name: str
    is_def: bool
    """Whether the source defines it with `def`. If not, only importing the module tells what it is."""

    def __str__(self) -> str:
        return f"{self.module}:{self.name}"

    def load(self) -> object:
        try:
            return getattr(import_module(self.module), self.name)
        except Exception as error:
            raise TunerError(f"importing {self} raised {type(error).__name__}: {error}") from None


def locate(written: str, folder: Path) -> Code:
    """Find "module:name" or "file.py:name" in `folder`, then in the working directory, then on `sys.path`.

    The folders go on `sys.path`, which is how the workers come to import the same module.
    """
    module, _, name = written.rpartition(":")
    if not module or not name.isidentifier():
        raise TunerError(f'{written!r} must have the form "module:function" or "file.py:function"')
    folders = list(dict.fromkeys([folder.resolve(), Path.cwd()]))
    looked_in = " or ".join(map(str, folders))
    _search_first(folders)
    if module.endswith(".py"):
        file = next((path for each in folders if (path := each / Path(module).expanduser()).is_file()), None)
        if file is None:
            raise TunerError(f"there is no file {module!r} in {looked_in}")
        _search_first([file.parent.resolve()])
        module = file.stem
        spec = _find_module(module)
        if spec is None or not spec.has_location or not file.samefile(str(spec.origin)):
            raise TunerError(f"`import {module}` does not give {file}; rename the file")
    elif (spec := _find_module(module)) is None:
        raise TunerError(f"there is no module {module!r} in {looked_in}, or among the installed packages")
    return Code(module, name, _is_def(spec, name))


def keywords_of(fn: Function) -> list[str] | None:
    """The arguments that a function takes by name. None if it takes any, or if only importing it would tell."""
    try:
        if isinstance(fn, str):
            return _written_keywords(*fn.split(":"))
        parameters = inspect.signature(fn, follow_wrapped=False).parameters.values()
    except (TypeError, ValueError, OSError, SyntaxError):  # Calling it will say what is wrong, if anything is.
        return None
    return None if any(each.kind is each.VAR_KEYWORD for each in parameters) else [each.name for each in parameters]


def _written_keywords(module: str, name: str) -> list[str] | None:
    if (spec := _find_module(module)) is None or not (spec.origin or "").endswith(".py"):
        return None
    tree = ast.parse(Path(str(spec.origin)).read_bytes())
    nodes = list(ast.walk(tree))
    defs = [each for each in nodes if isinstance(each, ast.FunctionDef) and each.name == name]
    is_assigned = any(isinstance(each, ast.Name) and each.id == name and type(each.ctx) is ast.Store for each in nodes)
    if len(defs) != 1 or defs[0] not in tree.body or is_assigned or defs[0].decorator_list or defs[0].args.kwarg:
        return None
    return [each.arg for each in (*defs[0].args.args, *defs[0].args.kwonlyargs)]


def _search_first(folders: list[Path]) -> None:
    first = [str(folder) for folder in folders]
    sys.path[:] = [*first, *(entry for entry in sys.path if entry not in first)]
    invalidate_caches()


def _find_module(module: str) -> ModuleSpec | None:
    """As `find_spec`, which would import the packages above a dotted name."""
    top, *inner = module.split(".")
    try:
        spec = find_spec(top)
    except ValueError:
        return None
    for part in inner:
        if spec is None or spec.submodule_search_locations is None:
            return None
        spec = PathFinder.find_spec(part, list(spec.submodule_search_locations))
    return spec


def _is_def(spec: ModuleSpec, name: str) -> bool:
    """Raises where the source shows that the module has no such name."""
    if spec.origin is None or not spec.origin.endswith(".py"):
        return False
    try:
        source = decode_source(Path(spec.origin).read_bytes())
        table = symtable.symtable(source, spec.origin, "exec")
    except SyntaxError as error:
        raise TunerError(f"{spec.origin}, line {error.lineno}: {error.msg}") from None
    except (OSError, UnicodeDecodeError) as error:
        raise TunerError(f"cannot read {spec.origin}: {error}") from None
    bound = {each.get_name(): each for each in table.get_symbols() if each.is_assigned() or each.is_imported()}
    if name in bound:
        return any(isinstance(scope, symtable.Function) for scope in bound[name].get_namespaces())
    if "__getattr__" in bound or "import *" in source:
        return False
    raise TunerError(f"{spec.origin}: {unknown('name', name, bound)}")
