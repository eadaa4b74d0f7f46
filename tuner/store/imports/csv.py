"""Reads a CSV table of timings: a row for each config, a column for each parameter, and one for the time."""

from __future__ import annotations

import json
import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tuner.errors import TunerError
from tuner.mistakes import mistakes_at
from tuner.reading import checked_document
from tuner.store import tables
from tuner.store.columns import LEADING, TRAILING, parameter_of, to_text
from tuner.store.imports import sheet, units
from tuner.store.imports.outcomes import BLANK, NO_TIME, STATUSES, measured, status_of
from tuner.store.imports.sheet import Column

_UNIT = f"(?:_(?P<unit>{'|'.join(units.UNITS)}))?"
_TIME = re.compile(f"(?:(?:kernel|mean|median|avg|run)_)?(?:time|runtime|latency|duration){_UNIT}")
_COMPILE = re.compile(f"(?:compile|compilation)(?:_time)?{_UNIT}")
_FIELDS = (*LEADING, "status", "reason", "spread_us", "smem_bytes", "registers", "spills")
"""The columns that are not parameters in any table. A table of ours has all those of a frame."""
_OURS = {"op", "workload", "variant", "gpu", "status", "time_us"}
_REMARK = re.compile("(note|comment|remark)s?|timestamp|date")
_NOT_CARRIED = ("context", "recorded_at", "imported")
_NO_VALUE = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "inf", "infinity"}
_FLAGS = {"true": True, "false": False}
_MOST_VALUES = 20

_log = logging.getLogger(__name__)


def read(text: str, file: str, unit: str | None, ignore: Sequence[str]) -> pa.Table:
    found = sheet.read(text, file, lambda names: any(_TIME.fullmatch(_key(name)) for name in names))
    if found is None:
        raise TunerError(
            f"{file}: no header near the top has a column of times (it starts {text[:60]!r}). "
            "Name that column with its unit, such as time_us or time_ms."
        )
    columns = _without(found.columns, ignore, file)
    keys = {_key(column.name) for column in columns}
    ours = keys >= _OURS and not keys.isdisjoint(["options", "config"])
    if ours:
        _refuse_stale(columns)
    fields, times, compiles, parameters = _by_role(columns, ours, file)
    if len(times) != 1:
        raise TunerError(
            f"{file} needs one column of times, but has {[each.name for each in times]}. "
            "Use --ignore to leave out all but one."
        )
    mark = sheet.decimal_mark([*times, *compiles], found.delimiter)

    cells = {name: _field(name, column, mark, ours) for name, column in fields.items() if name != "config"}
    cells |= _outcomes(times[0], _size_us(times[0], _TIME, unit), mark, cells)
    for column in compiles[:1]:
        numbers = column.array(lambda text: _number(text, mark), pa.float64())
        cells["compile_s"] = pc.multiply(numbers, _size_us(column, _COMPILE, unit) / 1e6)
    cells |= _exact_configs(fields["config"], parameters) if "config" in fields else _configs(parameters, mark, file)

    return tables.from_columns(cells, BLANK)


def _key(name: str) -> str:
    """`Time (ms)` and `time_ms` are the same column."""
    return "_".join(re.findall(r"[^\W_]+", name.casefold()))


def _without(columns: list[Column], ignore: Sequence[str], file: str) -> list[Column]:
    names = [column.name for column in columns]
    for name in ignore:
        if name not in names:
            raise TunerError(f"--ignore: {file} has no column {name!r}. Choose from: {', '.join(names)}.")
    return [column for column in columns if column.name not in ignore]


def _refuse_stale(columns: list[Column]) -> None:
    """Imported rows are never stale, so a stale row of a saved frame would come back as a result."""
    for column in columns:
        if _key(column.name) == "stale" and (text := next((t for t in column.texts if _FLAGS.get(t.lower())), None)):
            raise TunerError(f"{column.place(text)}: the trial is stale. Remove such rows, as `tuner export` does.")


def _by_role(
    columns: list[Column], ours: bool, file: str
) -> tuple[dict[str, Column], list[Column], list[Column], dict[str, Column]]:
    """The columns that are fields of a trial, times, compile times and parameters."""
    fields: dict[str, Column] = {}
    parameters: dict[str, Column] = {}
    times, compiles = [], []
    # In a table of ours a parameter may be called `time` or `GPU`, so a column with the exact name goes first.
    exact = {column.name for column in columns} if ours else set()
    for column in columns:
        key = _key(column.name)
        if ours and (key not in (*LEADING, *TRAILING) or (key != column.name and key in exact)):
            home, name = parameters, parameter_of(_unguarded(column.name))
        elif _TIME.fullmatch(key):
            times.append(column)
            continue
        elif (match := _COMPILE.fullmatch(key)) and match.group() not in ("compile", "compilation"):
            compiles.append(column)
            continue
        elif not ours and key not in _FIELDS and not _REMARK.fullmatch(key):
            home, name = parameters, column.name
        # Another tool's spread need not be ours, so it must not make ties.
        elif key in tables.SCHEMA.names and key not in _NOT_CARRIED and (ours or key != "spread_us"):
            home, name = fields, key
        else:
            continue
        if home.setdefault(name, column) is not column:
            raise TunerError(f"{file} has the column {column.name!r} twice. Rename or remove one.")
    return fields, times, compiles, parameters


def _size_us(column: Column, pattern: re.Pattern[str], given: str | None) -> float:
    match = pattern.fullmatch(_key(column.name))
    stated = match["unit"] if match else None
    # Compile times may state a unit of their own beside times that take the caller's.
    with mistakes_at(f"{column.file}, column {column.name!r}"):
        return units.settle(stated, None if stated and pattern is _COMPILE else given)


