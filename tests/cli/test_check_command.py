"""`tuner check` and `tuner sweep --winners`, with real workers."""

import json
from pathlib import Path

import pytest

import tuner
from tuner.records import Trial
from tuner.store import Store, config_of
from tuner.winners import Winner, dumps

KERNELS = """
def make_inputs(workload, device):
    import torch
    return (torch.ones(workload.options["n"], device=device),)

def expected(x):
    return x * 2

def double(x, how):
    return x * 3 if how == "wrong" else x + x
"""
JOB = """
trials = 1
function = "kernels:double"
inputs = "kernels:make_inputs"
reference = "kernels:expected"
workloads = [{ n = 64 }, { n = 128 }]
parameters = { how = ["a", "b", "c"] }
rules = { allowed = "how != 'barred'" }
"""
USUAL = {"op": "double", "workload": "n=64", "options": {"n": 64}, "variant": "double", "time_us": 1e-3}
USUAL |= {"gpu": "Other GPU", "arch": "sm90", "config": {"how": "a"}, "timing": "graph"}


@pytest.fixture
def best(write):
    write("kernels.py", KERNELS)
    write("s.toml", JOB)
    return lambda *changes: write("best.json", dumps([Winner(**USUAL | each) for each in changes]))


def test_another_gpu_s_winner_is_verified_and_its_time_is_not_judged(cli, best):
    result = cli("check", best({}), "--sweep", "s.toml")
    assert result.code == 0
    assert "so speed was not checked" in result.out
    assert result.out.endswith("Passed. 1 winner: 1 verified\n")
    assert cli("check", "best.json", "--sweep", "s.toml", "--timed").code == 1
    assert not Path("results").exists()


def test_each_kind_of_failure_is_named(cli, best):
    changes = [{"config": {"how": "wrong"}}, {"config": {"how": "barred"}}, {"variant": "gone"}, {"op": "other"}]
    result = cli("check", best(*changes, {"imported": True}), "--sweep", "s.toml", "--json")
    report = json.loads(result.out)
    assert (result.code, report["passed"]) == (1, False)
    assert [each["status"] for each in report["winners"]] == ["wrong", "rejected", "missing", "missing", "skipped"]
    assert "--sweep" in report["winners"][3]["reason"]


def test_workloads_share_a_sweep_unless_they_share_a_name(cli, best, monkeypatch):
    sweeps, sweep = [], tuner.sweep

    def noted(op, workloads, **options):
        sweeps.append([each.options["n"] for each in workloads])
        return sweep(op, workloads, **options)

    monkeypatch.setattr("tuner.tuning.sweep", noted)
    wrong = {"workload": "other", "options": {"n": 8}, "config": {"how": "wrong"}}
    result = cli("check", best({}, {"options": {"n": 32}}, wrong), "--sweep", "s.toml", "--json")
    assert [each["status"] for each in json.loads(result.out)["winners"]] == ["verified", "verified", "wrong"]
    assert sweeps == [[64, 8], [32]]


def test_checking_nothing_is_no_success(cli, best):
    result = cli("check", best({"imported": True}, {"op": "other"}), "--op", "double")
    assert result.code == 1
    assert "Nothing could be checked." in result.out


def test_a_built_in_op_is_found_by_name_and_compiled_for_its_winner_s_arch(cli, best):
    winner = {"op": "scale_factors", "variant": "tile", "arch": "sm80"}
    winner["options"] = {"mn": 256, "k": 1024, "layout": "mn_major", "target": "sm90"}
    configs = [{"block_mn": 32, "block_k": 8, "num_warps": warps} for warps in (4, 64)]
    report = json.loads(cli("check", best(*(winner | {"config": each} for each in configs)), "--json").out)
    good, bad = report["winners"]
    assert (good["failed"], good["reference"], bad["status"]) == (False, "reference", "rejected")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["absent.json"], "cannot read absent.json"),
        (["s.toml"], "s.toml is not JSON"),
        (["best.json", "--threshold", "0.05"], "such as 5%"),
        (["best.json", "--gpu", "Other"], "did you mean 'Other GPU'"),
    ],
)
def test_a_mistake_gets_one_line(cli, best, args, words):
    best({})
    assert words in cli("check", *args).mistake()


def test_sweep_times_just_the_winners_of_a_store_and_an_export(cli, best):
    with Store("theirs") as store:
        for gpu, how, time_us in [("A", "a", 1.0), ("A", "c", 2.0), ("B", "unlisted", 1.0), ("C", "barred", 1.0)]:
            store.add(Trial(**USUAL | {"gpu": gpu, "config": {"how": how}, "time_us": time_us}, status="ok"))
    export = best({"config": {"how": "b"}}, {"options": {"n": 7}, "config": {"how": "c"}})
    result = cli("sweep", "s.toml", "--winners", "theirs", "--winners", export, "--out", "mine")
    assert result.code == 0
    rows = tuner.load("mine").to_dict("records")
    assert {(row["workload"], config_of(row)["how"]) for row in rows} == {("n=64", x) for x in ("a", "b", "unlisted")}
    assert "how=barred was not tried" in result.err


def test_the_rest_of_the_space_is_not_counted_as_untried(cli, best):
    out = " ".join(cli("sweep", "s.toml", "--winners", best({})).out.split())
    assert "left out by --winners 2" in out
    assert "not tried" not in out


def test_sweep_refuses_winners_of_other_workloads(cli, best):
    assert "has no winner for any of double n=64" in cli("sweep", "s.toml", "--winners", best({"op": "x"})).mistake()
