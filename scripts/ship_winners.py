"""Writes each op's winners.json from the committed results. Trials of a variant's earlier code are left out.

python scripts/ship_winners.py [OP...]
"""

import sys
from pathlib import Path

import pandas as pd

import tuner
from tuner.export import export
from tuner.ops import OP_NAMES
from tuner.store.files import shipped_stores

OPS = Path(tuner.__file__).with_name("ops")


def write(op: str, path: Path) -> None:
    frame = pd.concat([tuner.load(store) for store in shipped_stores()], ignore_index=True)
    frame = frame[frame["op"] == op]
    newest = frame.sort_values("recorded_at").groupby("variant", observed=True)["source"].transform("last")
    export(frame[frame["source"] == newest.reindex(frame.index)], "json", path)


if __name__ == "__main__":
    for name in sys.argv[1:] or OP_NAMES:
        write(name, OPS / name / "winners.json")
