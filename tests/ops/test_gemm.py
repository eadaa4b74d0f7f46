"""The GEMM op, and the attention example that is benchmarked beside it."""

import itertools
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tuner
from tuner.ops.gemm import OP
from tuner.ops.gemm.reference import inputs, reference
from tuner.space.archs import ARCHS

ROOT = Path(__file__).parents[2]
CHECKS = Path(__file__).with_name("gemm_checks.py")
RAGGED = tuner.Workload("ragged", {"m": 5, "n": 130, "k": 200})


def python(*arguments, **variables):
    done = subprocess.run([sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_reference_sums_scaled_blocks():
    a, b, sfa, sfa_mn_major, sfb = args = inputs(RAGGED, "cpu")
    assert torch.equal(sfa, sfa_mn_major) and (sfa.stride(), sfa_mn_major.stride()) == ((2, 1), (1, 8))
    expected = torch.zeros(5, 130, dtype=torch.float64)
    for row, column, block in itertools.product(range(5), range(130), range(2)):
        span = slice(128 * block, 128 * (block + 1))
        product = a[row, span].double() @ b[column, span].double()
        expected[row, column] += product * sfa[row, block] * sfb[column // 128, block]
    torch.testing.assert_close(reference(*args).double(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"BLOCK_SIZE_K": 256}, "one_scale_per_step"),
        ({"BLOCK_SIZE_K": 16}, "dot_min_k"),
        ({"BLOCK_SIZE_M": 48}, "tile_pow2"),
        ({"GROUP_SIZE_M": 0}, "group_has_rows"),
        ({"scale_layout": "packed_ue8m0"}, "known_layout"),
    ],
)
def test_rules_reject_what_would_fail_or_be_wrong(change, rule):
    space = OP.variants[0].space_for(RAGGED, ARCHS["sm90"])
    assert space.why(space[0] | change).rule == rule


def test_archs_without_e4m3_units_are_skipped():
    assert [name for name, arch in ARCHS.items() if not OP.why(RAGGED, arch)] == [
        "sm89",
        "sm90",
        "sm100",
        "sm120",
        "gfx950",
    ]


def test_a_bad_size_is_one_clear_error():
    with pytest.raises(tuner.TunerError, match="gemm workload 'w': m is 0; write a whole number above 0"):
        OP.concrete([tuner.Workload("w", {"m": 0, "n": 8, "k": 8})])


@pytest.mark.parametrize(
    ("file", "valid"), [("gemm", 1216), ("gemm_vllm", 18 * 1280), (ROOT / "examples/attention.toml", 320)]
)
def test_sweep_files_are_counted_without_torch(file, valid):
    script = "import sys, tuner.cli; sys.modules.update(torch=None, triton=None); tuner.cli.main()"
    assert json.loads(python("-c", script, "space", file, "--json"))["valid"] == valid


@pytest.mark.triton
@pytest.mark.parametrize("check", ["gemm_results", "attention_results"])
def test_results_in_the_interpreter(check):
    python(CHECKS, check, "cpu", TRITON_INTERPRET="1")


@pytest.mark.triton
def test_loops_are_pipelined_on_sm90_and_one_binary_serves_every_m():
    python(CHECKS, "compiled_for_sm90")


def test_a_sweep_of_the_op_finds_no_fault():
    frame = tuner.sweep(OP, [RAGGED], trials=2, search="exhaustive")
    assert len(frame) == 2 and set(frame["status"]) <= {"ok", "compiled"}


def test_the_attention_example_runs_as_a_script():
    output = python(ROOT / "examples/attention.py")
    assert {"ok", "compiled"} & set(output.split()) and "wrong" not in output


@pytest.mark.gpu
@pytest.mark.parametrize("check", ["gemm_results", "attention_results"])
def test_results_on_the_gpu(check):
    runpy.run_path(str(CHECKS))[check]("cuda")
