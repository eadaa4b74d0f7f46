"""Reads the two JSON formats: T4 results and Kernel Tuner caches."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import msgspec
import pyarrow as pa
from msgspec import Struct, field

from tuner.errors import TunerError
from tuner.reading import checked_document
from tuner.records import Status, Trial
from tuner.store import tables
from tuner.store.columns import LEADING, to_text
from tuner.store.imports import units
from tuner.store.imports.outcomes import BLANK, NO_TIME, measured, status_of

T = TypeVar("T")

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


def read(text: str, place: str, unit: str | None) -> pa.Table:
    document = _parse(text, place)
    if re.search(r"\\u[dD]", text):  # Only such an escape can spell half a character.
        checked_document(document, place)
    if isinstance(document, dict) and "cache" in document:
        trials = _cache_trials(_checked(document, _Cache, place), place, units.settle("ms", unit, place))
    elif isinstance(document, dict) and "results" in document:
        trials = _t4_trials(_checked(document, _T4, place), place, unit)
    else:
        raise TunerError(
            f'{place} has neither the "results" of a T4 file nor the "cache" of Kernel Tuner. '
            "Give one of those, or a CSV table."
        )
    return tables.from_trials(list(trials) if document.get("tile_tuner") else _with_whole_numbers(list(trials)))


def _with_whole_numbers(trials: list[Trial]) -> list[Trial]:
    """As in a CSV table, a parameter whose numbers are all whole holds ints. 16.0 on one GPU is then 16 on another."""
    floats = {(name, value) for each in trials for name, value in each.config.items() if isinstance(value, float)}
    whole = {name for name, _ in floats} - {name for name, value in floats if not value.is_integer()}

    def value_of(name: str, value: Any) -> Any:
        return int(value) if name in whole and isinstance(value, float) else value

    if not whole:
        return trials
    return [replace(each, config={name: value_of(name, each.config[name]) for name in each.config}) for each in trials]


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


def _checked(value: Any, kind: type[T], place: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise TunerError(f"{place}: {error}. Correct that entry.") from None


def _t4_trials(file: _T4, place: str, unit: str | None) -> Iterator[Trial]:
    for number, result in enumerate(file.results):
        where = f"{place}: results[{number}]"
        status = status_of(result.invalidity, where)
        time = next((each for each in result.measurements if each.name == "time"), None)
        if time is None and status == "ok":
            names = [each.name for each in result.measurements]
            raise TunerError(f'{where}: no measurement is named "time", only {names}. Give the time that name.')
        outcome = result.invalidity if time is None or status != "ok" else time.value
        size_us = units.settle(time.unit or file.metadata.timeunit, unit, where) if time and status == "ok" else 1.0
        compiled = result.times.compilation if result.times.compilation_time is None else result.times.compilation_time
        # Only the file's own unit applies to `times`.
        times_unit = file.metadata.timeunit or unit
        compile_s = (
            None if compiled is None or not times_unit else compiled * units.microseconds(times_unit, place) / 1e6
        )
        yield replace(
            BLANK,
            **_identity(result.configuration, file.tile_tuner),
            **_outcome(_checked(outcome, float | str | None, f"{where}: time"), size_us, where),  # type: ignore[arg-type]
            samples=len(result.times.runtimes or ()),
            compile_s=compile_s,
        )


def _cache_trials(file: _Cache, place: str, size_us: float) -> Iterator[Trial]:
    size = file.problem_size
    workload = "x".join(map(str, size)) if isinstance(size, list) else str(size or "")
    blank = replace(BLANK, op=file.kernel_name, workload=workload, gpu=file.device_name)
    for key, fields in file.cache.items():
        where = f"{place}: cache[{key!r}]"
        entry = _checked(fields, _Entry, where)
        if missing := [name for name in file.tune_params_keys if name not in fields]:
            raise TunerError(f"{where}: there is no value for {missing[0]!r}. Add it, or remove the entry.")
        config = {name: fields[name] for name in file.tune_params_keys}
        if file.tile_tuner:
            config = {name: value for name, value in config.items() if value != file.tile_tuner.absent}
        yield replace(
            blank,
            **_identity(config, file.tile_tuner),
            **_outcome(entry.failure or entry.time, size_us, where),
            samples=len(entry.times or ()),
            compile_s=None if entry.compile_time is None else entry.compile_time * size_us / 1e6,
        )


def _identity(values: Mapping[str, Any], origin: _Origin | None) -> dict[str, Any]:
    """A config holds no lists or nulls, so those become their JSON text."""
    config = {name: each if isinstance(each, int | float | str) else to_text(each) for name, each in values.items()}
    if origin is None:
        return {"config": config}
    variant = origin.variant or str(config.pop("variant", BLANK.variant))
    return {name: getattr(origin, name) for name in (*LEADING, "options")} | {"variant": variant, "config": config}


def _outcome(time: float | str | None, size_us: float, place: str) -> dict[str, Any]:
    """`time` may be the word for a failure."""
    if isinstance(time, str):
        status: Status = status_of(time, place)
        return {"status": "raised" if status == "ok" else status, "reason": f"the file says {time}"}
    if (time := measured(time, place)) is None:
        return {"status": "raised", "reason": NO_TIME}
    return {"time_us": time * size_us}
