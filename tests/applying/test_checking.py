"""`tuner.check`, with real workers."""

import json
import time
from dataclasses import replace

import pytest
import torch
import triton
import triton.language as tl

import tuner
from tuner import Space, TunerError, Workload
from tuner.checking import verdict_on
from tuner.export import export
from tuner.records import Trial
from tuner.winners import Winner

PLACE = {"op": "add", "workload": "w", "variant": "tile", "gpu": "NVIDIA H200", "arch": "sm90", "config": {}}
WINNER = Winner(**PLACE, options={}, time_us=100.0, spread_us=1.0, timing="graph")
TRIAL = Trial(**PLACE, status="ok", time_us=100.0, spread_us=2.0, timing="graph")


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"time_us": 50.0}, "ok"),
        ({"time_us": 107.9}, "ok"),
        ({"time_us": 108.1}, "slower"),
        ({"time_us": 900.0, "gpu": "NVIDIA H20"}, "verified"),
        ({"time_us": 900.0, "timing": "eager"}, "verified"),
        ({"status": "wrong", "gpu": "NVIDIA H20"}, "wrong"),
        ({"status": "compile_error", "time_us": None}, "compile_error"),
        ({"status": "compiled", "time_us": None}, "compiled"),
    ],
)
def test_a_time_is_judged_beyond_noise_and_threshold_on_its_own_gpu(change, status):
    verdict = verdict_on(WINNER, replace(TRIAL, **change), 0.05)
    assert (verdict.status, verdict.failed) == (status, status in ("slower", "wrong", "compile_error"))


def doubler(fault=None):
    def double(x, how):
        if fault == "slow":
            time.sleep(0.02)
        return x * 3 if how == "b" and fault == "wrong" else x + x

    return double


HOWS = {"how": ["a", "b", "c"]}
X = torch.ones(8)


@pytest.fixture(scope="module")
def best(tmp_path_factory):
    """A winner recorded at 2 ms, which only the slow function exceeds."""
    path = tmp_path_factory.mktemp("check") / "best.json"
    export(tuner.tune(doubler(), {"how": ["b"]}, (X,), reference=lambda x: 2 * x).assign(time_us=2000.0), "json", path)
    return path


@pytest.mark.parametrize("truth", [{"reference": lambda x: 2 * x}, {"default": {"how": "a"}}, {}])
def test_a_winner_is_verified_against_whatever_there_is(best, truth):
    right = tuner.check(best, doubler(), HOWS, (X,), **truth)
    assert right
    assert [(each.status, each.source_changed) for each in right.verdicts] == [("ok", False)]
    wrong = tuner.check(best, doubler("wrong"), HOWS, (X,), **truth)
    assert not wrong
    assert [(each.status, each.source_changed) for each in wrong.failures] == [("wrong", True)]


def test_a_slowdown_fails(best):
    checked = tuner.check(best, doubler("slow"), HOWS, (X,), reference=lambda x: 2 * x)
    assert [each.status for each in checked.failures] == ["slower"]
    assert "recorded at 2,000.00 us" in repr(checked)


def test_a_slowdown_that_a_second_timing_does_not_confirm_passes(best, monkeypatch):
    times_us = [9000.0, 2000.0]

    def sweep(op, workloads, *, progress, **_):
        place = {"workload": workloads[0].name, "variant": "double", "gpu": "cpu"}
        progress(replace(TRIAL, **place, config={"how": "b"}, timing="cpu", time_us=times_us.pop(0)))

    monkeypatch.setattr("tuner.tuning.sweep", sweep)
    assert tuner.check(best, doubler(), HOWS, (X,))
    assert not times_us


def test_a_winner_that_the_space_has_outgrown_fails(best):
    barred = tuner.check(best, doubler(), lambda x: Space(HOWS, {"not_b": "how != 'b'"}), (X,))
    assert [(each.status, "not_b" in each.reason) for each in barred.failures] == [("rejected", True)]

    def double(x, way):
        return x + x

    assert [each.status for each in tuner.check(best, double, {"way": [1]}, (X,)).failures] == ["missing"]


def test_checking_nothing_is_no_success(best):
    for checked in (tuner.check(best, doubler(), HOWS, (torch.ones(9),)), tuner.check(best, tuner.ops.pooling.OP)):
        assert not checked
        assert [each.status for each in checked.verdicts] == ["skipped"]


@pytest.mark.parametrize(
    ("args", "options", "words"),
    [
        ((doubler(), HOWS, (X,)), {"threshold": "5%"}, "such as 0.05"),
        ((doubler(),), {}, "no space"),
        ((tuner.ops.pooling.OP,), {"tolerance": 0.1}, "tolerance is for a function"),
    ],
)
def test_a_mistake_gets_one_clear_message(best, args, options, words):
    with pytest.raises(TunerError, match=words):
        tuner.check(best, *args, **options)


@triton.jit
def _row_sums(x, y, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    tl.store(y + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * n + columns, columns < n, 0.0)))


def row_sums(x, BLOCK):
    y = x.new_empty(x.shape[0])
    _row_sums[(x.shape[0],)](x, y, x.shape[1], BLOCK)
    return y


@pytest.mark.gpu
def test_a_kernel_is_tuned_applied_and_checked(tmp_path, caplog):
    def space(x):
        return Space({"BLOCK": [1024]}, ["BLOCK >= n"], {"n": x.shape[1]})

    x, path, truth = torch.ones(4096, 1000, device="cuda"), tmp_path / "best.json", {"reference": lambda x: x.sum(1)}
    export(tuner.tune(row_sums, space(x), (x,), **truth), "json", path)
    fast = tuner.tuned(row_sums, space, default={"BLOCK": 4096})
    with tuner.apply(path):
        rows = [torch.ones(4096, n, device="cuda") for n in (1000, 900, 3000)]
        assert [fast(each)[0].item() for each in rows] == [1000, 900, 3000]
        assert [fast.choice(each).match for each in rows] == ["exact", "nearest", "default"]
    assert "has changed" not in caplog.text

    assert [each.status for each in tuner.check(path, row_sums, space, (x,), **truth, threshold=1).verdicts] == ["ok"]
    file = json.loads(path.read_text())
    file["winners"][0]["time_us"] /= 10
    path.write_text(json.dumps(file))
    assert [each.status for each in tuner.check(path, row_sums, space, (x,), **truth).failures] == ["slower"]


@pytest.mark.gpu
def test_a_built_in_op_is_applied_and_checked(tmp_path):
    from tuner.ops.pooling.reference import inputs, reference

    op, path = tuner.ops.pooling.OP, tmp_path / "best.json"
    workload = Workload("w", {"shape": [8, 64, 56, 56], "window": 2, "propagate_nan": False})
    tile = {"block_m": 1024, "warp_m": 8, "warp_tile_m": 512, "thread_tile_m": 4}
    tile |= dict.fromkeys(["block_n", "warp_n", "warp_tile_n", "thread_tile_n"], 1)
    export(tuner.sweep(op, [workload], only={"w": [("tile", tile)]}), "json", path)
    assert [each.status for each in tuner.check(path, op, threshold=1).verdicts] == ["ok"]

    larger = Workload("larger", {**workload.options, "shape": [9, 64, 60, 60]})
    fast, args = tuner.tuned(op, larger), inputs(larger, "cuda")
    with tuner.apply(path):
        assert (fast.choice(*args).match, fast.choice(*args).config) == ("nearest", tile)
        assert torch.equal(fast(*args), reference(*args))
