import json
import subprocess
import sys

import pytest

import tuner

AREA = """
[parameters]
A = [16, 32, 64]
B = [16, 32, 64]
[rules]
area = "A * B <= 1024"
"""
CK = {
    "tile_config": {
        "block_m": {"values": [64, 128]},
        "block_n": {"values": [1]},
        "warp_tile_m": {"values": [128]},
        "thread_tile_m": {"values": [2, 4]},
    },
    "trait_config": {
        "reduce_op": {"values": ["max", "avg"]},
        "output_index": {"values": [True, False]},
        "propagate_nan": {"values": [False]},
        "pooling_dim": {"values": ["2d"]},
    },
}


def test_text_has_the_funnel(cli, write):
    lines = [line.split() for line in cli("space", write("s.toml", AREA)).out.splitlines()]
    assert ["enumerated", "9"] in lines
    assert ["rejected", "by", "area", "3"] in lines
    assert lines[-1] == ["6", "valid", "of", "9", "configs"]


def test_an_empty_space_names_the_rule_that_emptied_it(cli, write):
    file = write("s.toml", AREA + 'huge = "A > 100"')
    (space,) = cli("space", file, "--json").json()["spaces"]
    assert space["valid"] == 0
    assert "huge" in space["why_empty"]
    assert space["why_empty"] in cli("space", file).out


def test_a_huge_space_is_counted_exactly(cli, write):
    file = write("s.toml", "[parameters]\n" + "".join(f"p{i} = {list(range(10))}\n" for i in range(25)))
    assert cli("space", file, "--json").json()["valid"] == 10**25


def test_a_workload_with_no_meaning_is_skipped_with_its_reason(cli, write):
    workload = 'name = "w"\nshape = [1, 2, 4, 4]\nwindow = 2\nreduce_op = "sum"\noutput_index = true'
    file = write("s.toml", f'op = "pooling"\n[[workloads]]\n{workload}')
    (skipped,) = cli("space", file, "--json").json()["skipped"]
    assert skipped["workload"] == "w"
    assert f"w, by {skipped['rule']}\n    {skipped['reason']}" in cli("space", file).out


def test_why(cli, write):
    file = write("s.toml", AREA)
    assert "valid" in cli("space", file, "--why", "A=16,B=16").out
    (verdict,) = cli("space", file, "--why", "A=100 B=64", "--json").json()["verdicts"]
    assert verdict["rejection"]["rule"] == "area"
    assert "100" in verdict["rejection"]["reason"]
    assert "no value for B" in cli("space", file, "--why", "A=16").mistake()
    assert "did you mean 'B'?" in cli("space", file, "--why", "A=16,b=1").mistake()
    assert "name=value" in cli("space", file, "--why", "16").mistake()


@pytest.mark.parametrize(
    "written", ["order=row,id=16,on=true", "order='row', id=\"16\", on=True", "order = row id = 16 on=TRUE"]
)
def test_why_reads_a_config_as_it_is_printed_or_typed(cli, write, written):
    file = write("s.toml", '[parameters]\norder = ["row"]\nid = ["16"]\non = [true]')
    assert cli("space", file, "--why", written, "--json").json()["config"] == {"order": "row", "id": "16", "on": True}
    assert "order is given twice" in cli("space", file, "--why", f"{written},order=col").mistake()


def test_why_takes_a_listed_string_with_an_equals_sign(cli, write):
    file = write("s.toml", '[parameters]\nflags = ["-DX=1"]\nA = [1]')
    assert cli("space", file, "--why", "flags=-DX=1,A=1", "--json").json()["config"] == {"flags": "-DX=1", "A": 1}
    assert "name=value" in cli("space", file, "--why", "A=1;flags=b").mistake()


def test_why_works_on_a_space_that_is_too_large_to_count(cli, write):
    parameters = "".join(f"{name} = {list(range(100))}\n" for name in "ABCDE")
    file = write("s.toml", f'rules = ["A + B + C + D < E"]\n[parameters]\n{parameters}')
    assert "past the limit" in cli("space", file).mistake()
    assert "rejected by" in cli("space", file, "--why", "A=1,B=1,C=1,D=1,E=1").out


def test_a_ck_config_is_counted_on_64_lanes_unless_an_arch_is_named(cli, write):
    file = write("ck.json", json.dumps(CK))
    result = cli("space", file, "--json").json()
    assert (result["arch"], result["cartesian"], result["valid"]) == ("gfx942", 16, 3)
    assert result["tiles"]["rejected"] == {"lane_multiple": 2, "block_div_m": 1}
    assert result["rejected"] == {"lane_multiple": 8, "block_div_m": 4, "index_needs_max": 1}
    assert cli("space", file, "--json", "--arch", "sm90").json()["valid"] == 9
    assert "1 tile times 3 traits" in cli("space", file).out


@pytest.mark.parametrize(("arch", "suffix"), [("gfx942", ""), ("sm90", "_w32")])
def test_cks_own_configs_give_cks_own_counts(cli, shared_data, arch, suffix):
    folder = shared_data / "ck_configs"
    for name, counts in json.loads((folder / "counts.json").read_text()).items():
        result = cli("space", folder / name, "--arch", arch, "--json").json()
        assert result["valid"] == counts["kernels" + suffix]
        assert result["cartesian"] == counts["tile_combinations"] * counts["trait_combinations"]
        assert result["tiles"]["rejected"] == counts["rejected" + suffix]


def test_a_t1_file(cli, write):
    space = {
        "TuningParameters": [{"Name": "x", "Type": "int", "Values": "[1, 2, 4, 8]"}],
        "Conditions": [{"Parameters": ["x"], "Expression": "x < 8"}],
    }
    file = write("t1.json", json.dumps({"ConfigurationSpace": space}))
    result = cli("space", file, "--json").json()
    assert (result["cartesian"], result["valid"]) == (4, 3)


@pytest.mark.parametrize("text", ["[]", '{"a": 1}', "3"])
def test_other_json_is_refused(cli, write, text):
    assert "neither a CK config" in cli("space", write("x.json", text)).mistake()


@pytest.mark.parametrize("args", [["--help"], ["--version"], ["sweep", "--help"], ["space", "quickstart"]])
def test_quick_commands_load_no_heavy_library(args):
    run = subprocess.run([sys.executable, "-X", "importtime", "-m", "tuner", *args], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "triton", "pandas", "pyarrow", "optuna"}


def test_the_version_is_the_packages(cli):
    assert cli("--version").out == f"tile-tuner {tuner.__version__}\n"
