"""A sealed file: a row for each trial, with the format version and the funnels as JSON in its metadata."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from tuner.errors import TunerError
from tuner.records import Funnel
from tuner.store import files, tables
from tuner.store.columns import LEADING, TRAILING, column_of, plain
from tuner.writing import replacing

_KEY = files.FORMAT.encode()
_LABELS = [field.name for field in tables.SCHEMA if field.type == tables.LABEL]
_FIELDS = set(tables.SCHEMA.names)
_REQUIRED = {*LEADING, "config", "status"}


@dataclass(frozen=True)
class _Metadata:
    parameters: dict[str, str]
    """The column of each parameter. Later releases may reserve more names, so it is stated and not derived."""
    mixed: list[str]
    """The parameters whose values are JSON text."""
    funnels: list[Funnel]


def write(path: Path, table: pa.Table, funnels: Sequence[Funnel]) -> None:
    names = tables.parameters(table)
    columns = {name: table[name] for name in LEADING}
    columns |= {column_of(name): table[tables.PARAMETER + name] for name in names}
    columns |= {name: table[name] for name in TRAILING if name in tables.SCHEMA.names}
    metadata = {
        "version": files.VERSION,
        "parameters": {name: column_of(name) for name in names},
        "mixed": [name for name in names if table[tables.PARAMETER + name].type == tables.MIXED],
        "funnels": [vars(funnel) for funnel in funnels],
    }
    table = pa.table(columns)
    with (
        replacing(path) as draft,
        draft.open("wb") as file,
        # Without Arrow's own schema the file has only Parquet's types, and labels read as plain strings.
        # Zstandard would save up to a third of the size, but a small file takes half as long again to read with it.
        pq.ParquetWriter(file, table.schema, store_schema=False, compression="snappy", write_page_checksum=True) as out,
    ):
        out.write_table(table)
        out.add_key_value_metadata({_KEY: json.dumps(metadata, default=plain)})


def read(path: Path) -> tuple[pa.Table, list[Funnel]] | None:
    """None for a file that is someone else's or, with a warning, damaged."""
    try:
        with pa.OSFile(str(path)) as file:
            return _read(path, file)
    except TunerError:
        raise
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException, msgspec.ValidationError):
        if files.has_own_name(path):
            files.warn_of_damage(path, "none of it can be read, so restore it or remove it")
        return None


def _read(path: Path, file: pa.NativeFile) -> tuple[pa.Table, list[Funnel]]:
    footer = pq.read_metadata(file)
    header = json.loads(footer.metadata[_KEY])
    files.check_version(path, header["version"])
    metadata = msgspec.convert(header, _Metadata)
    in_file = set(footer.schema.names) - set(metadata.parameters.values())
    labels = [name for name in _LABELS if name in in_file]
    stored = pq.ParquetFile(
        file, metadata=footer, read_dictionary=labels, pre_buffer=False, page_checksum_verification=True
    ).read(use_threads=False)  # Files are read side by side instead.
    columns = {name: stored[name] for name in (in_file & _FIELDS) | _REQUIRED}
    for name, column in metadata.parameters.items():
        values = stored[column]
        columns[tables.PARAMETER + name] = values.cast(tables.MIXED) if name in metadata.mixed else values
    return tables.from_columns(columns), metadata.funnels
