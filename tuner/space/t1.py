"""Reads the space of a T1 file, the JSON in which auto-tuners exchange tuning problems."""

import ast
import json
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from tuner.errors import TunerError
from tuner.mistakes import mistakes_at, unknown
from tuner.reading import read_document
from tuner.space.expression import Node, check_names, evaluate, parse_syntax, to_node
from tuner.space.operations import FAILURES
from tuner.space.space import Space
from tuner.space.values import MAX_VALUES

_JSON_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}
_TYPES: dict[str, tuple[type[Any], ...]] = {
    "int": (int,),
    "uint": (int,),
    "float": (int, float),
    "bool": (int,),
    "string": (str,),
}


def read_t1(path: str | PathLike[str]) -> Space:
    """The parameters and conditions of a T1 file. Its kernel, search and budget are not read."""
    return space_from_t1(read_document(Path(path)), str(path))


def space_from_t1(document: object, place: str) -> Space:
    """The same, from parsed JSON. `place` starts every message."""
    with mistakes_at(place):
        section = _field(document, "ConfigurationSpace", dict)
        parameters: dict[str, list[Any]] = {}
        for number, entry in enumerate(_field(section, "TuningParameters", list), 1):
            with mistakes_at(f"TuningParameters, entry {number}"):
                name = _field(entry, "Name", str)
            if name in parameters:
                raise TunerError(f"parameter {name!r} is declared twice; remove one")
            with mistakes_at(f"parameter {name!r}"):
                parameters[name] = _values(entry)
        rules = []
        for number, entry in enumerate(_field(section, "Conditions", list) if "Conditions" in section else [], 1):
            with mistakes_at(f"Conditions, entry {number}"):
                rules.append(_field(entry, "Expression", str))
        return Space(parameters, rules)


def _field(entry: object, key: str, *kinds: type) -> Any:
    if not isinstance(entry, dict):
        raise TunerError(f"expected a JSON object with {key!r}, not {reprlib.repr(entry)}")
    if key not in entry:
        raise TunerError(f"{key!r} is missing; add it (found: {', '.join(entry) or 'nothing'})")
    if not isinstance(entry[key], kinds):
        raise TunerError(f"{key!r} must be {_JSON_KINDS[kinds[0]]}, not {json.dumps(entry[key])[:80]}")
    return entry[key]


def _values(entry: dict[str, Any]) -> list[Any]:
    kind, values = _field(entry, "Type", str), _field(entry, "Values", str, list)
    if kind not in _TYPES:
        raise unknown("Type", kind, _TYPES)
    if isinstance(values, str):
        place = f"Values {reprlib.repr(values)}"
        values = _ListReader(place).items(parse_syntax(values, place), {})
    for value in values:
        if not isinstance(value, _TYPES[kind]) or (kind == "uint" and value < 0):
            raise TunerError(f"{reprlib.repr(value)} is not of Type {kind!r}; change the value or the Type")
    return list(values)


class _ListReader:
    """Lists, `range`, `list`, `+` and comprehensions, around single values in the grammar of rules."""

    def __init__(self, place: str) -> None:
        self._place = place
        self._made = 0
        self._nodes: dict[ast.expr, Node] = {}

    def items(self, syntax: ast.expr, scope: Mapping[str, Any]) -> Sequence[Any]:
        match syntax:
            case ast.List(items) | ast.Tuple(items):
                return self._counted([self._value(item, scope) for item in items])
            case ast.BinOp(left, ast.Add(), right):
                return [*self.items(left, scope), *self.items(right, scope)]
            case ast.Call(ast.Name(id="list"), [argument], []):
                return self.items(argument, scope)
            case ast.Call(ast.Name(id="range"), arguments, []):
                ends = [self._value(argument, scope) for argument in arguments]
                try:
                    values = range(*ends)
                except FAILURES as error:
                    raise self._failed(syntax, error) from None
                return self._counted(values)
            case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops):
                return [self._value(item, inner) for inner in self._scopes(loops, scope)]
        raise TunerError(
            f"{self._place}: {reprlib.repr(ast.unparse(syntax))} is not a list; "
            "use [...], range(...), list(...), + or a comprehension"
        )

    def _scopes(self, loops: list[ast.comprehension], scope: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        loop, *inner_loops = loops
        if not isinstance(loop.target, ast.Name) or loop.is_async:
            raise TunerError(f"{self._place}: a comprehension must loop over one name, as in [2**i for i in range(4)]")
        for item in self.items(loop.iter, scope):
            inner = {**scope, loop.target.id: item}
            if all(self._value(condition, inner) for condition in loop.ifs):
                yield from self._scopes(inner_loops, inner) if inner_loops else [inner]

    def _value(self, syntax: ast.expr, scope: Mapping[str, Any]) -> Any:
        if syntax not in self._nodes:
            self._nodes[syntax] = to_node(syntax, self._place)
            check_names(self._nodes[syntax].names, scope, self._place)
        try:
            return evaluate(self._nodes[syntax], scope)
        except FAILURES as error:
            raise self._failed(syntax, error) from None

    def _counted(self, values: Sequence[Any]) -> Sequence[Any]:
        """Every item comes from a list or a range, so counting those bounds the work."""
        self._made += len(values[: MAX_VALUES + 1])
        if self._made > MAX_VALUES:
            raise TunerError(f"{self._place} goes through more than {MAX_VALUES:,} values; use shorter ranges")
        return values

    def _failed(self, syntax: ast.expr, error: Exception) -> TunerError:
        return TunerError(f"{self._place}: {ast.unparse(syntax)} cannot be evaluated ({error}); correct it")
