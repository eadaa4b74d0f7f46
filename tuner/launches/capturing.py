"""`tuner.capture`: tunes the Triton kernels that a block of code launches."""

from __future__ import annotations

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tuner import winners
from tuner.engine.settings import Settings
from tuner.errors import TunerError
from tuner.launches import outcomes
from tuner.launches.recording import MOST_OF_A_KERNEL, Recorded, Recorder
from tuner.launches.relaunch import VARIANT
from tuner.measure import warm_up
from tuner.measure.triton_api import wrappers
from tuner.mistakes import suggest
from tuner.op import Op, Variant
from tuner.records import Trial
from tuner.search import Choice
from tuner.space import Config, Space
from tuner.space.sweep_kernels import KernelSpec, read_kernels
from tuner.store import Store, to_frame
from tuner.store.files import StrPath
from tuner.writing import write

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_BUDGET_S = 60.0
_LEAST_SHARE_S = 4.0
"""Less would compile too few configs to find anything."""
_CLEAR_GAIN = 1.02
"""A config replaces the original only if it is this much faster, beyond the spreads of both."""

_log = logging.getLogger("tuner")


@dataclass(frozen=True, kw_only=True)
class Result:
    """What became of one distinct launch."""

    kernel: str
    workload: str
    launches: int
    original: Config | None = None
    config: Config | None = None
    """The winner, which may be the original. None if there is none; `reason` then says why."""
    before_us: float | None = None
    after_us: float | None = None
    tuning_s: float = 0.0
    reason: str = ""
    trials: Sequence[Trial] = field(default=(), repr=False)

    @property
    def speedup(self) -> float | None:
        return self.before_us / self.after_us if self.before_us and self.after_us else None


class Capture:
    """Records launches inside its `with` block, and tunes them when the block ends without an exception."""

    def __init__(
        self,
        settings: Settings,
        specs: Mapping[str, KernelSpec],
        kernels: Collection[str] | None,
        tolerance: float | None,
        out: Path | None,
    ) -> None:
        self.results: list[Result] = []
        """The launch that took the program the most time first."""
        self._settings, self._specs, self._kernels = settings, specs, kernels
        self._tolerance, self._out = tolerance, out
        self._recorder: Recorder | None = None

    def __enter__(self) -> Self:
        if self._recorder is not None:
            raise TunerError("this capture is running already; call tuner.capture() again for another block")
        warm_up()
        self._recorder = Recorder(self._specs, self._kernels)
        wrappers.watch(self._recorder)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        recorder, self._recorder = self._recorder, None
        assert recorder is not None
        wrappers.unwatch(recorder)
        if kind is not None:
            return
        if recorder.mistake is not None:
            raise recorder.mistake
        for name in sorted({*self._specs, *(self._kernels or ())} - recorder.kernels):
            _log.warning("No kernel named %r was launched; %s", name, suggest(name, sorted(recorder.kernels)))
        for name, count in recorder.left_out.items():
            _log.warning("%s has over %d distinct launches, so %d were left out.", name, MOST_OF_A_KERNEL, count)
        self._tune_all(sorted(recorder.recorded, key=lambda each: -each.total_us))

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each trial."""
        return to_frame([trial for result in self.results for trial in result.trials])

    def export(self, path: StrPath) -> None:
        """Write the winners as a file for `tuner.apply`."""
        trials = [outcomes.trial_of(each.config, each.trials) for each in self.results if each.config is not None]
        if not trials:
            raise TunerError(f"there is no winner to write to {path}: no launch was timed; run the program on a GPU")
        write({Path(path).expanduser(): winners.dumps([outcomes.as_winner(each) for each in trials if each])})

    def _tune_all(self, launches: Sequence[Recorded]) -> None:
        """Shares of the remaining budget go by the root of a launch's time, as a longer search gains less and less."""
        end = time.monotonic() + (self._settings.budget or DEFAULT_BUDGET_S)
        for number, recorded in enumerate(launches):
            result = Result(kernel=recorded.kernel, workload=recorded.workload.name, launches=recorded.count)
            left_s, later = end - time.monotonic(), [each for each in launches[number + 1 :] if each.snapshot]
            if recorded.snapshot is None:
                result = replace(result, reason=recorded.problem or "it was launched only into a CUDA graph")
            elif left_s <= 0 and number:
                result = replace(result, reason="the budget ran out")
            else:
                share = recorded.total_us**0.5 / (sum(each.total_us**0.5 for each in (recorded, *later)) or 1.0)
                budget_s = max(left_s * share, min(left_s, _LEAST_SHARE_S), 1e-3)
                _log.info("%d/%d %s %s", number + 1, len(launches), result.kernel, result.workload)
                began = time.monotonic()
                result = replace(self._tune(recorded, result, budget_s), tuning_s=time.monotonic() - began)
            recorded.snapshot = None
            self.results.append(result)

    def _tune(self, recorded: Recorded, result: Result, budget_s: float) -> Result:
        choices, snapshot = recorded.choices, recorded.snapshot
        assert choices is not None and snapshot is not None
        original = choices.configs[0]
        result = replace(result, original=original)
        try:
            named = snapshot.restored()
            inputs = choices.arguments(named, variable=named.keys() - choices.updated)
            variant = Variant(VARIANT, choices.relaunch, choices.space(), original)
            op = Op(recorded.kernel, [variant], inputs, tolerance=self._tolerance)
            settings = replace(self._settings, budget=budget_s, only=choices.only(recorded.workload))
            trials = outcomes.trials_of(op, recorded.workload, settings, self._out)
        except (TunerError, MemoryError, RuntimeError) as error:
            return replace(result, reason=str(error))
        return _judged(replace(result, trials=trials), outcomes.trial_of(original, trials), outcomes.fastest(trials))


