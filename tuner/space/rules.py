"""Rules as the user gave them, checked and cut into clauses that can each judge one config."""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, repeat
from typing import Any, NoReturn, TypeAlias

from tuner.errors import TunerError
from tuner.mistakes import suggest
from tuner.space.expression import Node, check_names, conjuncts, evaluate, parse_syntax, to_node
from tuner.space.values import Value, spell, to_dicts

Rule: TypeAlias = str | Callable[..., object]
Rules: TypeAlias = Mapping[str, Rule] | Iterable[Rule]
Columns: TypeAlias = Mapping[str, Iterable[Value]]
"""For each name, its value in one row after another. Each is read once, and may be endless."""

MAX_CONDITIONS = 2_000
"""In all the rules of a space. Each side of a top-level `and` is one."""


@dataclass(frozen=True)
class Rejection:
    rule: str
    reason: str


@dataclass(frozen=True, eq=False)
class ExpressionClause:
    """One of the conditions that a rule joins with `and`."""

    rule: str
    node: Node

    @property
    def names(self) -> frozenset[str]:
        return self.node.names

    def holds(self, values: Mapping[str, Value]) -> bool:
        return bool(evaluate(self.node, values))

    def numbers(self, values: Mapping[str, Value]) -> str:
        """The values that it reads, out of those of one config and the constants."""
        return spell({name: value for name, value in values.items() if name in self.node.names})

    def reason(self, values: Mapping[str, Value]) -> str:
        numbers = self.numbers(values)
        sides = self.node.operands if self.node.kind == "compare" else ()
        computed = [f"{side.text} is {evaluate(side, values)!r}" for side in sides if side.operands and side.names]
        if computed:
            return f"needs {self.node.text}, but {' and '.join(computed)} ({numbers})"
        return f"needs {self.node.text}, but {numbers or 'that is never so'}"


@dataclass(frozen=True, eq=False)
class FunctionClause:
    rule: str
    names: frozenset[str]
    """What it is known to read. A function of one dict may raise `Unread` for more."""
    calls: Callable[[Columns], Iterator[object]]
    """Its result for each row. A row that raises does not end the iterator."""

    def holds(self, values: Mapping[str, Value]) -> bool:
        return bool(next(self.calls({name: (value,) for name, value in values.items()})))

    def numbers(self, values: Mapping[str, Value]) -> str:
        """The values that it reads, out of those of one config and the constants."""
        names = set(self.names)
        while True:
            read = {name: value for name, value in values.items() if name in names}
            try:
                with suppress(Exception):
                    self.holds(read)
            except Unread as unread:
                names.add(unread.name)
            else:
                return spell(read)

    def reason(self, values: Mapping[str, Value]) -> str:
        return f"{self.rule} is false for {self.numbers(values) or 'every config'}"


Clause: TypeAlias = ExpressionClause | FunctionClause


class Unread(BaseException):
    """A function of one dict asked for a parameter that it had not read before. Its own `except` must not see this."""

    def __init__(self, name: str) -> None:
        self.name = name


def failure(clause: Clause, values: Mapping[str, Value], error: Exception) -> str:
    """What to say of a clause that raised."""
    numbers = clause.numbers(values) or "any config"
    return f"{_place(clause.rule)} cannot be evaluated for {numbers} ({type(error).__name__}: {error})"


def unguarded(clause: Clause, values: Mapping[str, Value], error: Exception) -> TunerError:
    return TunerError(
        f"{failure(clause, values, error)}; correct it, or put a rule that rejects these values before it"
    )


def named_rules(rules: Rules | Rule, earlier: Mapping[str, Rule]) -> dict[str, Rule]:
    """The earlier rules, then these. A name that is given replaces an earlier one; a name that is made never does."""
    named = dict(earlier)
    if isinstance(rules, Mapping):
        for name in rules:
            if not isinstance(name, str):
                raise TunerError(f"rules: {name!r} is not a name; use a string")
        return named | dict(rules)
    listed = rules if isinstance(rules, Iterable) and not isinstance(rules, str) else [rules]
    for rule in islice(listed, MAX_CONDITIONS + 1):
        name = stem = rule if isinstance(rule, str) else getattr(rule, "__name__", type(rule).__name__)
        copies = 1
        while name in named:
            copies += 1
            name = f"{stem} #{copies}"
        named[name] = rule
    return named


