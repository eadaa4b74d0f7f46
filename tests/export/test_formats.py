"""Each format, loaded by its real consumer."""

import csv
import errno
import json
import os
import runpy
import subprocess
import sys
from dataclasses import replace
from importlib.resources import files

import jsonschema
import optuna
import pandas as pd
import pytest

from tuner import TunerError
from tuner.export import FORMATS, export
from tuner.ops.pooling.ck import read_ck_config
from tuner.records import Trial
from tuner.space.archs import get_arch
from tuner.store import to_frame
from tuner.store.imports import read

BEST = Trial(
    op="add",
    workload="small",
    variant="tile",
    gpu="NVIDIA H200",
    arch="sm90",
    config={"BLOCK": 64, "order": "row", "even": True, "num_warps": 8},
    status="ok",
    time_us=4.0,
    compile_s=0.5,
    options={"shape": [2, 3]},
)


def trial(block, time_us, **changes):
    return replace(BEST, config=BEST.config | {"BLOCK": block}, time_us=time_us, **changes)


TRIALS = [
    trial(8, 0.5, context="old", recorded_at=-1.0),
    trial(16, 1.0, status="wrong", reason="off by 3"),
    trial(32, 6.0),
    BEST,
    trial(128, None, status="too_large"),
    trial(256, None, status="duplicate"),
    replace(BEST, variant="torch", config={}, time_us=9.0, baseline=True),
    replace(BEST, variant="split", config={"SPLIT": 2, "scale": 0.5}, time_us=5.0),
]
GPUS = ["NVIDIA H100 80GB HBM3", "NVIDIA H20", "NVIDIA H20-3e", "NVIDIA H200", "AMD Instinct MI250X/MI250"]
NAMES = ["=1+1", "'quoted", '"""\nraise SystemExit\\', "../../up", "größe, a;b", "a b", "a_b", "A b", "-2", "x" * 400]

TILE = dict.fromkeys(["block_n", "warp_m", "warp_n", "warp_tile_n", "thread_tile_n"], 1)
POOL = replace(
    BEST,
    op="pooling",
    config=TILE | {"block_m": 128, "warp_tile_m": 128, "thread_tile_m": 2},
    options={
        "shape": [2, 8, 10, 12],
        "window": [3, 2],
        "stride": [2, 1],
        "padding": [[1, 0], [0, 1]],
        "dilation": [1, 2],
        "reduce_op": "max",
        "output_index": True,
        "propagate_nan": False,
        "dtype": "float16",
        "layout": "channels_last",
    },
)


@pytest.fixture
def write(tmp_path):
    def write(format, trials=TRIALS, name="out", **options):
        export(to_frame(trials), format, tmp_path / name, **options)
        return tmp_path / name

    return write


@pytest.mark.filterwarnings("ignore:None of the tunable parameters")
@pytest.mark.parametrize("variants", [["tile"], ["tile", "torch", "split"]])
def test_kernel_tuner_replays_the_cache_and_picks_the_same_winner(write, variants):
    from kernel_tuner.interface import tune_cache

    path = write("kernel-tuner", [each for each in TRIALS if each.variant in variants], "cache.json")
    results, environment = tune_cache(str(path), quiet=True)
    best = environment["best_config"]
    assert {name: best[name] for name in BEST.config} == BEST.config
    assert best["time"] == 0.004
    assert len(results) == len(variants) + 1


def test_t4_meets_its_schema_and_gives_failures_no_time(write):
    document = json.loads(write("t4").read_text())
    schema = files("kernel_tuner") / "schema" / "T4" / "1.0.0" / "results-schema.json"
    jsonschema.validate(document, json.loads(schema.read_text()))
    outcomes = [(each["invalidity"], [m["value"] for m in each["measurements"]]) for each in document["results"]]
    timed = [("correct", [time_ms]) for time_ms in (0.004, 0.005, 0.006, 0.009)]
    assert sorted(outcomes) == [("compile", []), *timed, ("correctness", [])]


@pytest.mark.parametrize("format", ["t4", "kernel-tuner"])
def test_a_history_imports_again(write, format):
    def results(trials):
        timed = [each for each in trials if each.status == "ok" and not each.context]
        return {(t.op, t.workload, t.gpu, t.variant, t.time_us): (t.config, t.options) for t in timed}

    assert results(read(write(format))) == results(TRIALS)


def test_optuna_opens_a_study_for_each_workload(write):
    path = write("optuna", [*TRIALS, trial(32, 2.0, workload="large")])
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(path)))
    small, large = (optuna.load_study(study_name=name, storage=storage) for name in optuna.get_all_study_names(storage))
    assert small.study_name == "add | small | NVIDIA H200"
    assert (small.best_params, small.best_value) == ({"variant": "tile"} | BEST.config, 4.0)
    assert [each.user_attrs["status"] for each in small.trials if each.value is None] == ["wrong", "too_large"]
    assert (large.best_params["BLOCK"], len(large.trials)) == (32, 1)


def test_the_python_module_needs_only_triton(write):
    path = write("python", name="best.py", top=3)
    code = """
import sys
sys.modules["tuner"] = None
import best, triton
winner = best.lookup("add", "small", "NVIDIA H200")
assert isinstance(winner.config, triton.Config)
print(winner.variant, winner.config.kwargs, winner.config.num_warps)
print([each.kwargs["BLOCK"] for each in best.configs("add", "NVIDIA H200", "tile")])
"""
    out = subprocess.run([sys.executable, "-c", code], cwd=path.parent, text=True, stdout=subprocess.PIPE, check=True)
    assert out.stdout.splitlines() == ["tile {'BLOCK': 64, 'order': 'row', 'even': True} 8", "[64, 32]"]


