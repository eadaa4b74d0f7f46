"""Find a sweep file, read it and check its keys and types. Nothing that the file names is imported here."""

from __future__ import annotations

import json
import logging
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import msgspec

from tuner.errors import TunerError
from tuner.mistakes import mistakes_at, unknown
from tuner.op import Workload
from tuner.space.values import Config, Value

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to search. Each field is an argument of `tuner.sweep`."""

    budget: float | None = None
    trials: int | None = None
    search: str | None = None
    seed: int = 0
    timeout: float | None = None


@dataclass(frozen=True, kw_only=True)
class JobSpec:
    """One job as it is written: an op or a function, its workloads and what to search."""

    place: str
    """Where it is written, for messages."""
    name: str | None = None
    op: str | None = None
    function: str | None = None
    kernel: str | None = None
    inputs: str | None = None
    reference: str | None = None
    default: Config | None = None
    tolerance: float | None = None
    outputs: list[int | str] | None = None
    variants: list[str] | None = None
    workloads: list[Workload] = field(default_factory=list)
    parameters: Mapping[str, Sequence[Value]] = field(default_factory=dict)
    rules: Mapping[str, str] = field(default_factory=dict)
    constants: Mapping[str, Value] = field(default_factory=dict)


@dataclass(frozen=True)
class SweepFile:
    settings: Settings
    jobs: list[JobSpec]


_Text = Annotated[str, msgspec.Meta(min_length=1)]
_Tables = Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]
_SCALAR = "a number, a string, true or false"
_DURATION = 'a positive time, such as 45, "30s", "2m" or "1h"'
_FUNCTION = (_Text, 'a string such as "module:function" or "file.py:function"')

# Each key's type, and the words for it.
_SETTING_KEYS: dict[str, tuple[Any, str]] = {
    "budget": (float | str, _DURATION),
    "trials": (Annotated[int, msgspec.Meta(ge=1)], "a whole number, 1 or more"),
    "search": (_Text, 'the name of a search, such as "random"'),
    "seed": (Annotated[int, msgspec.Meta(ge=0)], "a whole number, 0 or more"),
    "timeout": (float | str, _DURATION),
}
_JOB_KEYS: dict[str, tuple[Any, str]] = {
    "name": (_Text, "a string"),
    "op": (_Text, 'a string such as "pooling" or "module:name"'),
    "function": _FUNCTION,
    "kernel": (_Text, "the name of a kernel's function"),
    "inputs": _FUNCTION,
    "reference": _FUNCTION,
    "default": (dict[str, Value], "a config, such as { BLOCK = 128 }"),
    "tolerance": (Annotated[float, msgspec.Meta(ge=0)], "a relative error, such as 1e-3"),
    "outputs": (list[int | str], 'a list of argument positions or names, such as [2] or ["out"]'),
    "variants": (Annotated[list[str], msgspec.Meta(min_length=1)], "a list of one or more variant names"),
    "workloads": (_Tables, "one or more tables, each under a [[workloads]] heading with double brackets"),
    "parameters": (dict[str, Any], "a table under a [parameters] heading"),
    "rules": (dict[str, Any] | list[_Text], "a table under a [rules] heading, or a list of expressions"),
    "constants": (dict[str, Any], "a table under a [constants] heading"),
}
_FILE_KEYS = {
    **_SETTING_KEYS,
    **_JOB_KEYS,
    "sweeps": (_Tables, "one or more tables, each under a [[sweeps]] heading with double brackets"),
}
# TOML gives a key to the last table opened, so a setting added at the end of a file would silently become an option.
_MISPLACED = ("budget", "trials", "search", "timeout")
_MOVE_UP = "move it above the job's first [heading]"
_CODE = re.compile(r"[^:]+:\w+")
_UNIT_SECONDS = {"": 1.0, "ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}


def shipped_files() -> dict[str, Path]:
    """The sweep files that come with the package, by name: inside it in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    folder = package / "spaces" if (package / "spaces").is_dir() else package.parent / "spaces"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def find_file(file_or_name: str) -> Path:
    """The file at this path, or else the shipped sweep file of this name."""
    try:
        path = Path(file_or_name).expanduser()
        if path.is_file():
            return path
    except (OSError, RuntimeError) as error:  # The second is for `~name` where there is no such user.
        raise TunerError(f"cannot look for {file_or_name!r} ({error}); check the path") from None
    shipped = shipped_files()
    name = file_or_name.removesuffix(".toml")
    if name in shipped:
        return shipped[name]
    if path.is_dir():
        raise TunerError(f"{file_or_name} is a folder; give a sweep file, or one of the names {', '.join(shipped)}")
    nearby = [str(each) for suffix in ("toml", "json") for each in path.parent.glob(f"*.{suffix}")]
    close = get_close_matches(file_or_name, [*shipped, *nearby], n=1)
    fix = f"did you mean {close[0]!r}?" if close else f"give a path, or one of the names {', '.join(shipped)}"
    raise TunerError(f"there is no file {file_or_name!r}; {fix}")


def parse_sweep_file(document: Mapping[str, Any], place: str) -> SweepFile:
    """Check a sweep file's keys and types. `place` starts every message."""
    with mistakes_at(place):
        top = _checked(document, _FILE_KEYS)
        given = {key: top.pop(key) for key in _SETTING_KEYS if key in top}
        given.update({key: seconds(given[key], key) for key in ("budget", "timeout") if key in given})
        settings = Settings(**given)
        tables = top.pop("sweeps", None)
        if tables is None:
            return SweepFile(settings, [_job(top, place)])
        if top:
            key = next(iter(top))
            raise TunerError(
                f"{key!r} is outside the [[sweeps]] tables; move it into one (their own tables have headings such as "
                "[[sweeps.workloads]] and [sweeps.parameters])"
            )
    jobs = []
    for number, table in enumerate(tables, 1):
        with mistakes_at(here := f"{place}, sweep {number}"):
            _refuse_settings(table, _SETTING_KEYS)
            jobs.append(_job(_checked(table, _JOB_KEYS), here))
    return SweepFile(settings, jobs)


