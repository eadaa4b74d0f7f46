"""The kernels against their references: in the interpreter, and on a GPU where there is one."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

CHECKS = Path(__file__).with_name("kernel_checks.py")


def interpret(check, *arguments):
    command = [sys.executable, CHECKS, check, "cpu", *arguments]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.triton
def test_random_workloads_of_every_variant_in_the_interpreter():
    interpret("many")


@pytest.mark.triton
@pytest.mark.parametrize("check", ["pooling_edges", "pooling_in_chunks", "pooling_backward_with_dilation", "shrunken"])
def test_edge_cases_in_the_interpreter(check):
    interpret(check)


@pytest.fixture(scope="module")
def checks():
    return runpy.run_path(str(CHECKS))


@pytest.mark.gpu
@pytest.mark.parametrize("case", range(270))
def test_random_pooling_on_the_gpu(checks, case):
    checks["pooling"]("cuda", case)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "check",
    [
        "pooling_edges",
        "pooling_in_chunks",
        "pooling_backward_with_dilation",
        "pooling_with_a_tap_past_the_window",
        "pooling_past_int32",
    ],
)
def test_edge_cases_on_the_gpu(checks, check):
    checks[check]("cuda")
