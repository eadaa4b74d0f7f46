"""The cells of a CSV file as programs and spreadsheets save it. Each distinct text is looked at once."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from tuner.errors import TunerError

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 30
_HEAD_CHARACTERS = 2**17
_BLOCK_BYTES = 2**24

_GROUPING = {".": ",", ",": "."}
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other}{_SPACES}][0-9]{{3}})+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
        r"(?:[eE][+-]?[0-9]+)?"
    )
    for mark, other in _GROUPING.items()
}
_PLAIN = {mark: str.maketrans(mark, ".", other + _SPACES) for mark, other in _GROUPING.items()}


@dataclass(frozen=True)
class Column:
    name: str
    texts: list[str]
    """The distinct cells, without spaces around them."""
    codes: pa.Array
    """For each row, the position of its cell in `texts`."""
    rows: NDArray[np.intp]
    """For each row, its number in a spreadsheet."""
    file: str

    def place(self, text: str) -> str:
        first = pc.index(self.codes, self.texts.index(text)).as_py()
        return f"{self.file}, row {self.rows[first]}, column {self.name!r}"

    def parsed(self, parse: Callable[[str], Any]) -> list[Any]:
        """`parse` of each distinct cell. Its ValueError is reported with the cell's place."""
        values = []
        for text in self.texts:
            try:
                values.append(parse(text))
            except ValueError as error:
                raise TunerError(f"{self.place(text)}: {error}") from None
        return values

    def array(self, parse: Callable[[str], Any], kind: pa.DataType) -> pa.Array:
        return pa.array(self.parsed(parse), kind).take(self.codes)


@dataclass(frozen=True)
class Sheet:
    columns: list[Column]
    delimiter: str


def read(text: str, file: str, is_header: Callable[[Sequence[str]], bool]) -> Sheet | None:
    """The named columns below the first row that is a header, less empty rows. None if there is no such row."""
    if not (found := _header(text[:_HEAD_CHARACTERS], is_header)):
        return None
    header_row, start, delimiter, names = found
    blank_lines = []
    ragged = []

    def uneven(row: Any) -> str:
        if row.text.replace(delimiter, "").strip():
            ragged.append(row)
            return "error"
        blank_lines.append(row.number - 1)
        return "skip"

    keys = [str(number) for number in range(len(names))]
    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(text[start:].encode() + b"\n"),
            pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=uneven
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise TunerError(f"{file} cannot be read as CSV: {error}. Look for a quote that is not closed.") from None
        row = ragged[0]
        raise TunerError(
            f"{file}, row {header_row + row.number}: {row.text[:80]!r} has {row.actual_columns} cells, but the header "
            f"has {len(names)}. Complete or remove the row, and quote any cell that holds {delimiter!r}."
        ) from None

    trimmed = [pc.utf8_trim_whitespace(column) for column in cells.columns]
    filled = np.logical_or.reduce([pc.not_equal(column, "").to_numpy() for column in trimmed])
    rows = header_row + 1 + np.delete(np.arange(len(cells) + len(blank_lines)), blank_lines)[filled]
    columns = []
    for name, column in zip(names, trimmed, strict=True):
        if name:
            encoded = column.filter(filled).combine_chunks().dictionary_encode()
            columns.append(Column(name, encoded.dictionary.to_pylist(), encoded.indices, rows, file))
    return Sheet(columns, delimiter)


def _header(head: str, is_header: Callable[[Sequence[str]], bool]) -> tuple[int, int, str, list[str]] | None:
    """The header's row, where the next row starts, the delimiter, and the names. Of several rows, the widest."""
    found = []
    for delimiter in _DELIMITERS:
        lines = io.StringIO(head, newline="")
        for number, cells in enumerate(islice(csv.reader(lines, delimiter=delimiter), _HEADER_WITHIN_ROWS), 1):
            if is_header(names := [cell.strip() for cell in cells]):
                found.append((number, lines.tell(), delimiter, names))
    return max(found, key=lambda each: sum(map(bool, each[3])), default=None)


def number(text: str, mark: str) -> float | None:
    """The value of a cell with this decimal mark and perhaps grouped digits, or None if it is no number."""
    return float(text.translate(_PLAIN[mark])) if _NUMBER[mark].fullmatch(text) else None


def decimal_mark(columns: Iterable[Column], delimiter: str) -> str:
    """The mark that the numbers in these columns use. 1,234 fits both, so other cells or the delimiter must decide."""
    doubtful = []
    for column in columns:
        for text in column.texts:
            if "." in text or "," in text:
                fitting = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]
                if len(fitting) == 1:
                    return fitting[0]
                if fitting:
                    doubtful.append((column, text))
    usual = "," if delimiter == ";" else "."
    for column, text in doubtful:
        if usual not in text:
            raise TunerError(
                f"{column.place(text)}: in {text!r} the mark may be a decimal mark or group thousands. "
                "Save the numbers without grouping, in a file with commas between cells and decimal points."
            )
    return usual if doubtful or any("," in text for column in columns for text in column.texts) else "."
