"""`tuner sweep`: its checks, its summary of a scripted sweep, and whole runs with real workers on the CPU."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

import tuner
from tuner.measure.crew import NodesLost
from tuner.records import Funnel, Reused, Skipped, Trial
from tuner.space.archs import get_arch

KERNELS = """
import pathlib, time

def make_inputs(workload, device):
    import torch
    return (torch.ones(workload.options["n"], device=device),)

def expected(x):
    return x * 2

def double(x, how):
    if how == "raises":
        raise ValueError("no [red]such[/red] way")
    if how.startswith("race") and x.device.type != "meta":  # all but the first to run hang
        first = pathlib.Path("first")
        if not first.exists():
            first.write_text(how)
        if first.read_text() != how:
            pathlib.Path("hanging").touch()
            time.sleep(600)
    return x * 3 if how == "wrong" else x + x
"""
JOB = """
function = "kernels:double"
inputs = "kernels:make_inputs"
reference = "kernels:expected"
workloads = [{{ n = 64 }}]
parameters = {{ how = {how} }}
rules = {{ allowed = "how != 'barred'" }}
"""


@pytest.fixture
def job(write):
    write("files/kernels.py", KERNELS)
    return lambda *how: write("files/s.toml", JOB.format(how=json.dumps(how)))


def start(*args):
    return subprocess.Popen(
        [sys.executable, "-m", "tuner", "sweep", *args],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        start_new_session=True,
    )


@pytest.fixture
def script(monkeypatch):
    """Replaces the engine with a list of events, as a GPU would give them, and records how it was called."""
    events, calls = [], []

    def sweep(op, workloads, *, progress, **options):
        calls.append(options | {"op": op, "workloads": workloads})
        for event in events:
            if isinstance(event, BaseException):
                raise event
            progress(event)

    monkeypatch.setattr("tuner.tuning.sweep", sweep)
    monkeypatch.setattr("tuner.measure.warm_up", lambda: None)
    return events, calls


WHERE = {"op": "double", "workload": "n=64", "variant": "double", "gpu": "H100", "arch": "sm90"}
FUNNEL = Funnel(**WHERE, context="", enumerated=12, rejected={"allowed": 2}, valid=10, recorded_at=0)


def trial(how, time_us=None, status="ok", **fields):
    timed = {"time_us": time_us, "spread_us": 0.1, "floor_us": 8.0, "timing": "graph"} if time_us else {}
    return Trial(config={"how": how}, status=status, **WHERE | timed | fields)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--budget", "soon"], "--budget must be a positive time"),
        (["--timeout", "0"], "--timeout must be a positive time"),
        (["--arch", "sm91"], "--arch: unknown arch 'sm91'"),
        (["--search", "psychic"], "--search: "),
        (["--out", "files/s.toml/below"], "Cannot write results"),
    ],
)
def test_a_bad_option_stops_it_before_any_work(cli, job, script, args, words):
    assert words in cli("sweep", job("add"), *args).mistake()
    assert not script[1]
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("last", "words"),
    [
        ('function = "kernels:expected"\nparameters = { a = [0, 1] }\nrules = ["1 // a > 0"]', "by zero"),
        ('function = "kernels:expected"\nparameters = { a = [0, 1] }\nrules = ["b > 0"]', "'b'"),
        ('function = "kernels:expected"\nparameters.a = [0, 1]\nrules = ["a > 0"]\ndefault.a = 0', "fails the rule"),
        ("parameters = { a = [0, 1] }", "nothing to time"),
    ],
)
def test_a_mistake_in_the_last_job_stops_the_first(cli, job, write, script, last, words):
    file = write("files/two.toml", f"[[sweeps]]{JOB.format(how=[1])}[[sweeps]]\n{last}")
    message = cli("sweep", file).mistake()
    assert "sweep 2" in message
    assert words in message
    assert not script[1]


def test_options_replace_settings_and_jobs_share_the_budget(cli, job, write, script):
    second = '[[sweeps]]\nfunction = "kernels:expected"\nworkloads = [{ n = 1 }, { n = 2 }, { n = 3 }]'
    file = write("files/two.toml", f'budget = "1m"\nseed = 4\ntrials = 9\n[[sweeps]]{JOB.format(how=[1])}{second}')
    cli("sweep", file, "--budget", "100h", "--seed", "0")
    first, last = script[1]
    assert (first["seed"], first["trials"], first["arch"]) == (0, 9, None)
    assert [round(call["budget"] / 3600) for call in (first, last)] == [25, 100]


@pytest.mark.parametrize(
    ("change", "default"),
    [("parameters.a = [1, 3]", {"a": 1}), ("parameters.a = [2]", None), ('rules.r = "a > 1"', None)],
)
def test_an_ops_default_is_kept_only_where_the_file_admits_it(cli, write, script, change, default):
    write(
        "own.py",
        'from tuner import *\nOP = Op("own", [Variant("v", "own:f", Space({"a": [1, 2]}), {"a": 1})], "own:f")',
    )
    cli("sweep", write("s.toml", f'op = "own:OP"\n{change}'))
    assert script[1][0]["op"].variants[0].default == default


def test_a_ck_config_gives_tiles_and_its_traits_become_workloads(cli, write, script):
    traits = {"reduce_op": {"values": ["max", "avg"]}, "pooling_dim": {"values": ["2d"]}}
    tiles = {"block_m": {"min": 128, "max": 256, "step": 128}}
    cli("sweep", write("ck.json", json.dumps({"tile_config": tiles, "trait_config": traits})))
    ((op, workloads),) = [(call["op"], call["workloads"]) for call in script[1]]
    assert [workload.options["reduce_op"] for workload in workloads] == 4 * ["max"] + 2 * ["sum"]
    (tile,) = [variant for variant in op.variants if variant.name == "tile"]
    assert tile.space_for(workloads[0], get_arch("sm90")).parameters["block_m"] == (128, 256)


def test_the_summary_of_a_gpu_sweep(cli, job, script):
    script[0].extend(
        [
            Skipped("double", "odd", "even", "n=3 is odd"),
            FUNNEL,
            Reused(trial("torch", 50.0, variant="aten", baseline=True)),
            trial("lucky", 5.0),
            trial("a", 10.0),
            trial("b", 10.1),
            trial("same", status="duplicate"),
            trial("big", status="too_large", reason="needs 300,000 bytes"),
            trial("bigger", status="too_large", reason="needs 400,000 bytes"),
            trial("lucky", 12.0),
        ]
    )
    result = cli("sweep", job("add"), "--json").json()
    (summary,) = result["jobs"]
    assert (result["measured"], result["reused"]) == (6, 1)
    counts = [
        summary["funnel"][key] for key in ("enumerated", "rejected", "not_tried", "duplicates", "failed", "timed")
    ]
    assert counts == [12, {"allowed": 2}, 3, 1, {"too_large": 2}, 4]
    assert summary["reasons"] == {"too_large": {"needs 300,000 bytes": 2}}
    winners = summary["workloads"][0]["winners"]
    assert [(row["config"]["how"], row["tied_with"]) for row in winners] == [("a", 1), ("b", 1)]

    text = cli("sweep", job("add"))
    assert "5.00x the speed of aten  1.25x the floor" in text.out
    assert "2 configs tie for first" in text.out
    assert "1 workload skipped" in text.out
    assert "CPU" not in text.out
    assert "7 of 10 tried, best 10.0 us" in text.err


@pytest.mark.parametrize(
    ("events", "code", "words"),
    [
        ([FUNNEL, trial("a", status="wrong")], 1, "no winner: no config was verified and timed (1 wrong)"),
        ([replace(FUNNEL, valid=0)], 1, "the rules reject every config"),
        ([replace(FUNNEL, gpu="cpu"), trial("a", status="compiled", gpu="cpu")], 0, "compiled, with no GPU to time"),
        ([FUNNEL, trial("a", 10.0), KeyboardInterrupt()], 130, "how=a"),
        ([KeyboardInterrupt()], 130, "not started"),
    ],
)
def test_exit_status(cli, job, script, events, code, words):
    script[0].extend(events)
    result = cli("sweep", job("add"))
    assert result.code == code
    assert words in result.out


def test_a_lost_model_leaves_the_later_jobs_and_the_summary_to_the_others(cli, write, script):
    script[0].extend([FUNNEL, trial("a", 10.0), NodesLost("every node with A100 has left")])
    jobs = "".join(f'[[sweeps]]\nname = "{name}"\nfunction = "math:sqrt"\n' for name in "ab")
    result = cli("sweep", write("two.toml", jobs))
    assert (result.code, len(script[1])) == (2, 2)
    assert "2 trials measured now" in result.out
    assert result.err.endswith("error: every node with A100 has left\n")


def test_a_function_is_tuned_on_the_cpu_and_then_reused(job):
    file = job("add", "wrong", "raises", "barred")
    first = start(file)
    out, err = first.communicate()
    assert first.returncode == 0, err
    assert "how=add" in out
    assert "no [red]such[/red] way" in out
    assert all("CPU" in line for line in out.splitlines() if " us" in line)
    frame = tuner.load("results/local")
    assert dict(zip(frame["how"], frame["status"], strict=True)) == {"add": "ok", "wrong": "wrong", "raises": "raised"}

    result = json.loads(start(file, "--json").communicate()[0])
    assert (result["measured"], result["reused"]) == (0, 3)
    assert result["jobs"][0]["funnel"]["rejected"] == {"allowed": 1}


def test_ctrl_c_keeps_and_prints_the_best_so_far(job):
    with start(job("race1", "race2"), "--json") as process:
        while not Path("hanging").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        out, err = process.communicate()
    assert process.returncode == 130
    assert "Traceback" not in err
    result = json.loads(out)
    assert result["interrupted"]
    first = Path("first").read_text()
    assert result["jobs"][0]["workloads"][0]["winners"][0]["config"] == {"how": first}
    assert list(tuner.load("results/local")["how"]) == [first]


def test_gpus_beside_ray_is_refused_before_a_cluster_is_joined(cli, job, monkeypatch):
    monkeypatch.setitem(sys.modules, "tuner.measure.cluster", None)
    assert "give one" in cli("sweep", job("add"), "--gpus", "all", "--ray", "unused").mistake()
