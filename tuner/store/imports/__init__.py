"""Reads the timings that other tools recorded: T4 results, Kernel Tuner caches and CSV tables."""

from __future__ import annotations

import gzip
import logging
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from tuner.errors import TunerError
from tuner.mistakes import mistakes_at
from tuner.reading import read_at_most
from tuner.records import Trial
from tuner.store import current, tables
from tuner.store.files import StrPath
from tuner.store.imports import csv, documents
from tuner.store.imports.units import microseconds
from tuner.store.writer import Store

__all__ = ["Imported", "import_file", "read"]

MAX_BYTES = 2**30
"""The most that a file may hold once it is unpacked."""

_SUFFIXES = (".gz", ".csv", ".tsv", ".txt", ".json", ".t4")
_NAMES = ("op", "workload", "gpu")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Imported:
    """What a file held."""

    trials: int
    added: int
    """How many of them the store did not have."""
    statuses: dict[str, int]
    ops: list[str]
    workloads: list[str]
    gpus: list[str]
    parameters: list[str]


def import_file(
    file: StrPath,
    out: StrPath,
    *,
    gpu: str | None = None,
    op: str | None = None,
    workload: str | None = None,
    unit: str | None = None,
    ignore: Sequence[str] = (),
) -> Imported:
    """Adds a file's trials to the store `out`, marked as imported: all of them, or none.

    Names default to what the file says, then to its name. `unit` is for times whose unit the file does not state, and
    `ignore` names the columns of a CSV table that are not parameters.
    """
    table, guessed_gpu = _table(file, {"op": op, "workload": workload, "gpu": gpu}, unit, ignore)
    if guessed_gpu:
        _log.info("The file names no gpu, so it is called %r. Name it with --gpu.", guessed_gpu)
    with Store(out) as store:
        added = store.add_table(table)
    statuses = {each["values"]: each["counts"] for each in table["status"].value_counts().to_pylist()}
    ops, workloads, gpus = (table[name].unique().to_pylist() for name in _NAMES)
    return Imported(len(table), added, statuses, ops, workloads, gpus, tables.parameters(table))


def read(
    file: StrPath,
    *,
    gpu: str | None = None,
    op: str | None = None,
    workload: str | None = None,
    unit: str | None = None,
    ignore: Sequence[str] = (),
) -> list[Trial]:
    """The trials that `import_file` would store, in the file's order."""
    table, _ = _table(file, {"op": op, "workload": workload, "gpu": gpu}, unit, ignore)
    return tables.to_trials(table)


def _table(
    file: StrPath, given: dict[str, str | None], unit: str | None, ignore: Sequence[str]
) -> tuple[pa.Table, str | None]:
    """The trials, and the gpu's name if nothing gave it."""
    path = Path(file).expanduser()
    if unit is not None:
        with mistakes_at("--unit"):
            microseconds(unit)
    for name, value in given.items():
        if value is not None and not value.strip():
            raise TunerError(f"--{name} is {value!r}. Give a name, or leave the option out.")
    text = _text(path)
    if ".json" not in path.suffixes and not text.lstrip().startswith(("{", "[")):
        table = csv.read(text, str(path), unit, ignore)
    elif ignore:
        raise TunerError(f"{path} is JSON and lists its parameters itself. Leave out --ignore, which is for CSV.")
    else:
        table = documents.read(text, str(path), unit)
    if not len(table):
        raise TunerError(f"{path} holds no trials. Give a file with at least one config that was tried.")
    table, guessed_gpu = _named(table, path, given)
    table = table.set_column(
        table.schema.get_field_index("recorded_at"), "recorded_at", pa.repeat(time.time(), len(table))
    )
    distinct = current.latest_trials(table)
    if repeats := len(table) - len(distinct):
        _log.warning("%s: %s rows repeat an earlier config. The last of each counts.", path, f"{repeats:,}")
    return distinct, guessed_gpu


def _text(path: Path) -> str:
    try:
        return read_at_most(path, MAX_BYTES, gzipped=path.suffix.lower() == ".gz").decode("utf-8-sig")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise TunerError(f"{path} is not a whole gzip file: {error}. Copy it again, or drop its .gz.") from None
    except OSError as error:
        raise TunerError(f"Cannot read {path}: {error.strerror}. Name a T4, Kernel Tuner or CSV file.") from None
    except UnicodeDecodeError as error:
        raise TunerError(
            f"{path} is not UTF-8 text (byte {error.start:,}). Save it as UTF-8, or add .gz to a gzip file's name."
        ) from None


def _named(table: pa.Table, path: Path, given: dict[str, str | None]) -> tuple[pa.Table, str | None]:
    """Each name is the caller's, else the file's own, else taken from a file name such as KERNEL__GPU.csv."""
    while path.suffix.lower() in _SUFFIXES:
        path = path.with_suffix("")
    kernel, _, gpu = path.name.rpartition("__")
    if kernel and gpu:
        defaults = {"op": kernel, "workload": kernel, "gpu": gpu}
    else:
        defaults = {"op": path.name, "workload": given["op"] or path.name, "gpu": path.name}
    guessed_gpu = None
    for name in _NAMES:
        said = table[name].combine_chunks()
        labels = said.dictionary.to_pylist()
        if given[name] and len(own := sorted(set(labels) - {""})) > 1:
            raise TunerError(
                f"--{name} {given[name]!r} would merge the file's {own[0]!r} and {own[1]!r}. Leave the option out."
            )
        if name == "gpu" and "" in labels and not (given[name] or kernel):
            guessed_gpu = defaults[name]
        names = pa.array([given[name] or label or defaults[name] for label in labels]).dictionary_encode()
        table = table.set_column(table.schema.get_field_index(name), name, names.take(said.indices))
    return table, guessed_gpu
