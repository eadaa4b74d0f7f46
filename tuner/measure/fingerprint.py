"""A digest of a function's code, its callees and the constants that they capture.

Comments, docstrings, blank lines and file names do not count. Python functions are read from their bytecode, which is
what runs even after the file has changed; kernels are read from the source that Triton holds.
"""

from __future__ import annotations

import ast
import contextlib
import dis
import enum
import functools
import hashlib
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
import triton.language as tl

from tuner.measure import triton_api
from tuner.measure.origins import is_installed, is_platform

_ATOMS = (type(None), bool, int, float, complex, str, torch.dtype, torch.device)


def fingerprint(root: object) -> str:
    return _digest(root, _parts)


def fingerprint_by_value(root: object) -> str:
    """What a worker finds for code that was sent by value, which may not be what its sender finds."""
    return _digest(root, _arriving_parts)


def _arriving_parts(value: Any) -> Iterable[object]:
    """cloudpickle rebuilds a class without the scope that it was defined in, unless it is an enum."""
    parts = list(_parts(value))
    if isinstance(value, type) and not isinstance(value, enum.EnumType) and not is_platform(value.__module__):
        module = sys.modules.get(value.__module__)
        if module is None or not is_installed(module) or "<locals>" in value.__qualname__:
            parts[0] = value.__name__
    return parts


def kernel_digest(kernel: Any) -> str:
    """Of a kernel's source, its callees' and their constants. It outlasts a new version of Python or of Triton."""
    return _digest(kernel, _lasting_parts)


def _lasting_parts(value: Any) -> Iterable[object]:
    if isinstance(value, tl.constexpr):
        return [value.value]
    if isinstance(value, tl.dtype):
        return [str(value)]
    fn = value.fn if triton_api.is_kernel(value) else value
    if isinstance(fn, FunctionType) and (fn is value or is_platform(fn.__module__)):
        return [fn.__name__]
    return _parts(value)


def _digest(root: object, parts_of: Callable[[Any], Iterable[object]]) -> str:
    digest = hashlib.sha256()
    seen: dict[int, tuple[int, object]] = {}
    pending = [root]
    while pending:
        value = pending.pop()
        if type(value) in _ATOMS:
            digest.update(f"{value!r};".encode(errors="backslashreplace"))
        elif isinstance(value, bytes | bytearray):
            digest.update(hashlib.sha256(value).digest())
        elif id(value) in seen:
            digest.update(f"@{seen[id(value)][0]};".encode())
        else:
            if not isinstance(value, tuple | frozenset | CodeType):  # Whether equal constants are shared is chance.
                seen[id(value)] = (len(seen), value)
            parts = list(parts_of(value))
            digest.update(f"({len(parts)}".encode())
            pending.extend(reversed(parts))
    return digest.hexdigest()[:16]


def _parts(value: Any) -> Iterable[object]:
    if isinstance(value, torch.Tensor):
        return [value.dtype, tuple(value.shape), value.stride(), value.storage_offset() * value.element_size() % 16]
    if type(value) in (tuple, list):
        return [type(value).__name__, *value]
    if type(value) in (set, frozenset):
        return sorted(value, key=repr)
    if type(value) is dict:
        return list(value.items())
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, CodeType):
        return _instructions(value)
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if triton_api.is_kernel(value):
        return _kernel_parts(value)
    if isinstance(value, FunctionType | type):
        return _definition_parts(value)
    if hasattr(type(value), "cache_info"):
        return [value.__wrapped__]
    if isinstance(value, property | staticmethod | classmethod):
        return [value.fget if isinstance(value, property) else value.__func__]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        return [type(value)]
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _definition_parts(value: FunctionType | type) -> list[object]:
    if isinstance(value, type):
        if is_platform(value.__module__):
            return [value.__module__, value.__qualname__]
        members = [(name, member) for name, member in vars(value).items() if callable(member) or name[:2] != "__"]
        return [value.__qualname__, *value.__bases__, *sorted(members, key=lambda member: member[0])]
    if is_platform(value.__globals__.get("__name__")):
        return [value.__module__, value.__qualname__, vars(value).get("__wrapped__")]
    codes = list(_nested(value.__code__))
    steps = [step for code in codes for step in _steps(code)]
    names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    attributes = {name for code in codes for name in code.co_names}
    # Our own code imports pandas only to show results. Its classes are vast, and hold values that vary by process.
    unread = ("pandas",) if (value.__module__ or "").partition(".")[0] == "tuner" else ()
    imported = []
    for step in steps:
        if step.opname == "IMPORT_NAME" and not is_platform(step.argval) and step.argval not in unread:
            package = value.__globals__.get("__package__")
            for name in (step.argval, f"{package}.{step.argval}"):
                with contextlib.suppress(Exception):
                    imported.append(import_module(name))
    return [value.__code__, *_captured(value, names, attributes, imported)]


def _kernel_parts(kernel: Any) -> list[object]:
    if is_platform(kernel.fn.__module__):
        return [kernel.fn.__module__, kernel.fn.__qualname__]
    tree = triton_api.kernel_tree(kernel)
    if ast.get_docstring(tree) is not None:
        del tree.body[0]
    nodes = list(ast.walk(tree))
    names = [node.id for node in nodes if isinstance(node, ast.Name) and node.id not in kernel.fn.__code__.co_varnames]
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    return [ast.unparse(tree), triton_api.kernel_options(kernel), *_captured(kernel.fn, names, attributes, [])]


def _captured(fn: FunctionType, names: list[str], attributes: set[str], imported: list[ModuleType]) -> list[object]:
    """The values that a function reads from outside itself, those reached through a module's name included."""
    values: list[object] = [fn.__defaults__, fn.__kwdefaults__, *imported]
    values += [fn.__globals__[name] for name in dict.fromkeys(names) if name in fn.__globals__]
    for cell in fn.__closure__ or ():
        with contextlib.suppress(ValueError):  # An empty cell.
            values.append(cell.cell_contents)
    opened: set[str] = set()
    for value in values:  # It grows on the way.
        if isinstance(value, ModuleType) and not is_platform(value.__name__) and value.__name__ not in opened:
            opened.add(value.__name__)
            values += [vars(value)[name] for name in sorted(attributes & vars(value).keys())]
    return values


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@functools.lru_cache(1024)
def _steps(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _instructions(code: CodeType) -> list[object]:
    steps = [step for step in _steps(code) if step.opname not in ("NOP", "EXTENDED_ARG")]
    parts: list[object] = [sys.version_info[:2], code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    for step in steps:
        if step.opcode in dis.hasjrel:
            parts += [step.opname, sum(other.offset < step.argval for other in steps)]
        else:
            parts += [step.opname, code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval]
    return parts