def test_the_python_module_never_takes_one_gpu_for_another(write):
    module = runpy.run_path(str(write("python", [trial(n, 1.0, gpu=gpu) for n, gpu in enumerate(GPUS)])))
    assert [module["lookup"]("add", "small", gpu).config.kwargs["BLOCK"] for gpu in GPUS] == [0, 1, 2, 3, 4]
    module = runpy.run_path(str(write("python")))
    with pytest.raises(KeyError, match=r"nothing was tuned for .*H20'"):
        module["lookup"]("add", "small", "NVIDIA H20")
    with pytest.raises(KeyError, match="variants"):
        module["configs"]("add", "NVIDIA H20")


@pytest.mark.parametrize("format", ["python", "json"])
def test_an_export_replaces_an_earlier_one_but_no_module_of_the_users(tmp_path, format):
    path, frame = tmp_path / "kernels.py", to_frame([BEST])
    export(frame, "python", path), export(frame, format, path)
    path.write_text("import triton")
    with pytest.raises(TunerError, match="no earlier export"):
        export(frame, format, path)
    assert path.read_text() == "import triton"


def test_the_python_module_says_when_torch_won(write, caplog):
    module = runpy.run_path(str(write("python", [BEST, replace(TRIALS[-2], time_us=1.0)])))
    assert module["lookup"]("add", "small", BEST.gpu).variant == "tile"
    assert "the baseline torch is the fastest" in caplog.text


def test_ck_reads_back_with_the_tile_the_traits_and_the_problem(write, caplog):
    document = json.loads(write("ck", [POOL, replace(POOL, variant="aten", config={}, time_us=1.0), BEST]).read_text())
    config = read_ck_config(document, "out")
    assert list(config.tiles(get_arch("sm90"))) == [POOL.config]
    assert [each.options for each in config.workloads()] == [POOL.options]
    names = [each["name"] for each in document["problem"]["kernels"]]
    assert names == ["pool_fp16_2d_max_idx_nonan_128x1_1x1_128x1_2x1"]
    assert "tuned on 32 lanes" in caplog.text


@pytest.mark.parametrize("trials", [[BEST], [replace(POOL, options=POOL.options | {"layout": "channels_first"})]])
def test_ck_refuses_what_it_cannot_compute(write, trials):
    with pytest.raises(TunerError, match="needs a tile of a channels-last pooling workload"):
        write("ck", trials)


def test_csv_holds_the_current_trials_and_no_time_for_a_failure(write):
    with write("csv").open(newline="") as file:
        rows = [(row["status"], row["time_us"], row["BLOCK"]) for row in csv.DictReader(file)]
    timed = [("ok", "4.0", "64"), ("ok", "5.0", ""), ("ok", "6.0", "32"), ("ok", "9.0", "")]
    assert rows == [*timed, ("wrong", "", "16"), ("too_large", "", "128"), ("duplicate", "", "256")]
    assert len(write("csv", top=2).read_text().splitlines()) == 3


def test_csv_imports_again_with_the_same_result(write):
    odd = {"rank": 1, "time": "007", "GPU": 1.0, "=x": "+y", "flag": "true"}
    trials = [trial(1, 4.005, spread_us=0.1), replace(BEST, spread_us=0.1), *TRIALS[4:], replace(BEST, config=odd)]
    trials += [replace(BEST, workload=name) for name in NAMES]
    before, after = to_frame(trials), to_frame(read(write("csv", trials)))
    assert after["imported"].all()
    same = before.columns.difference(["imported", "recorded_at"])
    pd.testing.assert_frame_equal(after[same], before[same], check_exact=True)


def test_names_stay_text(write, tmp_path):
    trials = [replace(BEST, workload=name, variant=name, config={name: name, "x": float("inf")}) for name in NAMES]
    lookup = runpy.run_path(str(write("python", trials)))["lookup"]
    assert [lookup("add", each.workload, BEST.gpu).config.kwargs for each in trials] == [t.config for t in trials]
    with write("csv", trials).open(newline="", encoding="utf-8") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(("=", "+", "-", "@"))]
    folder = write("t4", trials, "folder")
    assert sorted(read(path)[0].workload for path in folder.iterdir()) == sorted(NAMES)
    assert {path.name for path in tmp_path.iterdir()} == {"out", "folder"}


@pytest.mark.parametrize("format", ["ck", "t4", "kernel-tuner"])
def test_workloads_never_share_a_file(write, format):
    trials = [replace(POOL, gpu=gpu) for gpu in GPUS]
    with pytest.raises(TunerError, match="one workload on one gpu, and there are 5"):
        write(format, trials, "one.json")
    assert len(list(write(format, trials).iterdir())) == 5


def test_a_name_that_kernel_tuner_needs_is_refused(write):
    with pytest.raises(TunerError, match="'time' of 'tile'"):
        write("kernel-tuner", [replace(BEST, config={"time": 1})])


@pytest.mark.parametrize("format", [name for name, each in FORMATS.items() if not each.named])
def test_a_full_disk_leaves_the_earlier_file(write, tmp_path, monkeypatch, format):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "out").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(TunerError, match="No space left"):
        write(format, [POOL])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("format", ["json", "python", "csv", "t4", "kernel-tuner", "optuna"])
def test_a_frame_with_nullable_types_and_a_users_own_columns_is_exported(tmp_path, format):
    frame = to_frame([BEST, trial(32, 6.0, compile_s=None)]).convert_dtypes()
    frame["shape"], frame[0] = [[2, 3], [2, 3]], "note"
    [file] = export(frame, format, tmp_path / "out.txt").files
    assert "BLOCK" in file.read_text()
