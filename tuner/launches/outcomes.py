"""Sweeps one launch, and reads the trials."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tuner.engine.ledger import resolved
from tuner.engine.settings import Settings
from tuner.engine.sweeper import Sweeper
from tuner.launches.configs import identity
from tuner.op import Op, Workload
from tuner.records import Trial, spell_counts
from tuner.space import Config
from tuner.store.files import StrPath
from tuner.winners import Winner


def trials_of(op: Op, workload: Workload, settings: Settings, out: StrPath | None) -> list[Trial]:
    sweeper = Sweeper(op, [workload], replace(settings, needs_verified=True), arch=None, out=out, progress=None)
    sweeper.run()
    return sweeper.trials


def fastest(trials: Sequence[Trial]) -> Trial | None:
    timed = [each for each in trials if each.status == "ok"]
    return min(timed, key=lambda each: each.time_us or 0.0, default=None)


def by_config(trials: Sequence[Trial]) -> dict[str, Trial]:
    """By their configs' identities. A duplicate has the outcome of its original."""
    return {identity(candidate.config): trial for candidate, trial in resolved(trials).items()}


def trial_of(config: Config, trials: Sequence[Trial]) -> Trial | None:
    return by_config(trials).get(identity(config))


def as_winner(trial: Trial) -> Winner:
    fields = {name: getattr(trial, name) for name in Winner.__struct_fields__ if name != "rank"}
    fields.update(options=dict(trial.options), config=dict(trial.config))
    return Winner(**fields)


def summary(trials: Sequence[Trial]) -> str:
    """How many have each status, and the first reason."""
    counts = spell_counts(Counter(each.status for each in trials))
    return counts + next((f" ({each.reason})" for each in trials if each.reason and each.status != "duplicate"), "")