def _judged(result: Result, before: Trial | None, best: Trial | None) -> Result:
    if before is not None and before.status == "compiled":
        return replace(result, reason="there is no GPU, so its configs were compiled and checked but not timed")
    if before is None or before.time_us is None or best is None or best.time_us is None:
        return replace(
            result, reason=f"its original launch cannot be repeated: {outcomes.summary([before] if before else [])}"
        )
    if not before.reference:
        return replace(result, reason="it writes none of its arguments, so no config can be verified")
    if (best.time_us + (best.spread_us or 0.0)) * _CLEAR_GAIN > before.time_us - (before.spread_us or 0.0):
        best = before
    return replace(result, config=dict(best.config), before_us=before.time_us, after_us=best.time_us)


def capture(
    *,
    budget: float | None = None,
    sweep: StrPath | Mapping[str, Space | Mapping[str, Sequence[Any]]] | None = None,
    kernels: Collection[str] | None = None,
    tolerance: float | None = None,
    search: Choice = None,
    seed: int | None = None,
    trials: int | None = None,
    timeout: float | None = None,
    out: StrPath | None = None,
) -> Capture:
    """A context manager that tunes each distinct Triton launch of its block, those that take the most time first.

    `budget` is in seconds for all of them. `sweep` is a sweep file, or a dict of spaces by kernel name, in place of the
    spaces that are inferred. `kernels` names the only ones to tune. The other options are those of `tuner.tune`.
    """
    written: dict[str, Any] = {}
    specs: dict[str, KernelSpec] = {}
    if isinstance(sweep, Mapping):
        for name, given in sweep.items():
            space = given if isinstance(given, Space) else Space(given)
            parts: dict[str, Any] = {"parameters": space.parameters, "rules": space.rules, "constants": space.constants}
            specs[name] = KernelSpec(place=f"the space of {name}", **parts)
    elif sweep is not None:
        file_settings, specs = read_kernels(str(sweep))
        written = vars(file_settings)
    options: dict[str, Any] = {"budget": budget, "search": search, "seed": seed, "trials": trials, "timeout": timeout}
    settings = Settings(**written | {name: value for name, value in options.items() if value is not None})
    folder = None if out is None else Store(out).folder
    return Capture(settings, specs, [kernels] if isinstance(kernels, str) else kernels, tolerance, folder)
