"""The restricted grammar of rules: text becomes a tree of `Node`s, which is walked and never executed."""

from __future__ import annotations

import ast
import reprlib
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from tuner.errors import TunerError
from tuner.mistakes import suggest
from tuner.space.operations import COMPARISONS, OPERATIONS
from tuner.space.values import plain

MAX_LENGTH = 10_000
MAX_DEPTH = 100

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Not: "not",
    ast.And: "and",
    ast.Or: "or",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.In: "in",
    ast.NotIn: "not in",
}
_ARGUMENT_COUNTS = {"min": None, "max": None, "abs": 1, "cdiv": 2, "is_pow2": 1}
_GRAMMAR = (
    "use numbers, strings, names, + - * / // % ** & | ^ << >>, comparisons, in [...], and, or, not, "
    f"x if c else y, and the functions {', '.join(_ARGUMENT_COUNTS)}"
)


@dataclass(frozen=True, eq=False)
class Node:
    kind: str
    """"literal", "name", "list", "compare", "and", "or", "not", "if", or a key of `OPERATIONS`."""
    operands: tuple[Node, ...]
    detail: Any
    """A literal's value, a name, or the operators of a comparison."""
    names: frozenset[str]
    syntax: ast.expr

    @cached_property
    def text(self) -> str:
        return ast.unparse(self.syntax)


def parse_syntax(text: str, place: str) -> ast.expr:
    """Python's syntax tree for one expression, which may span lines."""
    if len(text) > MAX_LENGTH:
        raise TunerError(f"{place} has {len(text):,} characters, past the limit of {MAX_LENGTH:,}; shorten it")
    try:
        syntax = ast.parse(f"(\n{text}\n)", mode="eval").body
    except (SyntaxError, ValueError) as error:
        problem = error.msg if isinstance(error, SyntaxError) else str(error)
        raise TunerError(f"{place} is not a Python expression ({problem}); {_GRAMMAR}") from None
    except (RecursionError, MemoryError):
        raise _too_deep(place) from None
    if syntax.lineno == 1:  # it took in the bracket added above: the text is empty, has a comma, or closes the bracket
        raise TunerError(f"{place} is not one expression; check its commas and brackets")
    level: list[ast.AST] = [syntax]
    for _ in range(MAX_DEPTH):
        level = [child for parent in level for child in ast.iter_child_nodes(parent)]
        if not level:
            return syntax
    raise _too_deep(place)


def _too_deep(place: str) -> TunerError:
    return TunerError(f"{place} is nested more than {MAX_DEPTH} deep; split it up")


def to_node(syntax: ast.expr, place: str) -> Node:
    """Check a syntax tree against the grammar."""

    def over(kind: str, *operands: ast.expr) -> Node:
        return _node(kind, tuple(to_node(operand, place) for operand in operands), None, syntax)

    match syntax:
        case ast.Constant(value=int() | float() | str() as value):
            return _node("literal", (), plain(value, place), syntax)
        case ast.Name(id=name):
            return Node("name", (), name, frozenset([name]), syntax)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return over(_OPERATORS[type(op)], left, right)
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return over(_OPERATORS[type(op)], operand)
        case ast.BoolOp(op, values):
            return over(_OPERATORS[type(op)], *values)
        case ast.IfExp(test, body, orelse):
            return over("if", test, body, orelse)
        case ast.Compare(ops=ops) if all(type(op) in _OPERATORS for op in ops):
            return _comparison(syntax, place)
        case ast.Call(ast.Name(id=name), arguments, []):
            if name not in _ARGUMENT_COUNTS:
                raise TunerError(f"{place}: unknown function {name!r}; {suggest(name, _ARGUMENT_COUNTS)}")
            count = _ARGUMENT_COUNTS[name]
            if (len(arguments) != count) if count else (len(arguments) < 2):
                raise TunerError(f"{place}: {name} takes {count or '2 or more'} argument(s), not {len(arguments)}")
            return over(name, *arguments)
    raise TunerError(f"{place}: {reprlib.repr(ast.unparse(syntax))} is not allowed; {_GRAMMAR}")


def check_names(names: Set[str], known: Collection[str], place: str) -> None:
    if strangers := names - set(known):
        name = min(strangers)
        fix = f"write {name.title()}" if name in ("true", "false") else suggest(name, known)
        raise TunerError(f"{place}: unknown name {name!r}; {fix}")


def _node(kind: str, operands: tuple[Node, ...], detail: Any, syntax: ast.expr) -> Node:
    return Node(kind, operands, detail, frozenset[str]().union(*(operand.names for operand in operands)), syntax)


def _comparison(syntax: ast.Compare, place: str) -> Node:
    operators = tuple(_OPERATORS[type(op)] for op in syntax.ops)
    operands = [to_node(syntax.left, place)]
    for operator, right in zip(operators, syntax.comparators, strict=True):
        if operator in COMPARISONS:
            operands.append(to_node(right, place))
        elif isinstance(right, ast.List | ast.Tuple) and right is syntax.comparators[-1]:
            operands.append(_node("list", tuple(to_node(item, place) for item in right.elts), None, right))
        else:
            raise TunerError(f"{place}: {operator!r} must end its comparison with a list, as in A {operator} [1, 2]")
    return _node("compare", tuple(operands), operators, syntax)


def conjuncts(node: Node) -> list[Node]:
    """Conditions that all hold, in order, exactly when the node does. Each reads fewer names than the whole."""
    if node.kind == "and":
        return [part for operand in node.operands for part in conjuncts(operand)]
    if isinstance(node.syntax, ast.Compare):
        links = zip(pairwise(node.operands), node.detail, node.syntax.ops, strict=True)
        return [
            _node("compare", (a, b), (name,), ast.Compare(a.syntax, [op], [b.syntax])) for (a, b), name, op in links
        ]
    return [node]


def evaluate(node: Node, values: Mapping[str, Any]) -> Any:
    """The node's value for one value of each name. It raises one of `FAILURES` where Python would."""
    match node.kind:
        case "literal":
            return node.detail
        case "name":
            return values[node.detail]
        case "list":
            return [evaluate(item, values) for item in node.operands]
        case "not":
            return not evaluate(node.operands[0], values)
        case "if":
            test, body, orelse = node.operands
            return evaluate(body if evaluate(test, values) else orelse, values)
        case "and" | "or":
            for operand in node.operands:
                result = evaluate(operand, values)
                if bool(result) == (node.kind == "or"):
                    break
            return result
        case "compare":
            left = evaluate(node.operands[0], values)
            for operator, operand in zip(node.detail, node.operands[1:], strict=True):
                right = evaluate(operand, values)
                if operator not in COMPARISONS:
                    return (left in right) == (operator == "in")
                if not COMPARISONS[operator](left, right):
                    return False
                left = right
            return True
    return OPERATIONS[node.kind](*(evaluate(operand, values) for operand in node.operands))
