"""Faults that are no config's doing: kills, a full disk, a disturbed GPU, and a container's limits."""

import os
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest
import torch
import triton
import triton.language as tl

import tuner
from tuner.measure import cache, crew, quota, worker
from tuner.measure.job import Outcome
from tuner.measure.lab import Lab
from tuner.measure.watch import Watch


def test_random_kills_a_full_disk_and_a_cut_journal_lose_nothing(script):
    kills, problems = script("bench_faults").run(8, seed=0)
    assert (kills.total(), problems) == (8, [])


@pytest.mark.parametrize("victim", ["worker", "fork server"])
def test_a_kill_from_outside_is_not_blamed_on_the_config(tmp_path, victim):
    def fn(x, n):
        if not x.is_meta and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            (psutil.Process() if victim == "worker" else psutil.Process().parent()).kill()
            time.sleep(60)
        return 2 * x

    assert tuner.tune(fn, {"n": [1, 2]}, (torch.ones(2),), reference=lambda x: 2 * x)["status"].tolist() == ["ok"] * 2
    assert (tmp_path / "killed").exists()


def test_a_worker_is_replaced_before_it_has_grown(tmp_path, monkeypatch):
    monkeypatch.setitem(worker._MOST_CALLS, "cpu", 4)
    fn = lambda x, n: (x.is_meta or (tmp_path / str(os.getpid())).touch(), 2 * x)[1]  # noqa: E731
    frame = tuner.tune(fn, {"n": range(12)}, (torch.ones(2),), reference=lambda x: 2 * x)
    assert frame["status"].tolist() == ["ok"] * 12
    assert len(list(tmp_path.iterdir())) >= 3


@pytest.fixture
def busy_for(monkeypatch):
    """Has the next so many looks at the device find it busy, and the timings among them take a second."""
    left = [0]
    run = Lab._run

    def disturbed(lab, method, *args, **options):
        result = run(lab, method, *args, **options)
        if method == "prepare" or left[0] <= 0:
            return result
        left[0] -= 1
        spoil = lambda each: replace(each, reason="timed while it was busy", samples_us=(1e6,))  # noqa: E731
        return spoil(result) if isinstance(result, Outcome) else [spoil(each) for each in result]

    monkeypatch.setattr(Lab, "_run", disturbed)
    monkeypatch.setattr(crew, "QUIET_WAIT_S", 1.0)
    return lambda looks: left.__setitem__(0, looks)


def naps(**options):
    fn = lambda x, ms: x if x.is_meta else (time.sleep(ms / 1000), 2 * x)[1]  # noqa: E731
    space = {"ms": [0, *range(100, 107)]}
    return tuner.tune(fn, space, (torch.ones(2),), reference=lambda x: 2 * x, search="exhaustive", **options)


@pytest.mark.parametrize("looks", [2, 10])
def test_trials_that_a_burst_hit_are_timed_again(busy_for, looks, caplog):
    busy_for(looks)
    frame = naps()
    assert (frame["ms"][0], set(frame["reason"]), frame["time_us"].max() < 1e6) == (0, {""}, True)
    assert "too long" not in caplog.text


def test_a_gpu_that_stays_busy_is_reported_and_the_next_sweep_puts_it_right(busy_for, tmp_path, caplog):
    busy_for(1000)
    assert set(naps(out=tmp_path)["reason"]) == {"timed while it was busy"}
    assert caplog.text.count("their times may be too long") == 1
    busy_for(0)
    naps(out=tmp_path)
    frame = tuner.load(tmp_path)
    assert (frame["ms"][0], set(frame["reason"]), len(frame)) == (0, {""}, 8)


CALM, WAITED, SLOW = (25, 70), (2000, 70), (25, 140)


@pytest.mark.parametrize(
    ("readings", "throttle", "words"),
    [
        ([(60, 85)], "", ""),
        ([WAITED, CALM, SLOW, CALM, CALM], "", ""),
        ([WAITED, CALM, WAITED, WAITED, CALM], "", "other work was using the GPU"),
        ([SLOW] * 5, "", "the GPU ran slower than before"),
        ([], "too hot", "the GPU was too hot"),
    ],
)
def test_one_odd_reading_convicts_no_gpu(readings, throttle, words):
    causes = iter(["", throttle])
    watch = Watch(iter([CALM, *readings]).__next__, causes.__next__)
    assert [watch.trouble(), watch.trouble()] == ["", words]


