"""Which of a kernel's constants say how much work one program of the grid does, read from its source."""

from __future__ import annotations

import ast
from typing import Any

from tuner.measure import triton_api
from tuner.measure.origins import is_platform

_PROGRAM = "program id"
_SCALING = (ast.Mult, ast.FloorDiv, ast.Div, ast.Mod, ast.LShift)


def tied_to_grid(kernel: Any, *, tiles_only: bool = False) -> set[str]:
    """The parameters that a program's id is multiplied or divided by, directly or through other values.

    It errs on the side of a tie: one is also assumed for whatever a callee gets along with a program's id. With
    `tiles_only` it is not, and a parameter must also be the length of a range, unlike one that only reorders programs.
    """
    tree = triton_api.kernel_tree(kernel)
    sources = {name: {name} for name in kernel.arg_names}

    def callee(node: ast.Call) -> Any:
        found: Any = kernel.fn.__globals__.get(node.func.id) if isinstance(node.func, ast.Name) else None
        return found if triton_api.is_kernel(found) and not is_platform(found.fn.__module__) else None

    def origin(node: ast.AST) -> set[str]:
        if isinstance(node, ast.Name):
            return sources.get(node.id, set())
        found = {name for child in ast.iter_child_nodes(node) for name in origin(child)}
        if not isinstance(node, ast.Call):
            return found
        name = ast.unparse(node.func)
        if "program_id" in name or (callee(node) and "program_id" in ast.unparse(triton_api.kernel_tree(callee(node)))):
            return found | {_PROGRAM}
        return found & {_PROGRAM} if name.endswith("load") else found

    assignments = [
        (name.id, _first_value(node.iter) if isinstance(node, ast.For) else node.value)
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.For)
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        for name in ast.walk(target)
        if isinstance(name, ast.Name)
    ]
    while grown := [
        (name, new) for name, value in assignments if value and (new := origin(value) - sources.get(name, set()))
    ]:
        for name, new in grown:
            sources[name] = sources.get(name, set()) | new

    tied: set[str] = set()
    lengths: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.BinOp | ast.AugAssign) and isinstance(node.op, _SCALING):
            pair = (node.left, node.right) if isinstance(node, ast.BinOp) else (node.target, node.value)
            one, other = map(origin, pair)
            if (_PROGRAM in one) != (_PROGRAM in other):
                tied |= other if _PROGRAM in one else one
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("range", "zeros", "make_block_ptr")):
            lengths |= origin(node)
        elif isinstance(node, ast.Call) and not tiles_only and callee(node) and _PROGRAM in origin(node):
            tied.update(*(each for argument in node.args if _PROGRAM not in (each := origin(argument))))
    return tied & lengths if tiles_only else tied


def _first_value(loop: ast.expr) -> ast.expr | None:
    """A counter from 0 is no program's id, wherever it stops."""
    if not isinstance(loop, ast.Call):
        return loop
    return loop.args[0] if len(loop.args) > 1 else None
