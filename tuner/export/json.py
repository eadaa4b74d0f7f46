"""Our own format: each winner, with all that is needed to use it and to check it later. `tuner.winners` reads it."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from tuner.store import config_of
from tuner.winners import Winner, dumps


def render(winners: pd.DataFrame) -> str:
    return dumps(from_frame(winners))


def from_frame(winners: pd.DataFrame) -> list[Winner]:
    return [_winner(row) for row in winners.to_dict("records")]


def _winner(row: Mapping[Hashable, Any]) -> Winner:
    fields: dict[str, Any] = {name: row[name] for name in Winner.__struct_fields__ if not pd.isna(row.get(name))}
    fields.update(options=json.loads(row["options"]), config=config_of(row))
    return Winner(**fields)
