"""Reads the two JSON formats: T4 results and Kernel Tuner caches."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgspec
import pyarrow as pa
from msgspec import Struct, field

from tuner.errors import TunerError
from tuner.mistakes import mistakes_at
from tuner.reading import checked_document
from tuner.records import Status, Trial
from tuner.store import tables
from tuner.store.columns import to_text
from tuner.store.imports import units
from tuner.store.imports.outcomes import BLANK, NO_TIME, measured, status_of

T = TypeVar("T")
_Outcome: TypeAlias = tuple[Status, str, float | None]
"""A status, a reason and a time in microseconds."""

ABSENT = "-"
"""In a cache that we wrote, the value of a parameter that the config's variant lacks. It is repeated until no
config has it."""

_log = logging.getLogger(__name__)


class _Origin(Struct):
    """What our own exports add, under `tile_tuner`. Their configs may hold a `variant`."""

    op: str
    workload: str
    gpu: str
    arch: str
    variant: str | None
    options: dict[str, Any]
    absent: str = ABSENT


class _Measurement(Struct):
    name: str
    value: Any = None
    unit: str | None = None


class _Times(Struct):
    compilation_time: float | None = None
    compilation: float | None = None
    runtimes: list[Any] | None = None


class _Result(Struct):
    configuration: dict[str, Any]
    invalidity: str
    times: _Times = field(default_factory=_Times)
    measurements: list[_Measurement] = []


class _Metadata(Struct):
    timeunit: str | None = None


class _T4(Struct):
    results: list[_Result]
    metadata: _Metadata = field(default_factory=_Metadata)
    tile_tuner: _Origin | None = None


class _Entry(Struct):
    time: float | str | None = None
    failure: str | None = field(default=None, name="__error__")
    times: list[Any] | None = None
    compile_time: float | None = None


class _Cache(Struct):
    tune_params_keys: list[str]
    cache: dict[str, dict[str, Any]]
    device_name: str = ""
    kernel_name: str = ""
    problem_size: Any = None
    tile_tuner: _Origin | None = None


class _Row(NamedTuple):
    """What an entry says of its trial."""

    config: dict[str, Any]
    status: Status
    reason: str
    time_us: float | None
    samples: int
    compile_s: float | None


def read(text: str, place: str, unit: str | None) -> pa.Table:
    document = _parse(text, place)
    if re.search(r"\\u[dD]", text):  # Only such an escape can spell half a character.
        checked_document(document, place)
    if not (isinstance(document, dict) and ("cache" in document or "results" in document)):
        raise TunerError(
            f'{place} has neither the "results" of a T4 file nor the "cache" of Kernel Tuner. '
            "Give one of those, or a CSV table."
        )
    with mistakes_at(place):
        if "cache" in document:
            cache = _checked(document, _Cache)
            size = cache.problem_size
            workload = "x".join(map(str, size)) if isinstance(size, list) else str(size or "")
            blank = replace(BLANK, op=cache.kernel_name, workload=workload, gpu=cache.device_name)
            return _table(list(_cache_rows(cache, unit)), blank, cache.tile_tuner)
        results = _checked(document, _T4)
        return _table(list(_t4_rows(results, unit)), BLANK, results.tile_tuner)


def _table(rows: list[_Row], blank: Trial, origin: _Origin | None) -> pa.Table:
    columns = {name: [row[index] for row in rows] for index, name in enumerate(_Row._fields)}
    # A config holds no lists or nulls, so those become their JSON text.
    configs = [
        {name: each if isinstance(each, int | float | str) else to_text(each) for name, each in row.config.items()}
        for row in rows
    ]
    if origin is None:
        _make_whole(configs)
    else:
        blank = replace(
            blank, op=origin.op, workload=origin.workload, gpu=origin.gpu, arch=origin.arch, options=origin.options
        )
        columns["variant"] = [origin.variant or str(config.pop("variant", blank.variant)) for config in configs]
    return tables.from_columns(columns | tables.config_columns(configs), blank)


def _make_whole(configs: list[dict[str, Any]]) -> None:
    """As in a CSV table, a parameter whose numbers are all whole holds ints. 16.0 on one GPU is then 16 on another."""
    floats = {(name, value) for config in configs for name, value in config.items() if isinstance(value, float)}
    whole = {name for name, _ in floats} - {name for name, value in floats if not value.is_integer()}
    for name, config in product(whole, configs):
        if isinstance(config.get(name), float):
            config[name] = int(config[name])


def _parse(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if (document := _interrupted(text, error.pos)) is not None:
            _log.info("%s was interrupted. Its whole entries are imported.", place)
            return document
        raise TunerError(
            f"{place}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). Repair the file there."
        ) from None
    except (RecursionError, ValueError) as error:
        raise TunerError(f"{place} cannot be read as JSON: {error}. Give a T4 file or a Kernel Tuner cache.") from None


def _interrupted(text: str, broken_at: int) -> Any:
    """A cache whose writer was stopped after or within an entry, closed after its last whole entry."""
    # Damage that has further entries after it is no interruption.
    if "}" in text[broken_at:] or not (start := re.search(r'"cache"\s*:\s*\{', text)):
        return None
    with suppress(ValueError):
        return json.loads(text[: max(text.rfind("}") + 1, start.end())] + "}}")
    return None


def _checked(value: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise TunerError(f"{error}. Correct that entry.") from None


def _t4_rows(file: _T4, unit: str | None) -> Iterator[_Row]:
    for number, result in enumerate(file.results):
        with mistakes_at(f"results[{number}]"):
            outcome = _t4_outcome(result, file.metadata.timeunit, unit)
        times, compile_s = result.times, None
        compiled = times.compilation if times.compilation_time is None else times.compilation_time
        # A measurement's own unit does not apply to `times`.
        if compiled is not None and (times_unit := file.metadata.timeunit or unit):
            compile_s = compiled * units.microseconds(times_unit) / 1e6
        yield _Row(result.configuration, *outcome, len(times.runtimes or ()), compile_s)


def _t4_outcome(result: _Result, file_unit: str | None, unit: str | None) -> _Outcome:
    if status_of(result.invalidity) != "ok":
        return _failure(result.invalidity)
    time = next((each for each in result.measurements if each.name == "time"), None)
    if time is None:
        names = [each.name for each in result.measurements]
        raise TunerError(f'no measurement is named "time", only {names}. Give the time that name.')
    return _outcome(_checked({"time": time.value}, _Entry).time, units.settle(time.unit or file_unit, unit))


def _cache_rows(file: _Cache, unit: str | None) -> Iterator[_Row]:
    size_us = units.settle("ms", unit)
    for key, fields in file.cache.items():
        with mistakes_at(f"cache[{key!r}]"):
            entry = _checked(fields, _Entry)
            if missing := [name for name in file.tune_params_keys if name not in fields]:
                raise TunerError(f"there is no value for {missing[0]!r}. Add it, or remove the entry.")
            outcome = _outcome(entry.failure or entry.time, size_us)
        config = {name: fields[name] for name in file.tune_params_keys}
        if file.tile_tuner:
            config = {name: value for name, value in config.items() if value != file.tile_tuner.absent}
        compile_s = None if entry.compile_time is None else entry.compile_time * size_us / 1e6
        yield _Row(config, *outcome, len(entry.times or ()), compile_s)


def _outcome(time: float | str | None, size_us: float) -> _Outcome:
    """`time` may be the word for a failure."""
    if isinstance(time, str):
        return _failure(time)
    if (time := measured(time)) is None:
        return "raised", NO_TIME, None
    return "ok", "", time * size_us


def _failure(word: str) -> _Outcome:
    status = status_of(word)
    return "raised" if status == "ok" else status, f"the file says {word}", None