def to_clauses(name: str, rule: object, parameters: Collection[str], constants: Collection[str]) -> Sequence[Clause]:
    if isinstance(rule, str):
        check_names(names_in(name, rule), [*parameters, *constants], _place(name))
        return _expression_clauses(name, rule)
    if callable(rule):
        return [_function_clause(name, rule, parameters, constants)]
    raise TunerError(f"rules: {reprlib.repr(rule)} is not a rule; give an expression such as 'A <= B', or a function")


def names_in(name: str, expression: str) -> frozenset[str]:
    """The parameters and constants that a rule's expression reads."""
    return frozenset[str]().union(*(clause.names for clause in _expression_clauses(name, expression)))


@lru_cache(maxsize=512)  # An op makes a space of the same rules for each workload.
def _expression_clauses(name: str, expression: str) -> tuple[ExpressionClause, ...]:
    node = to_node(parse_syntax(expression, _place(name)), _place(name))
    return tuple(ExpressionClause(name, part) for part in conjuncts(node))


def _place(rule: str) -> str:
    return f"rule {rule if len(rule) <= 200 else rule[:200] + '...'!r}"


def _function_clause(
    name: str, function: Callable[..., object], parameters: Collection[str], constants: Collection[str]
) -> FunctionClause:
    known = [*parameters, *constants]
    try:
        arguments = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        raise TunerError(f"{_place(name)} does not show its arguments' names; wrap it in a lambda") from None
    positional: list[inspect.Parameter] = []
    keywords: list[str] = []
    for argument in arguments:
        if argument.kind is argument.VAR_POSITIONAL:
            if len(arguments) == 1:
                raise TunerError(f"{_place(name)} takes only *{argument.name}; name the parameters that it reads")
        elif argument.kind is argument.VAR_KEYWORD:
            if not argument.name.startswith("_"):
                keywords = [each for each in known if all(each != other.name for other in positional)]
        elif argument.name not in known and argument.default is argument.empty:
            unknown = TunerError(f"{_place(name)}: unknown name {argument.name!r}; {suggest(argument.name, known)}")
            others = (other for other in arguments if other is not argument)
            if any(other.default is other.empty or other.name in known for other in others):
                raise unknown
            return _dict_clause(name, function, parameters, known, unknown)
        elif argument.kind is not argument.KEYWORD_ONLY:
            positional.append(argument)
        elif argument.name in known:
            keywords.append(argument.name)

    def with_keywords(named: dict[str, Value], *values: Value) -> object:
        return function(*values, **named)

    def calls(columns: Columns) -> Iterator[object]:
        given = [columns.get(each.name, repeat(each.default)) for each in positional]
        if given and not keywords:
            return map(function, *given)
        return map(with_keywords, to_dicts({each: columns[each] for each in keywords}), *given)

    return FunctionClause(
        name, frozenset([*keywords, *(each.name for each in positional if each.name in known)]), calls
    )


def _dict_clause(
    name: str, function: Callable[..., object], parameters: Collection[str], known: Collection[str], unknown: TunerError
) -> FunctionClause:
    def calls(columns: Columns) -> Iterator[object]:
        return map(function, map(_WatchedConfig, to_dicts(columns), repeat(parameters), repeat(known)))

    # A first call, with no values to read, tells a function of a dict from one whose only argument is misspelt.
    try:
        FunctionClause(name, frozenset(), calls).holds({})
    except Unread as unread:
        return FunctionClause(name, frozenset([unread.name]), calls)
    except KeyError as error:
        key = str(error.args[0])
        raise TunerError(f"{_place(name)}: unknown name {key!r}; {suggest(key, known)}") from None
    except (TypeError, AttributeError) as error:
        raise unknown from error
    except Exception as error:
        raise TunerError(f"{_place(name)} cannot be evaluated ({type(error).__name__}: {error}); correct it") from error
    return FunctionClause(name, frozenset(), calls)


class _WatchedConfig(Mapping[str, Value]):
    """A config that reveals which names a function reads. Constants can be looked up, but are not among its keys."""

    __slots__ = ("_known", "_parameters", "_values")

    def __init__(self, values: Mapping[str, Value], parameters: Collection[str], known: Collection[str]) -> None:
        self._values, self._parameters, self._known = values, parameters, known

    def __getitem__(self, name: str) -> Value:
        try:
            return self._values[name]
        except KeyError:
            raise (Unread(name) if name in self._known else KeyError(name)) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __eq__(self, other: Any) -> bool:
        return dict(other) == dict(self)

    def __bool__(self) -> NoReturn:
        raise TypeError("a config is neither true nor false")

    def copy(self) -> dict[str, Value]:
        return dict(self)
