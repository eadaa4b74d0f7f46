"""Our own format: each winner, with all that is needed to use it and to check it later. `tuner.winners` reads it."""

from __future__ import annotations

import json

import pandas as pd

from tuner.analysis.rows import Row, plain_rows
from tuner.winners import Winner, dumps


def render(winners: pd.DataFrame) -> str:
    return dumps(from_frame(winners))


def from_frame(winners: pd.DataFrame) -> list[Winner]:
    return [_winner(row) for row in plain_rows(winners)]


def _winner(row: Row) -> Winner:
    fields = {name: row[name] for name in Winner.__struct_fields__ if row.get(name) is not None}
    return Winner(**fields | {"options": json.loads(row["options"])})
