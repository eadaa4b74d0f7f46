"""One contract for one device, several GPUs and a Ray cluster; then what is particular to each."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import torch
import triton
import triton.language as tl

import tuner
from tuner.cli import main
from tuner.engine import devices
from tuner.records import Trial
from tuner.tuning import joined


@pytest.fixture(scope="module")
def nodes(script):
    """A real cluster of three nodes, each with a compile cache of its own."""
    pytest.importorskip("ray")
    loopback = script("loopback_cluster")
    with loopback.loopback_cluster() as cluster:
        caches = [f"{os.environ['RAY_TMPDIR']}/cache{number}" for number in range(3)]
        with pytest.MonkeyPatch.context() as patch:
            for cache in caches:
                patch.setenv("TRITON_CACHE_DIR", cache)
                loopback.add_node(cluster)
        cluster.caches = caches
        yield cluster


@pytest.fixture(scope="module")
def cluster(nodes):
    with joined(nodes.address, []) as held:
        yield held


@pytest.fixture(params=["one device", "gpus", "ray"])
def place(request, cards):
    if request.param == "gpus":
        cards("cpu", "cpu", "cpu")
        return {"gpus": "all"}
    return {"ray": request.getfixturevalue("cluster")} if request.param == "ray" else {"arch": "gfx90a"}


def op_of(run, space, *, reference=lambda x: 2 * x, on_meta=False):
    """Arithmetic on meta tensors would cost each new compile worker a second of imports."""

    def fn(x, **config):
        return x if x.is_meta and not on_meta else run(x, **config)

    return tuner.Op(
        "op", [tuner.Variant("fn", fn, space)], lambda w, device: (torch.ones(16, device=device),), reference
    )


def workloads(count):
    return [tuner.Workload(f"w{number}") for number in range(count)]


def behaving(log):
    def fn(x, how):
        with log.open("a") as file:
            print(how, file=file)
        if how in ("abort", "kill"):
            os.kill(os.getpid(), signal.SIGABRT if how == "abort" else signal.SIGKILL)
        time.sleep({"fast": 0.001, "slow": 0.04, "hang": 60}.get(how, 0))
        return {"wrong": x, "raise": None}.get(how, 2 * x) + 0

    return fn


STATUSES = {"slow": "ok", "abort": "crashed", "wrong": "wrong", "kill": "crashed", "raise": "raised", "fast": "ok"}


def test_each_config_gets_one_row_and_is_never_run_again(place, tmp_path):
    log = tmp_path / "log"
    op = op_of(behaving(log), {"how": [*STATUSES, "hang"]})
    for _ in range(2):
        frame = tuner.sweep(op, workloads(1), timeout=3, out=tmp_path, **place)
        assert dict(zip(frame["how"], frame["status"], strict=True)) == STATUSES | {"hang": "timeout"}
        assert frame["how"][:2].tolist() == ["fast", "slow"]
        assert len(tuner.load(tmp_path)) == 7
        runs = Counter(log.read_text().split())
        assert not runs or (runs["abort"], runs["hang"], runs["kill"]) == (1, 1, 3)
        log.write_text("")
    assert not runs


def test_many_workloads_are_each_finished_on_one_device(place):
    op = op_of(lambda x, ms: (time.sleep(ms / 1000), x * (2 + (ms == 2)))[1], {"ms": [0, 1, 2]}, reference=None)
    frame = tuner.sweep(op, workloads(5), **place)
    assert Counter(zip(frame["ms"], frame["status"], strict=True)) == {(0, "ok"): 5, (1, "ok"): 5, (2, "wrong"): 5}
    assert frame["device_id"].nunique() == (1 if "arch" in place else 3)
    assert frame[frame["finalist"]].groupby("workload")["device_id"].nunique().tolist() == [1] * 5


def test_a_users_mistake_ends_every_workload_with_one_error(place):
    op = op_of(lambda x, n: 2 * x, {"n": [1, 2]}, reference=lambda x: 1 / 0)
    with pytest.raises(tuner.TunerError, match=r"the reference fails .* ZeroDivisionError"):
        tuner.sweep(op, workloads(4), **place)


def test_a_budget_holds_and_every_workload_gets_a_winner(place):
    op = op_of(lambda x, **config: 2 * x, {name: range(1000) for name in "abc"})
    frame = tuner.sweep(op, workloads(4), search="random", budget=0.2, **place)
    assert frame[frame["rank"] == 1]["workload"].nunique() == 4


def test_a_slow_card_does_not_pick_the_winner(cards, monkeypatch, tmp_path):
    def fn(x, ms):
        """The card that first meets the best config adds 40% to every time."""
        assert os.environ["CARD"] in ("7", "9")
        if ms == 100 and not any(tmp_path.iterdir()):
            (tmp_path / os.environ["CARD"]).touch()
        time.sleep(ms / 1000 * (1.4 if (tmp_path / os.environ["CARD"]).exists() else 1))
        return 2 * x

    cards("cpu", "cpu", "cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7, 9")
    events = []
    op = op_of(fn, {"ms": [100, *range(125, 137)]})
    frame = tuner.sweep(op, workloads(1), search="exhaustive", gpus=[1, 2], progress=events.append)
    first = next(each for each in events if isinstance(each, Trial) and each.config == {"ms": 100})
    assert first.time_us > 139_000
    assert frame["ms"][0] == 100
    assert set(frame["device_id"]) == {"card1", "card2"}
    assert frame[frame["finalist"]]["device_id"].nunique() == 1


def test_the_finalists_of_merged_stores_meet_on_one_card_and_only_once(cards, tmp_path):
    cards("cpu", "cpu")
    card_1_is_slow = lambda x, ms: (time.sleep(ms / 1000 * (1 + int(os.environ["CARD"]))), 2 * x)[1]  # noqa: E731
    op = op_of(card_1_is_slow, {"ms": [60, 40]})
    for card, ms in enumerate([60, 40]):
        tuner.sweep(op, workloads(1), only={"w0": [("fn", {"ms": ms})]}, gpus=[card], out=tmp_path / str(card))
    shutil.copytree(tmp_path / "1", tmp_path / "0", dirs_exist_ok=True)
    assert tuner.load(tmp_path / "0")["ms"].tolist() == [60, 40]
    first, again = (tuner.sweep(op, workloads(1), gpus=[0], out=tmp_path / "0") for _ in range(2))
    assert first["ms"].tolist() == [40, 60]
    assert again["recorded_at"].tolist() == first["recorded_at"].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gpus": [0, 2]}, "there is no GPU 2: this process sees 2"),
        ({"gpus": [1, 1]}, "different indices"),
        ({"gpus": "both"}, "give 'all'"),
        ({"gpus": "all", "ray": "auto"}, "give one"),
    ],
)
def test_a_wrong_choice_of_gpus(cards, options, message):
    cards("cpu", "cpu")
    with pytest.raises(tuner.TunerError, match=message):
        tuner.sweep(op_of(lambda x: 2 * x, {}), workloads(1), **options)


@pytest.mark.parametrize("has_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_all_gpus_are_those_that_there_are(has_gpu, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if not has_gpu:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    frame = tuner.sweep(op_of(lambda x: 2 * x, {}), workloads(1), gpus="all")
    assert set(zip(frame["status"], frame["timing"], strict=True)) == {("ok", "graph" if has_gpu else "cpu")}


def test_an_interrupt_ends_all_workloads_and_keeps_their_trials(cards, tmp_path):
    def interrupt(event):
        if isinstance(event, Trial) and event.workload == "w1" and event.config == {"n": 0}:
            os.kill(os.getpid(), signal.SIGINT)

    cards("cpu", "cpu")
    op = op_of(lambda x, n: (time.sleep(30 * (n > 0)), 2 * x)[1], {"n": range(50)})
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(tuner.Interrupted) as stopped:
        tuner.sweep(op, workloads(3), search="exhaustive", gpus="all", out=tmp_path, progress=interrupt)
    signal.signal(signal.SIGINT, previous)
    assert set(stopped.value.frame["status"]) == set(tuner.load(tmp_path)["status"]) == {"ok"}


@pytest.fixture
def sweep_file(tmp_path):
    """Its function needs a module beside it, which it imports only when it is called."""
    (tmp_path / "shelf").mkdir()
    (tmp_path / "shelf" / "naps.py").write_text(
        "import os, time\ndef nap(n): time.sleep(0.001 if str(n) == os.environ.get('CARD', '0') else 0.03)"
    )
    (tmp_path / "travelling.py").write_text(
        "import torch\n"
        "def inputs(workload, device): return (torch.ones(2, device=device),)\n"
        "def fn(x, n):\n    from shelf import naps\n    naps.nap(n)\n    return x if x.is_meta else x + (n == 3)\n"
    )
    file = tmp_path / "sweep.toml"
    file.write_text('function = "travelling:fn"\ninputs = "travelling:inputs"\nparameters = { n = [0, 1, 2, 3] }')
    return str(file)


def test_one_command_tunes_each_model_and_compares_them(cards, sweep_file, tmp_path, capsys, monkeypatch):
    cards("Alpha", "Beta")
    monkeypatch.setattr(sys, "path", list(sys.path))
    for flags in (["--json"], []):
        with pytest.raises(SystemExit, match="0"):
            main(["sweep", sweep_file, "--gpus", "0,1", "--out", str(tmp_path / "out"), *flags])
        out = capsys.readouterr().out
        if flags:
            summary = json.loads(out)
    best = {job["gpu"]: job["workloads"][0]["winners"][0]["config"] for job in summary["jobs"]}
    assert (best, summary["measured"]) == ({"Alpha": {"n": 0}, "Beta": {"n": 1}}, 8)
    crossed = [row for row in summary["comparison"]["losses"] if row["tuned_on"] != row["run_on"]]
    assert [row["time_ratio"] > 2 for row in crossed] == [True, True]
    assert "Alpha, Beta: 1 workload in common" in out


@pytest.mark.parametrize("address", ["local", "127.0.0.1", "127.0.0.1:port"])
def test_an_address_that_is_none(address):
    pytest.importorskip("ray")
    with pytest.raises(tuner.TunerError, match="cannot join a Ray cluster"):
        tuner.sweep(op_of(lambda x: 2 * x, {}), workloads(1), ray=address)


def test_the_command_takes_the_users_modules_to_the_nodes(nodes, sweep_file, tmp_path):
    def run(*options):
        command = [sys.executable, "-m", "tuner", "sweep", sweep_file, "--out", tmp_path / "out", "--json", *options]
        return json.loads(subprocess.check_output(command))

    assert run("--ray", nodes.address)["jobs"][0]["workloads"][0]["statuses"] == {"ok": 3, "wrong": 1}
    assert run()["reused"] == 4


@triton.jit
def double(x, y, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(y + offsets, 2 * tl.load(x + offsets, offsets < 16), offsets < 16)


def test_a_binary_follows_its_config_to_another_node(nodes, cluster):
    def launch(x, BLOCK):
        y = torch.empty_like(x)
        double[(1,)](x, y, BLOCK)
        return y

    frame = tuner.sweep(op_of(launch, {"BLOCK": [16 << n for n in range(6)]}, on_meta=True), workloads(1), ray=cluster)
    assert frame["status"].tolist() == ["compiled"] * 6
    groups = [(cache, file) for cache in nodes.caches for file in Path(cache).glob("*/__grp__*")]
    assert len(groups) > 6
    for cache, file in groups:
        paths = json.loads(file.read_text())["child_paths"]
        assert "double.cubin" in paths
        assert all(path.startswith(cache) and Path(path).exists() for path in paths.values())


def test_a_config_that_kills_its_actor_is_recorded_once_and_costs_no_node(cluster):
    def fn(x, n):
        if n == 2:
            psutil.Process().parent().parent().kill()
            time.sleep(60)
        return 2 * x

    frame = tuner.sweep(op_of(fn, {"n": range(4)}), workloads(1), ray=cluster)
    assert dict(zip(frame["n"], frame["status"], strict=True)) == {0: "ok", 1: "ok", 2: "crashed", 3: "ok"}
    assert not any(site.is_gone for site in cluster.sites)


def test_a_node_removed_midway_costs_no_trial(nodes, cluster, caplog):
    """From here on the tests change the cluster."""
    seen = []

    def remove_a_node(event):
        seen.extend([event] if isinstance(event, Trial) else [])
        if len(seen) == 8 and len(nodes.worker_nodes) == 3:
            nodes.remove_node(next(iter(nodes.worker_nodes)), allow_graceful=False)

    op = op_of(lambda x, n: (time.sleep(0.002), x * (2 + (n % 5 == 0)))[1], {"n": range(12)})
    columns = ["workload", "config", "status", "reason", "context", "source", "gpu", "arch"]
    there = tuner.sweep(op, workloads(3), ray=cluster, progress=remove_a_node)[columns]
    here = tuner.sweep(op, workloads(3))[columns]
    assert sorted(there.to_numpy().tolist()) == sorted(here.to_numpy().tolist())
    assert sum(site.is_gone for site in cluster.sites) == 1
    assert "its work goes to the others" in caplog.text


def test_a_cluster_of_two_models_loses_a_node_with_two_gpus(nodes, script, monkeypatch):
    """Ray takes a node's word for its number of GPUs, so CPU workers can stand in."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    doomed, _ = (script("loopback_cluster").add_node(nodes, num_gpus=2) for _ in range(2))
    probe = devices.probe

    def with_a_model(runner, device):
        site = runner._site
        return replace(
            probe(runner, device), gpu="Alpha" if site.node == doomed.node_id or site.name[-1] == "0" else "Beta"
        )

    def remove_the_node(event):
        if isinstance(event, Trial) and event.config == {"n": 4} and doomed in nodes.worker_nodes:
            nodes.remove_node(doomed, allow_graceful=False)

    monkeypatch.setattr(devices, "probe", with_a_model)
    op = op_of(lambda x, n: (time.sleep(0.005), 2 * x)[1], {"n": range(20)})
    frame = tuner.sweep(op, workloads(1), search="exhaustive", ray=nodes.address, progress=remove_the_node)
    assert Counter(zip(frame["gpu"], frame["status"], strict=True)) == {("Alpha", "ok"): 20, ("Beta", "ok"): 20}
    assert doomed not in nodes.worker_nodes


def test_timing_starts_once_the_vote_is_decided_and_late_configs_are_still_judged(cards, tmp_path):
    cards("cpu", "cpu")
    timed = tmp_path / "timed"

    def fn(x, n):
        while n == 4 and x.is_meta and not timed.exists():
            time.sleep(0.02)
        return x if x.is_meta else x + (n == 4)

    def progress(event):
        if isinstance(event, Trial):
            timed.touch()

    op = tuner.Op("vote", [tuner.Variant("fn", fn, {"n": range(5)})], lambda _, device: torch.ones(2, device=device))
    frame = tuner.sweep(op, [tuner.Workload("w")], search="exhaustive", gpus="all", timeout=20, progress=progress)
    assert dict(zip(frame["n"], frame["status"], strict=True)) == dict(enumerate(["ok"] * 4 + ["wrong"]))
