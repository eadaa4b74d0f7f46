"""What one command writes, another reads with the same result."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import tuner
from tuner.analysis.portfolio import portfolios
from tuner.errors import TunerError
from tuner.export import export
from tuner.records import Trial
from tuner.store import Store


def trial(gpu, n, time_us, **changes):
    usual = {"op": "add", "workload": "w", "variant": "tile", "arch": "sm90", "config": {"n": n}}
    outcome = {"status": "ok" if time_us else "duplicate", "time_us": time_us, "launches": f"kernel{n}"}
    return Trial(**usual | outcome | changes, gpu=gpu)


def store(folder, *trials):
    with Store(folder) as opened:
        for each in trials:
            opened.add(each)
    return folder


def test_a_duplicate_keeps_its_outcome_through_csv(cli):
    on_b = [trial("B", 1, None, launches="kernel2"), trial("B", 2, 15.0), trial("B", 3, 10.0)]
    on_b += [trial("B", 1, 5.0, workload="v")]
    cli("export", store("ours", trial("A", 1, 10.0), *on_b), "--out", "t.csv")
    cli("import", "t.csv", "--out", "back")
    for folder in ("ours", "back"):
        assert tuner.compare(folder).loss_matrix(workload="w").loc["A", "B"] == 1.5
        assert [each.uncovered for each in portfolios(tuner.load(folder), 1)] == [[], []]


def test_an_imported_time_does_not_stand_in_for_a_duplicate_of_ours(cli):
    theirs = trial("B", 2, 5.0, imported=True)
    ours = [trial("A", 1, 10.0), trial("B", 1, None, launches="kernel2"), trial("B", 2, 15.0)]
    losses = tuner.compare(store("s", theirs, *ours)).losses.set_index(["tuned_on", "run_on"])
    assert losses.loc[("A", "B"), "time_us"] == 15.0


def test_a_dash_survives_a_kernel_tuner_cache(cli):
    other = trial("A", 2, 3.0, variant="other", config={"m": "--"})
    export(store("ours", trial("A", "-", 1.0), other), "kernel-tuner", "cache.json")
    cli("import", "cache.json", "--out", "back")
    assert list(tuner.load("back")["config"]) == ['{"n": "-"}', '{"m": "--"}']


def test_the_suffix_chooses_the_format_unless_one_is_named(cli):
    store("s", trial("A", 1, 1.0))
    chosen = [cli("export", "s", "--out", out, "--json").json()["format"] for out in ("a.py", "a.CSV", "a.json", "a")]
    assert chosen == ["python", "csv", "json", "json"]
    cli("export", "s", "--out", "a.py", "--format", "json")
    assert Path("a.py").read_text().startswith("{")


def test_what_cannot_be_exported_gets_a_message(cli):
    store("s", trial("A", 1, 1.0))
    assert "Cannot write" in cli("export", "s", "--format", "t4", "--out", "x" * 300).mistake()
    with pytest.raises(TunerError, match="lacks the columns options"):
        export(tuner.load("s").drop(columns="options"), "json", "best.json")


@pytest.mark.parametrize("format", ["csv", "t4", "kernel-tuner"])
def test_an_export_replays_without_its_torch_call(cli, format):
    baseline = trial("A", 0, 1.0, variant="torch", config={}, baseline=True)
    export(store("s", baseline, trial("A", 1, 4.0), trial("A", 2, 2.0)), format, "table")
    found = cli("replay", "table", "--seeds", 1, "--json").json()
    assert (found["configs"], found["best_us"]) == (2, 2.0)


def test_replay_takes_the_options_that_its_messages_name(cli, write):
    table = write("t.csv", "n,time,gflops\n1,2.5,1.1\n2,1.5,2.2\n")
    assert "--unit" in cli("replay", table).mistake()
    result = cli("replay", table, "--unit", "ms", "--ignore", "gflops", "--seeds", 1, "--json")
    assert (result.json()["best_us"], result.err) == (1500, "")
    assert "Name it with --gpu" in cli("import", table, "--unit", "ms", "--out", "s").err


def test_a_whole_float_in_a_cache_is_the_int_of_a_table(cli, write):
    entries = {str(n): {"n": n, "share": n / 32, "time": n} for n in (16.0, 32.0)}
    write("add__A.json", json.dumps({"tune_params_keys": ["n", "share"], "cache": entries}))
    write("add__B.csv", "n,share,time_ms\n16,0.5,3\n32,1,2\n")
    for file in ("add__A.json", "add__B.csv"):
        cli("import", file, "--out", "s")
    assert tuner.compare("s").loss_matrix().to_numpy().tolist() == [[1, 1.5], [2, 1]]


@pytest.mark.parametrize(
    ("fields", "unverified"),
    [({"reference": ""}, True), ({"reference": "default"}, False), ({"imported": True}, False)],
)
def test_rank_and_export_say_if_a_winner_of_ours_was_not_verified(cli, fields, unverified):
    store("s", replace(trial("A", 1, 1.0), **{"reference": "", "timing": "graph"} | fields))
    ranked = cli("rank", "s").out
    assert ("not verified" in ranked, "imported" in ranked) == (unverified, "imported" in fields)
    assert ("not verified" in cli("export", "s", "--out", "best.py").err) == unverified


def test_each_row_is_set_beside_the_baseline_of_its_own_origin_by_name(cli):
    untuned = replace(trial("A", 0, 8.0), variant="untuned", config={}, baseline=True)
    store("s", replace(trial("A", 1, 1.0), imported=True), trial("A", 2, 2.0), untuned)
    assert [row["speedup"] for row in cli("rank", "s", "--json").json()] == [None, 4.0, 1.0]
    assert "4.00x the speed of untuned" in cli("rank", "s").out
