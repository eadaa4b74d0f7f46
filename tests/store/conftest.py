import subprocess
import sys
from pathlib import Path

import pytest

from tuner.records import Funnel, Trial

PLACE = {"op": "add", "workload": "small", "variant": "tile", "gpu": "NVIDIA H200", "arch": "sm90", "context": "A"}

CHILD = f"""
import os, signal, sys
from tuner.records import Trial
from tuner.store import Store

folder = sys.argv[1]

def trial(block, **changes):
    return Trial(**{PLACE!r}, config={{"block": block}}, status="ok", time_us=10.0 + block, **changes)
"""


@pytest.fixture
def trial():
    def make(block=1, **changes):
        return Trial(**PLACE | {"config": {"block": block}, "status": "ok", "time_us": 10.0 + block} | changes)

    return make


@pytest.fixture
def funnel():
    def make(at, **changes):
        return Funnel(**PLACE | {"enumerated": 9, "rejected": {"fits": 5}, "valid": 4, "recorded_at": at} | changes)

    return make


@pytest.fixture
def child(tmp_path):
    """Starts a process that runs some code, with `folder`, `trial` and `Store` at hand."""
    started = []

    def start(code, *args):
        command = [sys.executable, "-c", CHILD + code, tmp_path, *map(str, args)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
