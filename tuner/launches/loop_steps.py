"""Which of a kernel's constants only say how much a loop does in one pass, read from its source.

Such a constant appears in this form and no other, so neither the grid nor the caller's buffers can depend on it:

    total = tl.zeros([STEP], tl.float32)
    for start in range(0, n, STEP):        # n is an argument
        offsets = start + tl.arange(0, STEP)
"""

from __future__ import annotations

import ast
from collections import Counter
from typing import Any

from tuner.measure import triton_api


def loop_steps(kernel: Any) -> dict[str, set[str]]:
    """Each such constant, with the arguments at which its loops stop."""
    body = ast.Module(triton_api.kernel_tree(kernel).body, [])
    stores = Counter(each.id for each in _names(body) if isinstance(each.ctx, ast.Store))
    arguments = {*kernel.arg_names} - stores.keys()
    loops: dict[str, list[tuple[ast.For, ast.Name, str]]] = {}
    for node in ast.walk(body):
        match node:
            case ast.For(ast.Name(), ast.Call(function, [ast.Constant(0), ast.Name(stop), ast.Name() as step])):
                if _is_named(function, "range") and {stop, step.id} <= arguments:
                    loops.setdefault(step.id, []).append((node, step, stop))
    return {
        name: {stop for _, _, stop in found}
        for name, found in loops.items()
        if _only_steps(body, name, {loop: step for loop, step, _ in found}, stores)
    }


def _only_steps(body: ast.Module, constant: str, loops: dict[ast.For, ast.Name], stores: Counter[str]) -> bool:
    """True if every use of the constant, of its range of lanes and of its loops' counters has the usual form."""
    usual, aliases = set(loops.values()), set[str]()

    def is_lanes(node: ast.expr) -> bool:
        match node:
            case ast.Call(function, [ast.Constant(0), ast.Name(name)]):
                return _is_named(function, "arange") and name == constant
            case ast.Subscript(value):
                return is_lanes(value)
        return isinstance(node, ast.Name) and node.id in aliases

    for node in ast.walk(body):
        match node:
            case ast.Assign([ast.Name(name) as alias], value) if is_lanes(value) and stores[name] == 1:
                aliases.add(name)
                usual.update([alias, *_names(value)])
            case ast.Call(function, [ast.List(sizes) | ast.Tuple(sizes), *_]) if _is_named(function, "zeros", "full"):
                usual.update(each for each in sizes if isinstance(each, ast.Name))
    watched = [each for each in _names(body) if each.id in {constant, *aliases}]
    for loop in loops:
        counter = ast.unparse(loop.target)
        watched += [each for each in _names(loop) if each.id == counter and each is not loop.target]
        for node in ast.walk(loop):
            match node:
                case ast.BinOp(ast.Name(name), ast.Add(), lanes) | ast.BinOp(lanes, ast.Add(), ast.Name(name)) if (
                    name == counter and is_lanes(lanes)
                ):
                    usual.update(_names(node))
    return usual.issuperset(watched)


def _names(node: ast.AST) -> list[ast.Name]:
    return [each for each in ast.walk(node) if isinstance(each, ast.Name)]


def _is_named(function: ast.expr, *names: str) -> bool:
    return ast.unparse(function).rpartition(".")[2] in names
