"""Checks the keys and values that a user wrote against a typed description of them."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta

from tuner.errors import TunerError
from tuner.mistakes import suggest

Positive = Annotated[int, Meta(gt=0, description="a whole number above 0")]
NonNegative = Annotated[int, Meta(ge=0, description="a whole number, 0 or more")]
Flag = Annotated[bool, Meta(description="true or false")]

S = TypeVar("S", bound=msgspec.Struct)


def check_keys(table: object, known: Collection[str], place: str) -> dict[str, Any]:
    """The entries of a table that may have only the `known` keys. Keys that start with `_` are comments."""
    if not isinstance(table, Mapping):
        raise TunerError(f"{place}: got {table!r}; write a table with keys from {', '.join(known)}")
    entries = {key: value for key, value in table.items() if not key.startswith("_")}
    for key in entries:
        if key not in known:
            raise TunerError(f"{place}: unknown key {key!r}; {suggest(key, known)}")
    return entries


def read_value(value: object, kind: Any, place: str) -> Any:
    """Convert a value to `kind`: a `Literal`, or a type annotated with a description of what it takes."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        raise TunerError(f"{place} is {value!r}; write {_describe(kind)}") from None


def read_table(table: object, struct: type[S], place: str) -> S:
    """Convert a table to a struct whose fields `read_value` can read."""
    fields = {field.name: field for field in msgspec.structs.fields(struct)}
    entries = check_keys(table, fields, place)
    for name, field in fields.items():
        if field.required and name not in entries:
            raise TunerError(f"{place}: {name} is missing; write {_describe(field.type)}")
    return struct(**{key: read_value(value, fields[key].type, f"{place}: {key}") for key, value in entries.items()})


def as_options(struct: msgspec.Struct) -> dict[str, Any]:
    """A struct's fields as JSON values, so that they compare equal after a trip through a store."""
    return msgspec.json.decode(msgspec.json.encode(struct), type=dict[str, Any])


def _describe(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return "one of " + ", ".join(map(repr, get_args(kind)))
    return str(kind.__metadata__[-1].description)
