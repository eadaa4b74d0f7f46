"""The places that users call `tune` from, and the mistakes that they make."""

import os
import subprocess
import sys
import time

import psutil
import pytest
import torch

import tuner

CELL = """
import torch, triton, triton.language as tl, tuner
print("started")

@triton.jit
def times(x, factor):
    return x * factor

def make(factor):
    @triton.jit
    def kernel(x, y, n, factor, BLOCK: tl.constexpr, UNUSED: triton.language.constexpr = 0):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + offsets, times(tl.load(x + offsets, offsets < n), factor), offsets < n)

    def launch(x, BLOCK):
        y = torch.empty_like(x)
        kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, len(x), factor, BLOCK=BLOCK)
        return y

    return launch

frame = tuner.tune(make(3.0), {"BLOCK": [64, 128]}, (torch.randn(300, device=DEVICE),), reference=lambda x: 3 * x)
print(*frame["status"], *frame["reference"])
"""

IPYTHON = (
    "import sys; from IPython import InteractiveShell; InteractiveShell().run_cell(sys.stdin.read()).raise_error()"
)


@pytest.mark.triton
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("caller", ["script", "ipython"])
def test_a_closure_in_a_script_with_no_main_guard_or_in_a_cell(tmp_path, device, caller):
    source = CELL.replace("DEVICE", repr(device))
    (tmp_path / "script.py").write_text(source)
    command = [sys.executable, *(["-c", IPYTHON] if caller == "ipython" else [tmp_path / "script.py"])]
    environment = os.environ | {"IPYTHONDIR": str(tmp_path)}
    done = subprocess.run(command, input=source, env=environment, capture_output=True, text=True, check=False)
    status = "ok" if device == "cuda" else "compiled"
    assert done.stdout.splitlines() == ["started", f"{status} {status} reference reference"], done.stderr


@pytest.mark.triton
def test_a_caller_that_runs_the_interpreter(tmp_path):
    (tmp_path / "script.py").write_text(CELL.replace("DEVICE", "'cpu'"))
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    printed = subprocess.check_output([sys.executable, tmp_path / "script.py"], env=environment, text=True)
    assert "compiled compiled reference" in printed


def test_no_worker_outlives_a_killed_caller(tmp_path):
    script = f"""
import pathlib, time, tuner
tuner.tune(lambda n: (pathlib.Path({str(tmp_path / "running")!r}).touch(), time.sleep(600)), {{"n": [1, 2]}})
"""
    caller = psutil.Popen([sys.executable, "-c", script])
    while not (tmp_path / "running").exists():
        assert caller.poll() is None
        time.sleep(0.05)
    children = caller.children(recursive=True)
    caller.kill()
    caller.wait()
    _, alive = psutil.wait_procs(children, timeout=20)
    assert children
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


def nap(x, ms):
    time.sleep(ms / 1000)
    return x + 1


def test_the_frame_is_best_first_and_the_default_is_always_tried():
    frame = tuner.tune(nap, {"ms": [40, 2, 20]}, (torch.ones(2),), default={"ms": 60})
    assert frame["ms"].tolist() == [2, 20, 40, 60]
    assert frame["rank"].tolist() == [1, 2, 3, 4]
    assert set(zip(frame["op"], frame["workload"], frame["timing"], strict=True)) == {("nap", "float32[2]", "cpu")}


@pytest.mark.parametrize("search", [None, "exhaustive", "random", "tpe"])
def test_trials_counts_distinct_valid_configs(search):
    space = tuner.Space({"a": range(40), "b": range(40)}, ["(a + b) % 3 == 0"])
    frame = tuner.tune(lambda x, a, b: x + 1, space, (torch.ones(2),), search=search, trials=14)
    assert len(frame) == frame["config"].nunique() == 14
    assert ((frame["a"] + frame["b"]) % 3 == 0).all()


def test_a_budget_ends_a_search_that_would_not_end_and_still_gives_a_winner():
    space = tuner.Space({name: range(1000) for name in "abcd"})
    frame = tuner.tune(lambda x, **config: x + 1, space, (torch.ones(2),), search="random", budget=0.01)
    assert frame["rank"][0] == 1
    assert set(frame["status"]) <= {"ok", "abandoned"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"search": "exhuastive"}, "unknown search 'exhuastive'"),
        ({"budget": "30s"}, "number of seconds"),
        ({"trials": 0}, "whole number"),
        ({"args": torch.ones(2)}, "pass a tuple"),
        ({"space": {"sm": [1]}}, "fn cannot be called with"),
        ({"space": tuner.Space({"ms": [1]}, {"slow": "ms > 5"})}, "'slow' rejects"),
        ({"default": {"sm": 1}}, "exactly ms"),
        ({"reference": lambda: 1}, "reference cannot be called with"),
        ({"reference": lambda x: 1 / 0}, "the reference fails .* ZeroDivisionError"),
        ({"reference": lambda x: os.abort()}, "running the reference failed"),
        ({"default": {"ms": -5}}, "stands in for a reference"),
        ({"outputs": ["y"]}, "choose from 'x'"),
        ({"args": ((each for each in ()),)}, "cannot be sent to a worker"),
        ({"out": __file__}, "it is a file"),
    ],
)
def test_a_mistake_gets_one_clear_message(options, message):
    with pytest.raises(tuner.TunerError, match=message):
        tuner.tune(**{"fn": nap, "space": {"ms": [1]}, "args": (torch.ones(2),)} | options)


def test_only_tries_the_listed_configs_that_pass_the_rules():
    variant = tuner.Variant("nap", nap, tuner.Space({"ms": [1, 2, 3]}, ["ms < 10"]))
    op = tuner.Op("nap", [variant], lambda workload, device: (torch.ones(2, device=device),))
    only = {"a": [("nap", {"ms": 2}), ("nap", {"ms": 7}), ("nap", {"ms": 12}), ("gone", {})]}
    frame = tuner.sweep(op, [tuner.Workload("a"), tuner.Workload("b")], only=only)
    assert sorted(zip(frame["workload"], frame["ms"], strict=True)) == [("a", 2), ("a", 7)]


def test_the_listed_configs_of_all_workloads_are_compiled_once_and_before_any_is_run(tmp_path):
    def logged(x, ms):
        with (tmp_path / "calls").open("a") as file:
            print(x.device.type, file=file)
        return x + 1

    variant = tuner.Variant("logged", logged, tuner.Space({"ms": [1, 2]}), default={"ms": 1})
    op = tuner.Op("logged", [variant], lambda workload, device: (torch.ones(2, device=device),))
    only = {name: [("logged", {"ms": 1}), ("logged", {"ms": 2})] for name in "abc"}
    frame = tuner.sweep(op, list(map(tuner.Workload, only)), only=only)
    calls = (tmp_path / "calls").read_text().split()
    assert calls[:6] == ["meta"] * 6 and "meta" not in calls[6:]
    assert frame["status"].tolist() == ["ok"] * 6


@pytest.mark.parametrize("options", [{}, {"search": "random", "budget": 0.01}])
def test_a_space_of_duplicates_is_not_walked_to_its_end(options):
    space = tuner.Space({"a": [1, 2], "b": range(1000), "c": range(1000)})
    variant = tuner.Variant("add", lambda x, **config: x + 1, space, kernel_key=lambda config, arch: config["a"])
    op = tuner.Op("add", [variant], lambda workload, device: (torch.ones(2, device=device),), lambda x: x + 1)
    frame = tuner.sweep(op, [tuner.Workload("w")], **options)
    assert frame["rank"][0] == 1
    assert len(frame) < 5000
