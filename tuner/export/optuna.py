"""An Optuna journal, with a study for each workload and gpu."""

from __future__ import annotations

import json
import math
from typing import Any

import optuna
import pandas as pd
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import BaseJournalBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from tuner.export import history
from tuner.store.groups import GROUP


class _Memory(BaseJournalBackend):
    """Gathers the entries. A journal file would wait for the disk after each trial."""

    def __init__(self) -> None:
        self.logs: list[dict[str, Any]] = []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self.logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.logs += logs


def render(trials: pd.DataFrame) -> str:
    memory = _Memory()
    storage = JournalStorage(memory)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        for key, rows in trials.groupby(GROUP, sort=False):
            # Bars in a name are doubled, so that no two workloads share a study.
            name = " | ".join(str(part).replace("|", "||") for part in key)
            _fill(optuna.create_study(storage=storage, study_name=name, direction="minimize"), rows)
    finally:
        optuna.logging.set_verbosity(verbosity)
    return "".join(json.dumps(entry) + "\n" for entry in memory.logs)


def _fill(study: optuna.Study, trials: pd.DataFrame) -> None:
    for name, value in (history.origin(trials) | {"objective": "time_us"}).items():
        study.set_user_attr(name, value)
    points = history.points(trials)
    values = history.values_of([point.config for point in points])
    distributions = {name: _distribution(each) for name, each in values.items()}
    study.add_trials(_trial(point, distributions) for point in points)


def _distribution(values: list[Any]) -> BaseDistribution:
    """Numbers get a range, so that plots keep them in order."""
    if all(type(value) is int and abs(value) < 2**53 for value in values):
        return IntDistribution(values[0], values[-1])
    if all(type(value) is float and math.isfinite(value) for value in values):
        return FloatDistribution(values[0], values[-1])
    return CategoricalDistribution(values)


def _trial(point: history.Point, distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    trial = optuna.trial.create_trial(
        state=TrialState.FAIL if point.time_us is None else TrialState.COMPLETE,
        value=point.time_us,
        params=point.config,
        distributions={name: distributions[name] for name in point.config},
        user_attrs={"status": point.status, "reason": point.reason},
    )
    trial.datetime_start = trial.datetime_complete = point.recorded_at.astimezone().replace(tzinfo=None)
    return trial