def seconds(duration: float | str, key: str) -> float:
    """Read a duration such as `45`, `"30s"`, `"2m"` or `"1h30m"`. `key` is what a message calls it."""
    total = 0.0
    if isinstance(duration, str):
        number, unit = r"(\d+(?:\.\d*)?|\.\d+)\s*", r"(ms|min|s|m|h)\s*"
        text = duration.strip().lower()
        if re.fullmatch(f"{number}|(?:{number}{unit})+", text):
            total = sum(
                float(amount) * _UNIT_SECONDS[name] for amount, name in re.findall(f"{number}(?:{unit})?", text)
            )
    else:
        total = duration
    if not 0 < total < math.inf:
        raise TunerError(f"{key} must be {_DURATION}, not {duration!r}")
    return total


def _checked(table: Mapping[str, Any], keys: Mapping[str, tuple[Any, str]]) -> dict[str, Any]:
    for key in table:
        if key not in keys:
            raise unknown("key", key, keys)
    return {key: _typed(key, value, *keys[key]) for key, value in table.items()}


def _typed(key: str, value: Any, kind: Any, words: str) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        raise TunerError(f"{key} must be {words}, not {json.dumps(value, default=str, ensure_ascii=False)}") from None


def _refuse_settings(table: Mapping[str, Any], settings: Collection[str] = _MISPLACED) -> None:
    """No setting is a list, so a parameter may have a setting's name."""
    for key, value in table.items():
        if key in settings and not isinstance(value, list):
            raise TunerError(f"{key!r} applies to the whole file; move it to the top, above the first [heading]")


def _refuse_job_keys(options: Mapping[str, Any], job: Mapping[str, Any]) -> None:
    """Those that would change how results are verified, had they not been written under a later heading."""
    for key in ("function", "inputs", "reference"):
        if key not in job and isinstance(options.get(key), str) and _CODE.fullmatch(options[key]):
            raise TunerError(f"{key} = {options[key]!r} is under a [heading], where it has no effect; {_MOVE_UP}")
    default = options.get("default")
    if "default" not in job and isinstance(default, dict) and default.keys() & job.get("parameters", {}).keys():
        raise TunerError(f"default is under a [heading], where it has no effect; {_MOVE_UP}")
    if "tolerance" in options and "tolerance" not in job and "function" in job:
        logger.warning(
            "tolerance is under a [heading], so results are not verified by it. If they should be, %s.", _MOVE_UP
        )


def _job(table: dict[str, Any], place: str) -> JobSpec:
    if "op" in table and "function" in table:
        raise TunerError("it has both 'op' and 'function'; keep one, or give each a [[sweeps]] table of its own")
    if "kernel" in table and (extra := table.keys() - {"kernel", "parameters", "rules", "constants"}):
        raise TunerError(f"{min(extra)!r} has no meaning for a kernel, which its program launches; remove it")
    if not table.keys() & {"op", "function", "parameters"}:
        raise TunerError('there is nothing to tune; add op = "pooling", function = "module:function" or [parameters]')
    workloads = []
    for number, options in enumerate(table.get("workloads", ()), 1):
        with mistakes_at(f"workload {number}"):
            workloads.append(_workload(options))
    for options in (*table.get("workloads", ()), table.get("constants", {})):
        _refuse_job_keys(options, table)
    parts: dict[str, Any] = {
        "workloads": workloads,
        "parameters": _entries(table.get("parameters", {}), "parameter", list[Value], "a list, such as [64, 128]"),
        "rules": _rules(table.get("rules", {})),
        "constants": _entries(table.get("constants", {}), "constant", Value, _SCALAR),
    }
    return JobSpec(place=place, **table | parts)


def _entries(table: Mapping[str, Any], noun: str, kind: Any, words: str) -> dict[str, Any]:
    _refuse_settings(table)
    entries = {}
    for name, value in table.items():
        try:
            entries[name] = _typed(f"{noun} {name!r}", value, kind, words)
        except TunerError as error:
            hint = f"; if it is the job's {name}, {_MOVE_UP}" if name in _JOB_KEYS else ""
            raise TunerError(f"{error}{hint}") from None
    return entries


def _rules(written: Mapping[str, Any] | list[str]) -> dict[str, str]:
    if isinstance(written, list):
        return {expression: expression for expression in written}
    kind = _Text | Annotated[list[_Text], msgspec.Meta(min_length=1)]
    rules = _entries(written, "rule", kind, 'an expression in quotes, such as "BLOCK <= 1024", or a list of them')
    return {
        name: rule if isinstance(rule, str) else " and ".join(f"({part})" for part in rule)
        for name, rule in rules.items()
    }


def _workload(table: Mapping[str, Any]) -> Workload:
    _refuse_settings(table)
    options = {key: value for key, value in table.items() if key != "name"}
    for key, value in options.items():
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            raise TunerError(f"{key} = {value} cannot be stored; put dates, inf and nan in quotes") from None
    if "name" in table:
        return Workload(_typed("name", table["name"], *_JOB_KEYS["name"]), options)
    return Workload(",".join(f"{key}={_brief(value)}" for key, value in options.items()) or "default", options)


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return "x".join(map(_brief, value))
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
