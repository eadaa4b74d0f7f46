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
    a, b, sfb, _, sfa, sfa_mn_major = args = inputs(RAGGED, "cpu")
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


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({"block_m": 32}, "warpgroups"),
        ({"block_n": 20}, "mma_width"),
        ({"block_k": 192}, "whole_scale_blocks"),
        ({"stages": 1}, "ring"),
        ({"take_turns": True}, "turns_need_two"),
        ({"block_n": 256, "block_k": 256}, "accumulators_fit"),
        ({"stages": 64}, "ring_fits"),
        ({"scale_layout": "packed_ue8m0"}, "known_layout"),
    ],
)
def test_rules_keep_the_tuned_kernel_from_hanging_or_being_wrong(change, rule):
    space = OP.variants[1].space_for(tuner.Workload("w", {"m": 5, "n": 130, "k": 208}), ARCHS["sm90"])
    config = next(each for each in space if each["block_m"] == 64 and not each["swap"])
    assert space.why(config | change).rule == rule


@pytest.mark.parametrize(
    ("size", "arch", "variants"),
    [
        ((8, 144, 512), "sm90", ["plain", "tuned", "cublas"]),
        ((8, 256, 384), "sm90", ["plain", "tuned"]),  # cuBLAS would take it, and give a wrong result.
        ((7, 256, 512), "sm90", ["plain", "tuned"]),
        ((8, 256, 500), "sm90", ["plain"]),
        ((8, 256, 512), "sm100", ["plain"]),
    ],
)
def test_which_variants_apply(size, arch, variants):
    workload = tuner.Workload("w", dict(zip("mnk", size, strict=True)))
    assert [each.name for each in OP.variants if each.space_for(workload, ARCHS[arch]).size] == variants


def test_archs_without_e4m3_units_are_skipped():
    assert [name for name, arch in ARCHS.items() if not OP.why(RAGGED, arch)] == [
        "sm89",
        "sm90",
        "sm100",
        "sm120",
        "gfx950",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"m": 0}, "gemm workload 'w': m is 0; write a whole number above 0"),
        ({"given": "packed_ue8m0"}, "add ue8m0 = true"),
        ({"m": 2**20, "n": 2**20}, "too large"),
    ],
)
def test_a_bad_workload_is_one_clear_error(change, message):
    with pytest.raises(tuner.TunerError, match=message):
        OP.concrete([tuner.Workload("w", {"m": 8, "n": 8, "k": 8} | change)])


def test_a_workload_with_only_sizes_keeps_the_options_that_stores_know_it_by():
    assert OP.concrete([RAGGED]) == [RAGGED]


@pytest.mark.parametrize(
    ("file", "valid"), [("gemm", 1216), ("gemm_vllm", 18 * 1280), (ROOT / "examples/attention.toml", 320)]
)
def test_sweep_files_are_counted_without_torch(file, valid):
    script = "import sys, tuner.cli; sys.modules.update(torch=None, triton=None); tuner.cli.main()"
    assert json.loads(python("-c", script, "space", file, "--json"))["valid"] == valid


@pytest.mark.triton
@pytest.mark.parametrize("check", ["gemm_results", "conversions", "function_results", "attention_results"])
def test_results_in_the_interpreter(check):
    python(CHECKS, check, "cpu", TRITON_INTERPRET="1")


@pytest.mark.triton
def test_loops_are_pipelined_on_sm90_and_one_binary_serves_every_m():
    python(CHECKS, "compiled_for_sm90")


@pytest.mark.triton
@pytest.mark.parametrize("check", ["tuned_compiles", "untuned_plain_fits_everywhere"])
def test_compiles(check):
    python(CHECKS, check)


def test_a_sweep_ranks_the_variants_together_and_finds_no_fault():
    sizes = {"m": 8, "n": 144, "k": 512}
    workloads = [tuner.Workload("alone", sizes), tuner.Workload("quantised", sizes | {"given": "bf16"})]
    frame = tuner.sweep(OP, workloads, trials=4, search="exhaustive")
    assert set(frame["status"]) <= {"ok", "compiled", "duplicate"}
    assert frame.groupby("workload")["variant"].agg(set).tolist() == [{"plain", "tuned", "cublas"}] * 2


def test_the_attention_example_runs_as_a_script():
    output = python(ROOT / "examples/attention.py")
    assert {"ok", "compiled"} & set(output.split()) and "wrong" not in output


@pytest.mark.gpu
@pytest.mark.parametrize(
    "check",
    ["gemm_results", "conversions", "tuned_results", "function_results", "chained_in_a_graph", "attention_results"],
)
def test_results_on_the_gpu(check):
    if check == "tuned_results" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the tuned kernel needs sm90")
    runpy.run_path(str(CHECKS))[check]("cuda")
