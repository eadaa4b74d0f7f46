"""Stored trials are reused exactly when nothing that they depend on has changed."""

import importlib.util
import os
import signal
import subprocess
import sys
import textwrap
from dataclasses import replace

import pytest
import torch

import tuner
from tuner.engine import devices

SOURCE = """
import torch, triton, triton.language as tl

FACTOR = tl.constexpr(2)

@triton.jit
def scaled(x):
    return x * FACTOR

@triton.jit
def kernel(x, y, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(y + offsets, scaled(tl.load(x + offsets, offsets < 16)), offsets < 16)

def launch(x, BLOCK):
    y = torch.empty_like(x)
    kernel[(1,)](x, y, BLOCK, num_warps=4)
    return y

def reference(x):
    return 2 * x
"""


@pytest.fixture
def measured(tmp_path, monkeypatch):
    """Tunes the source above, after an edit, and gives how many trials that added to one store."""

    def run(old="", new="", x=None, **options):
        assert old in SOURCE
        before = len(tuner.load(tmp_path))
        file = tmp_path / f"kernels{len(list(tmp_path.glob('*.py')))}.py"
        file.write_text(SOURCE.replace(old, new, 1))
        spec = importlib.util.spec_from_file_location("kernels", file)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "kernels", module)
        spec.loader.exec_module(module)
        args = (torch.ones(4, 4) if x is None else x,)
        frame = tuner.tune(module.launch, {"BLOCK": [16]}, args, reference=module.reference, out=tmp_path, **options)
        stored = tuner.load(tmp_path)
        assert frame["recorded_at"][0] in stored["recorded_at"].tolist()
        return len(stored) - before

    assert run() == 1
    return run


@pytest.mark.triton
def test_comments_and_blank_lines_change_nothing(measured, tmp_path):
    first = tuner.load(tmp_path)["recorded_at"].tolist()
    assert measured() == 0
    assert measured("FACTOR = ", "\n\n# A comment.\nFACTOR = ") == 0
    assert measured("    offsets =", '    """A docstring."""\n    offsets =') == 0
    assert measured("    y = torch", '    """A docstring."""\n\n    y = torch') == 0
    assert tuner.load(tmp_path)["recorded_at"].tolist() == first


@pytest.mark.triton
def test_each_change_is_measured_again(measured, monkeypatch):
    assert measured("tl.arange(0, BLOCK)", "tl.arange(0, BLOCK) + 0") == 1
    assert measured("x * FACTOR", "x + x") == 1
    assert measured("constexpr(2)", "constexpr(2.0)") == 1
    assert measured("num_warps=4", "num_warps=2") == 1
    assert measured("return 2 * x", "return x + x") == 1
    assert measured(x=torch.ones(4, 4).half()) == 1
    assert measured(x=torch.ones(4, 4).t()) == 1
    assert measured(tolerance=0.5) == 1
    monkeypatch.setenv("TRITON_DISABLE_LINE_INFO", "1")
    assert measured() == 1


@pytest.mark.parametrize("change", [{"triton_version": "9.9"}, {"torch_version": "9.9"}, {"gpu": "Another"}])
def test_another_machine_is_measured_again(measured, monkeypatch, change):
    probe = devices.probe
    monkeypatch.setattr(devices, "probe", lambda *args: replace(probe(*args), **change))
    assert measured() == 1


def test_a_captured_constant_counts(tmp_path, caplog):
    def run(offset):
        fn = lambda x, mode: x + offset  # noqa: E731
        return tuner.tune(fn, {"mode": [0]}, (torch.ones(2),), reference=lambda x: x + 1, out=tmp_path)["status"][0]

    assert [run(1), run(2), run(1)] == ["ok", "wrong", "ok"]
    assert tuner.load(tmp_path).set_index("status")["stale"].to_dict() == {"ok": False, "wrong": True}
    assert caplog.text.count("its stored trials go stale") == 2


SCRIPT = """
import os, signal, sys, torch, tuner

out, how = sys.argv[1:]
finished = []
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.

def fn(x, n):
    if not x.is_meta:
        with open(os.environ["LOG"], "a") as file:
            print(n, file=file)
    return x + (n == 3)

def stop_after_twelve(event):
    finished.extend([event] if hasattr(event, "status") else [])
    if how != "0" and len(finished) == 12:
        os.kill(os.getpid(), int(how))

variant = tuner.Variant("fn", fn, tuner.Space({"n": range(20)}))
op = tuner.Op("add", [variant], lambda workload, device: (torch.ones(2, device=device),), lambda x: x + 0)
tuner.sweep(op, [tuner.Workload("pair")], arch="gfx90a", search="exhaustive", out=out, progress=stop_after_twelve)
"""


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_resumes_with_the_rest(tmp_path, how):
    def run(log, stop):
        command = [sys.executable, "-c", textwrap.dedent(SCRIPT), tmp_path / "out", str(int(stop))]
        return subprocess.run(
            command, env=os.environ | {"LOG": str(tmp_path / log)}, capture_output=True, text=True, check=False
        )

    first = run("first.log", how)
    assert first.returncode != 0
    assert how == signal.SIGKILL or "the best so far" in first.stderr
    done = set(tuner.load(tmp_path / "out")["n"])
    assert len(done) == 12
    assert run("second.log", 0).returncode == 0
    assert {int(n) for n in (tmp_path / "second.log").read_text().split()} == set(range(20)) - done
    frame = tuner.load(tmp_path / "out")
    assert sorted(frame["n"]) == list(range(20))
    assert frame[frame["status"] != "ok"]["n"].tolist() == [3]


def test_a_private_class_attribute_counts(tmp_path):
    class Scaler:
        _factor = 2

        def scale(self, x, mode):
            return x * self._factor

    def run():
        return tuner.tune(Scaler().scale, {"mode": [0]}, (torch.ones(2),), reference=lambda x: 2 * x, out=tmp_path)

    assert run()["status"][0] == "ok"
    Scaler._factor = 3
    assert run()["status"][0] == "wrong"


@pytest.mark.parametrize("first_trials", [1, 2])
def test_a_larger_majority_overturns_a_stored_one(tmp_path, first_trials):
    for trials in (first_trials, None):
        call = (lambda x, n: x * (3 if n == 1 else 2), {"n": [1, 2, 3, 4]}, (torch.ones(2),))
        tuner.tune(*call, search="exhaustive", trials=trials, out=tmp_path)
    assert tuner.load(tmp_path).set_index("n")["status"].to_dict() == {1: "wrong", 2: "ok", 3: "ok", 4: "ok"}
