import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import tuner
from tuner.ops import OP_NAMES
from tuner.records import Trial
from tuner.store import Store, to_frame
from tuner.store.writer import trials_in

ROOT = Path(__file__).parents[2]
COMMITTED = [ROOT / "results" / "h100", ROOT / "results" / "h200"]


def trial(gpu, block, time_us=None, **fields):
    known = {"op": "op", "workload": "w", "variant": "v", "arch": "sm90", "status": "ok", "config": {"block": block}}
    return Trial(**known | fields, gpu=gpu, time_us=time_us)


def store(folder, *trials):
    with Store(folder) as opened:
        opened.add_all(trials)
    return folder


def test_the_committed_results_need_neither_torch_nor_triton(tmp_path):
    script = f"""
import contextlib, sys
from tuner.cli import main
for args in (["compare", "results"], ["report", "results", "--out", {str(tmp_path / "r.html")!r}]):
    with contextlib.suppress(SystemExit):
        main(args)
assert not {{"torch", "triton"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)
    assert "on H100" in done.stdout
    assert "on H200" in done.stdout
    assert (tmp_path / "r.html").stat().st_size < 15e6


def test_it_fits_80_columns():
    command = [sys.executable, "-m", "tuner", "compare", *COMMITTED, "--details"]
    text = subprocess.check_output(command, cwd=ROOT, env=os.environ | {"COLUMNS": "80"}, text=True)
    assert max(map(len, text.splitlines())) <= 80


def test_losses_are_percentages_in_text_and_ratios_in_json(cli):
    folders = store("a", trial("[bold]A", 1, 10)), store("b", trial("B", 1, 25), trial("B", 2, 20))
    text = cli("compare", *folders).out
    assert all(part in text for part in ("+25.0%", "unknown", "--winners", "on [bold]A"))
    losses = {(row["tuned_on"], row["run_on"]): row for row in cli("compare", *folders, "--json").json()["losses"]}
    assert losses["[bold]A", "B"]["time_ratio"] == 1.25
    assert (losses["B", "[bold]A"]["status"], losses["B", "[bold]A"]["time_ratio"]) == ("unknown", None)


def test_many_workloads_are_summed_up_unless_details_are_asked_for(cli):
    store("a", *(trial(gpu, n, 10 + n, workload=name) for gpu in "AB" for name in "uvwxyz" for n in range(3)))
    assert "Rank correlation: 1.00" in cli("compare", "a").out
    assert cli("compare", "a", "--details").out.count("most portable") == 6
    assert cli("compare", "a", "--workload", "x").out.count("most portable") == 1


def test_it_warns_of_what_makes_gpus_hard_to_compare(cli):
    store("a", trial("A", 1, 10, source="one"), trial("B", 1, 10, source="two"), trial("C", 1, 10, options={"n": 1}))
    text = cli("compare", "a").out
    assert "different versions of the code" in text
    assert "Left out: op w on C" in text


def test_imported_timings_without_options_are_compared_by_the_workload_s_name(cli, write):
    store("a", trial("A", 1, 10, options={"n": 1}))
    write("theirs.csv", "variant,block,time_us\nv,1,30\nv,2,20\n")
    cli("import", "theirs.csv", "--out", "a", "--op", "op", "--workload", "w", "--gpu", "B")
    result = cli("compare", "a", "--json").json()
    assert result["left_out"] == []
    assert {(row["tuned_on"], row["run_on"]): row["time_ratio"] for row in result["losses"]}["A", "B"] == 1.5


def test_a_parameter_counts_though_the_first_config_lacks_it_and_a_user_s_column_does_not():
    def trials(gpu, cost):
        configs = [{"block": 1}, *({"block": block, "split": split} for block in (1, 2, 3) for split in (1, 2))]
        return [trial(gpu, 0, 10 + cost * each.get("split", 0), config=each) for each in configs]

    frame = to_frame(trials("A", 0.1) + trials("B", 5))
    parameters = tuner.compare(frame.assign(mine=frame["split"])).parameters
    assert parameters["parameter"].tolist() == ["split", "block"]


def test_a_lone_gpu_is_set_beside_the_shipped_results_of_the_others(cli):
    stores = [[t for op in OP_NAMES for t in trials_in(folder, op=op) if t.status == "ok"] for folder in COMMITTED]
    h100, h200 = ({(t.op, t.workload): t for t in trials} for trials in stores)
    shipped = next(each for key, each in h100.items() if key in h200 and each.options == h200[key].options)
    store("mine", replace(shipped, time_us=1e6))
    mine, theirs = cli("compare", "mine", "--json").json()["best"]
    assert (mine["gpu"], mine["time_us"]) == (shipped.gpu, 1e6)
    assert (theirs["gpu"], theirs["workload"]) == ("NVIDIA H200", shipped.workload)


def test_a_lone_gpu_in_a_checkout_whose_results_were_deleted(cli, monkeypatch):
    monkeypatch.setattr("tuner.store.files.shipped_stores", list)
    store("a", trial("A", 1, 10))
    assert "one GPU, A" in cli("compare", "a").mistake()


def test_mistakes(cli):
    store("a", trial("A", 1, 10), trial("cpu", 1, 10, arch="cpu"))
    assert "one GPU, A" in cli("compare", "a").mistake()
    assert "no folder missing" in cli("compare", "missing").mistake()
    assert "--arch sm80" in cli("compare", "quickstart").mistake()
    assert "unknown arch 'sm1'" in cli("compare", "a", "--arch", "sm1").mistake()
    assert "--workload" in cli("compare", "quickstart", "--arch", "sm80", "--workload", "x").mistake()
    assert "it is a folder" in cli("report", "a", "--out", "a").mistake()


def test_stored_compiles_are_compared_as_not_timed(cli):
    built = {"status": "compiled", "registers": 40, "spills": 8, "smem_bytes": 1024, "launches": "k"}
    store(
        "a",
        trial("cpu", 1, arch="sm90", context="x", **built),
        trial("cpu", 2, arch="sm90", context="x", status="duplicate", launches="k"),
        trial("cpu", 1, arch="sm80", context="y", status="too_large", reason="needs more"),
    )
    text = cli("compare", "a").out
    assert all(part in text for part in ("not timed", "1024/40/8", "too_large", "sm80: needs more"))
    result = cli("compare", "a", "--arch", "sm80", "--arch", "SM_90", "--json").json()
    assert result["timed"] is False
    assert [(row["config"]["block"], row["arch"], row["status"], row["registers"]) for row in result["configs"]] == [
        (1, "sm80", "too_large", None),
        (1, "sm90", "compiled", 40),
        (2, "sm80", "unknown", None),
        (2, "sm90", "compiled", 40),
    ]
    assert "sweep file" in cli("compare", "a", "--arch", "gfx942", "--arch", "sm90").err


def test_a_file_compiles_the_same_configs_for_each_arch(cli):
    archs = ["--arch", "sm80", "--arch", "gfx942"]
    result = cli("compare", "quickstart", *archs, "--op", "pooling", "--json").json()
    sm80, gfx942 = ([row for row in result["configs"] if row["arch"] == name] for name in result["archs"])
    assert [(row["variant"], row["config"]) for row in sm80] == [(row["variant"], row["config"]) for row in gfx942]
    assert [row["status"] for row in sm80] == ["compiled"] * 3
    assert [row["status"] for row in gfx942] == ["compiled", "compiled", "rejected"]
    assert all(row["registers"] > 0 for row in sm80)
    assert result["valid"][0]["valid"] > result["valid"][1]["valid"]


def test_stored_winners_are_compiled_for_an_arch_that_the_results_lack(cli):
    chosen = [COMMITTED[0], "--workload", "activations_sm90/mn_major", "--json"]
    (winner,) = cli("rank", *chosen, "--top", 1).json()
    (row,) = cli("compare", *chosen, "--arch", "sm80", "--trials", 1).json()["configs"]
    assert (row["config"], row["arch"], row["status"]) == (winner["config"], "sm80", "compiled")


def test_report_names_its_file(cli):
    store("a", trial("A", 1, 10))
    result = cli("report", "a", "--out", "new/page.html", "--json").json()
    assert result == {"out": "new/page.html", "size_bytes": Path("new/page.html").stat().st_size}