@triton.jit
def double(x, y, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(y + offsets, 2 * tl.load(x + offsets, offsets < 16), offsets < 16)


def launch(x, BLOCK):
    y = torch.empty_like(x)
    double[(1,)](x, y, BLOCK)
    return y


@pytest.mark.gpu
def test_another_process_on_the_gpu_is_noticed():
    code = "import torch\na = torch.randn(4096, 4096, device='cuda')\n(a @ a).sum().item()\nprint(flush=True)\n"
    with subprocess.Popen([sys.executable, "-c", code + "while True: a @ a"], stdout=subprocess.PIPE) as other:
        try:
            other.stdout.readline()
            frame = tuner.tune(launch, {"BLOCK": [16, 32]}, (torch.ones(16, device="cuda"),))
        finally:
            other.kill()
    assert set(frame["reason"]) == {"timed while other work was using the GPU"}


@pytest.mark.triton
def test_only_our_entries_leave_the_compile_cache_and_the_oldest_first(tmp_path, monkeypatch):
    def compile_(*blocks):
        before = set(tmp_path.iterdir())
        frame = tuner.tune(launch, {"BLOCK": blocks}, (torch.ones(16),), reference=lambda x: 2 * x)
        assert set(frame["status"]) == {"compiled"}
        tuner.measure.pool._warm.pool.setting = None  # New workers, which have nothing in memory.
        (entry,) = set(tmp_path.iterdir()) - before
        return entry

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    theirs, reused, old = compile_(16), compile_(32), compile_(64)
    (theirs / cache.MARK).unlink()
    os.utime(reused / cache.MARK, (1, 1))
    os.utime(old / cache.MARK, (2, 2))
    new = compile_(16, 32, 128)
    cache.prune(tmp_path, 1e9)
    assert old.exists()
    cache.prune(tmp_path, 0)
    assert set(tmp_path.iterdir()) == {theirs, reused, new}
    assert not (theirs / cache.MARK).exists()


@pytest.mark.triton
def test_new_entries_set_off_pruning(tmp_path):
    code = (
        "import threading; from triton.runtime.cache import get_cache_manager; from tuner.measure import cache\n"
        "cache.track()\n"
        "for key in range(600): get_cache_manager(f'{key:064x}')\n"
        "[each.join() for each in threading.enumerate() if each.daemon]"
    )
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / cache.MARK).write_text("x")
    os.utime(tmp_path / "old" / cache.MARK, (1, 1))
    environment = os.environ | {"TRITON_CACHE_DIR": str(tmp_path), "TUNER_CACHE_GB": "0"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert not (tmp_path / "old").exists()


def test_a_cache_limit_that_is_no_number(monkeypatch):
    monkeypatch.setenv("TUNER_CACHE_GB", "5GB")
    with pytest.raises(tuner.TunerError, match="TUNER_CACHE_GB='5GB': give a number"):
        tuner.tune(launch, {"BLOCK": [16]}, (torch.ones(16),))


@pytest.mark.triton
def test_an_assembler_that_is_killed_runs_again(tmp_path, monkeypatch):
    from triton.backends.nvidia.compiler import get_ptxas

    (wrapper := tmp_path / "ptxas").write_text(
        f'#!/bin/sh\n[ "$1" != --version ] && mkdir {tmp_path}/killed && kill -9 $$\nexec {get_ptxas(90).path} "$@"'
    )
    wrapper.chmod(0o755)
    for name in ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"):  # Triton 3.9 takes the second for sm90.
        monkeypatch.setenv(name, str(wrapper))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    assert tuner.tune(launch, {"BLOCK": [16]}, (torch.ones(16),))["status"].tolist() == ["compiled"]
    assert (tmp_path / "killed").exists()


@triton.constexpr_function
def write_to_a_full_disk():
    from pathlib import Path  # Triton refuses a global that it cannot hash.

    with Path("/dev/full").open("wb", buffering=0) as file:
        file.write(b"x")


@triton.jit
def unlucky(x):
    write_to_a_full_disk()


def test_a_full_disk_is_not_stored_as_a_compile_error(tmp_path):
    with pytest.raises(tuner.TunerError, match="no room to compile"):
        tuner.tune(lambda x, n: unlucky[(1,)](x), {"n": [1]}, (torch.ones(2),), out=tmp_path)
    assert tuner.load(tmp_path).empty


V1 = {"cpu/cpu.cfs_quota_us": "250000", "cpu/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": 2**62}


@pytest.mark.parametrize(
    ("groups", "files", "gpus", "workers"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 1, 64),
        ("0::/pod/box", {"pod/cpu.max": "1600000 100000", "pod/box/cpu.max": "max 100000"}, 1, 15),
        ("0::/", {"cpu.max": "1600000 100000"}, 4, 12),
        ("0::/", {"memory.max": 6 << 30}, 1, 4),
        ("0::/", {"memory.max": 1 << 30}, 1, 1),
        ("4:memory:/docker/1\n2:cpu,cpuacct:/docker/1", V1, 1, 3),
        ("2:cpu:/", V1 | {"cpu/cpu.cfs_quota_us": "-1"}, 1, 64),
    ],
)
def test_compile_workers_fit_the_container(tmp_path, monkeypatch, groups, files, gpus, workers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(192))
    monkeypatch.setattr(os, "sysconf", lambda name: 1 << 20)
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{key}": files[key] for key in files}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert quota.compile_workers(gpus, tmp_path) == workers
