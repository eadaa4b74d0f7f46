"""The tuning benchmark, on a function that needs no GPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/bench_tuning.py"


@pytest.fixture
def bench(tmp_path):
    (tmp_path / "work.py").write_text("def count(step):\n    return len(list(range(0, 1000, step))) > 0\n")
    (tmp_path / "case.toml").write_text('function = "work.py:count"\n[parameters]\nstep = [1, 2, 5]\n')

    def run(*options):
        command = [sys.executable, SCRIPT, "search", "case.toml", "--seeds=1", "--peer-runs=0", "--out=raw", *options]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done, [json.loads(line) for line in (tmp_path / "raw").read_text().splitlines()]

    return run


def test_a_pick_is_judged_beside_the_best_of_an_exhaustive_sweep(bench):
    done, records = bench()
    assert done.returncode == 0, done.stderr
    runs = {record["tuner"]: record for record in records if record["kind"] == "run"}
    [times] = (record["times"] for record in records if record["kind"] == "times")
    times_us = {config["step"]: time_us for _, config, time_us in times}
    pick = runs["tuner sweep"]["picks"]["default"]["step"]
    assert runs["exhaustive"]["tried"] == 3 and times_us.keys() == {1, 2, 5}
    assert records[-1]["losses"] == {"default": pytest.approx(times_us[pick] / min(times_us.values()) - 1)}


def test_a_process_past_its_limit_is_recorded_and_the_rest_go_on(bench):
    done, records = bench("--limit=0.01")
    failures = {record["tuner"]: record["failure"] for record in records if record["kind"] == "run"}
    assert done.returncode == 1 and "failed after" in done.stdout
    assert failures["tuner sweep"] == failures["exhaustive"] == "stopped at the time limit"
