"""Runs tuners as whole processes, each with caches of its own and a time limit, and records what they did."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import tuner
from tuner.analysis.duplicates import originals
from tuner.cli.ranked import ranked_rows
from tuner.space import Config
from tuner.store import config_of

SCRIPTS = Path(__file__).parents[1]
STORE = "store"
"""Where a process of ours puts its trials, in its working directory."""

_CACHE_VARIABLES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "HELION_CACHE_DIR", "XDG_CACHE_HOME")
_ERROR_LINES = 12


@dataclass
class Run:
    tuner: str
    seed: int | None
    folder: Path
    wall_s: float
    failure: str | None
    tried: int = 0
    picks: dict[str, Config] = field(default_factory=dict)
    """By workload."""
    notes: dict[str, Any] = field(default_factory=dict)

    def best(self, top: int) -> list[tuple[str, Config]]:
        """The fastest configs in its store, each after its workload's name."""
        frame = tuner.load(self.folder / STORE) if self.tried else None
        return [] if frame is None else [(row["workload"], row["config"]) for row in ranked_rows(frame, top)]

    def times_us(self) -> list[tuple[str, Config, float]]:
        """Each config in its store that has a time. A duplicate has its original's."""
        if not self.tried:
            return []
        frame = tuner.load(self.folder / STORE)
        rows = frame.to_dict("records")
        holders = [rows[position] for position in originals(frame, ["workload"])]
        pairs = zip(rows, holders, strict=True)
        return [(row["workload"], config_of(row), held["time_us"]) for row, held in pairs if held["status"] == "ok"]


@dataclass(frozen=True)
class Bench:
    name: str
    work: Path
    out: Path | None
    limit_s: float

    def record(self, kind: str, **fields: object) -> None:
        if self.out is not None:
            with self.out.open("a") as file:
                print(json.dumps({"bench": self.name, "kind": kind, **fields}, default=str), file=file)

    def run(self, name: str, arguments: Sequence[object], *, seed: int | None = None, cold: bool = True) -> Run:
        """Runs `python ARGUMENTS`. Unless it is `cold`, it finds all that earlier processes compiled."""
        folder = Path(tempfile.mkdtemp(prefix=f"{name.replace(' ', '_')}-", dir=self.work))
        environment = os.environ | {variable: str(folder / variable) for variable in _CACHE_VARIABLES}
        paths = [str(SCRIPTS), str(SCRIPTS.parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        environment["PYTHONPATH"] = os.pathsep.join(str(Path(path).absolute()) for path in paths if path)
        if not cold:
            environment["TRITON_CACHE_DIR"] = str(self._warm_cache())
        run = Run(name, seed, folder, *self._wait([sys.executable, *map(str, arguments)], folder, environment))
        _read_result(run)
        self.record("run", **asdict(run))
        label = name if seed is None else f"{name}, seed {seed}"
        print(f"{label}: {run.wall_s:.1f} s, {run.failure or f'{run.tried} configs'}", file=sys.stderr, flush=True)
        return run

    def _wait(self, command: list[str], folder: Path, environment: dict[str, str]) -> tuple[float, str | None]:
        with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
            started = time.perf_counter()
            process = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=stdout, stderr=stderr, start_new_session=True
            )
            try:
                process.wait(self.limit_s)
            except subprocess.TimeoutExpired:
                return self.limit_s, "stopped at the time limit"
            finally:
                wall_s = time.perf_counter() - started
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
        if process.returncode == 0:
            return wall_s, None
        last_lines = (folder / "stderr").read_text(errors="replace").splitlines()[-_ERROR_LINES:]
        return wall_s, "\n".join([f"exit status {process.returncode}", *last_lines])

    def _warm_cache(self) -> Path:
        """Links to the finished entries of the cold caches. An entry holds absolute paths, so it cannot be moved."""
        cache = self.work / "warm_cache"
        cache.mkdir(exist_ok=True)
        for pattern in ("__grp__*.json", "*.so"):
            for file in self.work.glob(f"*/TRITON_CACHE_DIR/*/{pattern}"):
                if not (link := cache / file.parent.name).exists():
                    link.symlink_to(file.parent)
        return cache


def _read_result(run: Run) -> None:
    """From our store, which is there after a failure too, or else from a peer's last line."""
    if any((run.folder / STORE).glob("trials-*")):
        frame = tuner.load(run.folder / STORE)
        run.tried = len(frame)
        run.picks = dict(run.best(1))
        run.notes = {
            "gpu": sorted(frame["gpu"].unique()),
            "statuses": {status: count for status, count in frame["status"].value_counts().items() if count},
            "compile_s": float(frame["compile_s"].sum()),
        }
    elif run.failure is None and (lines := (run.folder / "stdout").read_text().splitlines()):
        answer = json.loads(lines[-1])
        run.tried, run.picks, run.notes = answer["tried"], answer["picks"], answer["notes"]
