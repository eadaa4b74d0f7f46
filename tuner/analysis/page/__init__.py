"""The report: one HTML file that holds its data, its script and Plotly, so that it opens offline."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2
import msgspec
import pandas as pd
from plotly.offline import get_plotlyjs

from tuner.analysis.page.contents import gather
from tuner.analysis.trials import Results, current_trials
from tuner.errors import TunerError
from tuner.records import Funnel
from tuner.store import load_with_funnels
from tuner.store.files import StrPath
from tuner.writing import write

__all__ = ["report"]


def report(results: Results, out: StrPath = "report.html", *, funnels: Sequence[Funnel] | None = None) -> Path:
    """Write the report on a folder of results or a frame of trials, whole or not at all, and return its path.

    A frame does not know how many configs the rules rejected. `funnels` adds that; see `tuner.store.load_funnels`.
    """
    if funnels is None and not isinstance(results, pd.DataFrame):
        results, funnels = load_with_funnels(results)
    frame = current_trials(results)
    if frame.empty:
        raise TunerError("There are no current trials to report on. Run a sweep first.")
    here = files(__name__)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.policies |= {"json.dumps_function": _strict_json, "json.dumps_kwargs": {}}
    page = environment.from_string((here / "page.html").read_text("utf-8")).render(
        data=gather(frame, funnels or []),
        style=(here / "page.css").read_text("utf-8"),
        scripts=[get_plotlyjs(), *((here / name).read_text("utf-8") for name in ("charts.js", "page.js"))],
    )
    path = Path(out).expanduser()
    write({path: page})
    return path


def _strict_json(value: object) -> str:
    """Browsers refuse NaN in JSON, which msgspec writes as null."""
    return msgspec.json.encode(value).decode()