def _unguarded(text: str) -> str:
    """Our export puts a quote before text that a spreadsheet would take for a formula."""
    return text.removeprefix("'")


def _number(text: str, mark: str) -> float | None:
    value = sheet.number(text, mark)
    if value is None and text.casefold() not in _NO_VALUE:
        raise ValueError(f"{text!r} is not a number with the decimal mark {mark!r}. Correct it, or empty the cell.")
    return value


def _flag(text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise ValueError(f"{text!r} must be true or false.")
    return _FLAGS[text.lower()]


def _object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise ValueError(f"{text[:80]!r} is not a JSON object. Restore the cell, or export the table again.")
    checked_document(value, "the cell")
    return value


def _field(name: str, column: Column, mark: str, ours: bool) -> pa.Array:
    def whole(text: str) -> int | None:
        value = _number(text, mark)
        if value is not None and not (value.is_integer() and 0 <= value < 2**63):
            raise ValueError(f"{text!r} must be a whole number, 0 or more.")
        return (0 if name == "samples" else None) if value is None else int(value)

    def amount(text: str) -> float | None:
        if (value := _number(text, mark)) is not None and not 0 <= value < math.inf:
            raise ValueError(f"{text!r} must be a finite number, 0 or more.")
        return value

    kind = tables.SCHEMA.field(name).type
    if name == "status":
        return column.array(lambda text: status_of(text or "ok"), pa.string())
    if name == "options":
        return column.array(lambda text: to_text(_object(text)), pa.string())
    if kind == pa.float64():
        return column.array(amount, kind)
    if kind in (pa.int64(), pa.bool_()):
        return column.array(whole if kind == pa.int64() else _flag, kind)
    return column.array(lambda text: (_unguarded(text) if ours else text) or getattr(BLANK, name), pa.string())


def _outcomes(column: Column, size_us: float, mark: str, cells: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """A row is ok only if it has a time and no status says otherwise. A failure's word may stand for the time."""

    def failure(text: str) -> str:
        status = STATUSES.get(text.casefold(), "ok")
        return "raised" if status == "ok" else status

    said = cells.get("status", pa.repeat("ok", len(column.codes)))
    said_ok = pc.equal(said, "ok")
    # Tools give a failed config any time, 0 and -1 among them, so only the others' cells are judged.
    judged = {column.texts[code] for code in column.codes.filter(said_ok).unique().to_pylist()}
    times = column.array(
        lambda text: measured(_number(text, mark)) if text in judged and text.casefold() not in STATUSES else None,
        pa.float64(),
    )
    untimed = pc.and_(said_ok, times.is_null())
    return {
        "time_us": pc.if_else(said_ok, pc.multiply(times, size_us), None),
        "status": pc.if_else(untimed, column.array(failure, pa.string()), said),
        "reason": cells.get("reason", pc.if_else(untimed, NO_TIME, "")),
    }


def _exact_configs(column: Column, shown: Mapping[str, Column]) -> dict[str, pa.Array]:
    """The parameters of a table of ours. Its `config` column has their types, and the other columns their order."""
    configs = column.parsed(_config)
    cells = {name: values.take(column.codes) for name, values in tables.config_columns(configs).items()}
    return {key: cells[key] for name in shown if (key := tables.PARAMETER + name) in cells} | cells


def _config(text: str) -> dict[str, Any]:
    config = _object(text)
    for name, value in config.items():
        if not isinstance(value, int | float | str):
            raise ValueError(f"{name!r} holds a list, an object or null. Make it text.")
    return config


def _configs(parameters: Mapping[str, Column], mark: str, file: str) -> dict[str, pa.Array]:
    """A column for each parameter, and the configs' text, put together column by column."""
    if not parameters:
        raise TunerError(f"{file} has times but no parameters. Add a column for each parameter.")
    cells, pieces = {}, {}
    for name, column in parameters.items():
        values = _values(column, mark)
        cells[tables.PARAMETER + name] = tables.parameter_column(values).take(column.codes)
        texts = ["" if value is None else f", {to_text(name)}: {to_text(value)}" for value in values]
        pieces[name] = pa.array(texts, pa.large_string()).take(column.codes)
        if len(values) > max(_MOST_VALUES, len(column.codes) / 2) and any(isinstance(each, float) for each in values):
            _log.warning("%s: %r is taken for a parameter. If it was measured, leave it out with --ignore.", file, name)
    nothing, start, end = (pa.scalar(text, pa.large_string()) for text in ("", "{", "}"))
    body = pc.binary_join_element_wise(*(pieces[name] for name in sorted(pieces)), nothing)
    return cells | {"config": pc.binary_join_element_wise(start, pc.utf8_slice_codeunits(body, 2), end, nothing)}


def _values(column: Column, mark: str) -> list[Any]:
    """The value of each distinct cell. Spreadsheets write 16.0 for 16, so a column of whole numbers holds ints."""
    numbers = {text: value for text in column.texts if (value := sheet.number(text, mark)) is not None}
    # Where every cell is like 64,128 they are pairs. Beside 512, the cell 1,024 is a number.
    if mark == "." and all("," in text for text in numbers):
        numbers = {}
    if numbers and (odd := next((text for text in column.texts if text and text not in numbers), None)):
        _log.warning("%s: %r is kept as text, though other cells are numbers.", column.place(odd), odd)
    whole = all(value.is_integer() for value in numbers.values())

    def value_of(text: str) -> Any:
        if text in numbers:
            return (int(text) if text.isdigit() else int(numbers[text])) if whole else numbers[text]
        if numbers and sheet.number(text, "." if mark == "," else ",") is not None:
            raise ValueError(f"{text!r} does not have the decimal mark {mark!r} of the times. Use one mark throughout.")
        return _FLAGS.get(text.lower(), text or None)

    return column.parsed(value_of)
