import json
import subprocess
import sys
from dataclasses import replace

import pytest

import tuner
from tuner import Op, Space, TunerError, Variant, Workload
from tuner.export import export
from tuner.records import Trial
from tuner.store import to_frame

H200, H100 = "NVIDIA H200", "NVIDIA H100 80GB HBM3"


def covering(workload, arch):
    return Space({"block": [64, 4096]}, {"covers": "block >= n"}, {"n": workload.options["n"]})


OP = Op("add", [Variant("torch", "m:f", baseline=True), Variant("tile", "m:g", covering, {"block": 4096})], "m:inputs")


def won(n, block, **more):
    return {"options": {"n": n, "dtype": "float16"}, "config": {"block": block}} | more


def found(n, op=OP, gpu=H200, dtype="float16", **more):
    choice = tuner.lookup(op, {"n": n, "dtype": dtype}, gpu=gpu, **more)
    return choice and (choice.match, choice.config.get("block"))


def test_the_order_is_exact_nearest_arch_default(apply):
    apply(won(100, 128), won(1000, 1024), won(120, 256, gpu=H100), won(2000, 2048, gpu=H100))
    assert found(100) == ("exact", 128)
    assert found(120) == ("nearest", 128)
    assert found(129) == ("nearest", 1024)
    assert found(2000) == ("arch", 2048)
    assert found(3000) == ("default", 4096)
    assert found(5000) == ("default", None)
    assert found(100, dtype="float32") == ("default", 4096)
    assert found(120, nearest=False) == ("arch", 256)
    assert found(110, nearest=False) == ("default", 4096)


def test_nearest_is_by_ratio_and_an_op_by_name_has_no_rules(apply):
    apply(won(100, 1), won(1000, 2))
    assert found(400, "add") == ("nearest", 2)
    assert found(400, "sub") is None


def test_a_winner_that_the_code_has_outgrown_is_passed_over(apply, caplog):
    apply(won(100, 128, variant="gone"), won(100, 64, rank=3), won(100, 0, config={"size": 128}, rank=2))
    assert found(100) == ("default", 4096)
    assert "add has no variant 'gone'" in caplog.text


def test_each_gpu_gets_its_own_export_and_a_fall_back_is_reported(tmp_path, caplog):
    gpus = [H100, "NVIDIA H20", "NVIDIA H20-3e", H200, "AMD Instinct MI250X/MI250"]
    trial = Trial(op="add", workload="w", variant="tile", gpu="", arch="sm90", config={}, status="ok", time_us=1.0)
    trials = [replace(trial, gpu=gpu, config={"block": n}, options={"n": 8}) for n, gpu in enumerate(gpus)]
    export(to_frame(trials), "json", tmp_path / "all.json")
    with tuner.apply(tmp_path / "all.json"):
        choices = [tuner.lookup("add", {"n": 8}, gpu=gpu) for gpu in gpus]
    assert [(each.match, each.config["block"]) for each in choices] == [("exact", n) for n in range(len(gpus))]
    assert not caplog.records

    export(to_frame(trials[3:4]), "json", tmp_path / "h200.json")
    with tuner.apply(tmp_path / "h200.json"):
        assert tuner.lookup("add", {"n": 8}, gpu="NVIDIA H20") is None
        assert tuner.lookup("add", {"n": 8}, gpu="NVIDIA H20", arch="sm80") is None
        for _ in range(3):
            assert tuner.lookup("add", {"n": 8}, gpu="NVIDIA H20", arch="sm90").match == "arch"
    assert [(each.name, each.getMessage()) for each in caplog.records] == [
        ("tuner", "add, n=8 on NVIDIA H20: none of the winners applied for NVIDIA H200 fits."),
        ("tuner", "add, n=8 on NVIDIA H20: no winner of its own, so using that of w on NVIDIA H200."),
    ]


def test_ever_new_shapes_do_not_flood_the_log(apply, caplog):
    apply(won(1, 4096))
    assert {found(n) for n in range(2, 100)} == {("nearest", 4096)}
    assert len(caplog.records) == 21
    assert "no more fall-backs" in caplog.messages[-1]


def test_files_add_up_the_later_wins_and_each_can_be_undone(apply):
    first = apply(won(100, 128), won(10, 16))
    second = apply(won(100, 512, rank=2), won(100, 256))
    assert [found(100), found(10)] == [("exact", 256), ("exact", 16)]
    second.undo()
    assert found(100) == ("exact", 128)
    first.undo()
    assert found(100) == ("default", 4096)


def test_workloads_with_no_options_are_told_apart_by_name(apply):
    apply({"workload": "small", "options": {}, "config": {"block": 1}})
    assert tuner.lookup("add", Workload("small"), gpu=H200).match == "exact"
    assert tuner.lookup("add", Workload("large"), gpu=H200) is None


def test_a_built_in_op_takes_options_as_users_write_them(apply):
    op, options = tuner.ops.get_op("scale_factors"), {"mn": 4096, "k": 1024}
    (workload,) = op.concrete([Workload("w", options | {"layout": "mn_major"})])
    config = {"block_mn": 32, "block_k": 8, "num_warps": 4}
    apply({"op": op.name, "options": workload.options, "config": config})
    choices = [tuner.lookup(op, options | change, gpu=H200) for change in ({}, {"mn": 100}, {"target": "sm100"})]
    assert [(each.match, each.variant) for each in choices] == [
        ("exact", "tile"),
        ("nearest", "tile"),
        ("default", "torch"),
    ]


def test_applying_and_looking_up_load_no_heavy_library(apply, tmp_path):
    apply(won(100, 128))
    script = """
import sys, tuner
tuner.apply(sys.argv[1])
assert tuner.lookup("add", {"n": 100, "dtype": "float16"}, gpu="NVIDIA H200").match == "exact"
assert not {"torch", "triton", "pandas"} & set(sys.modules)
assert tuner.lookup("add", {"n": 99, "dtype": "float16"}, gpu="NVIDIA H200").match == "nearest"
assert not {"torch", "triton"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "0.json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda file: json.dumps(file)[:-9], "is not JSON.*line 1"),
        (lambda file: "[]", "not a file of winners"),
        (lambda file: json.dumps(file | {"version": 2, "winners": {}}), "version 2.*upgrade"),
        (lambda file: json.dumps(file | {"winners": []}), "has no winners"),
        (lambda file: json.dumps(file).replace("128", "[128]"), r"got `array` - at `\$.winners\[0\].config"),
        (lambda file: json.dumps(file).replace("1.0", "Infinity"), r"winners\[0\].time_us"),
        (lambda file: json.dumps(file).replace('"gpu"', '"gup"'), "missing required field `gpu`"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_applied(apply, tmp_path, damage, words):
    apply(won(100, 128)).undo()
    good, bad = tmp_path / "0.json", tmp_path / "bad.json"
    bad.write_text(damage(json.loads(good.read_text())))
    with pytest.raises(TunerError, match=rf"bad\.json.*{words}"):
        tuner.apply(good, bad)
    assert found(100, "add") is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(apply, tmp_path, encoding):
    apply(won(100, 128)).undo()
    (tmp_path / "saved.json").write_text((tmp_path / "0.json").read_text(), encoding=encoding, newline="\r\n")
    with tuner.apply(tmp_path / "saved.json"):
        assert found(100) == ("exact", 128)


def test_what_is_neither_an_op_nor_a_name_is_refused():
    with pytest.raises(TunerError, match="was given a module"):
        tuner.lookup(tuner, {}, gpu="NVIDIA H200")
