"""The interpreter and the offline compiler each need a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.triton

HERE = Path(__file__).parent


def run(*command, **environment):
    done = subprocess.run([sys.executable, *command], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_other_tests_pass_through_the_kernels_in_the_interpreter():
    files = [HERE / f"test_{name}.py" for name in ("layouts", "deepgemm", "quantize", "variants")]
    run("-m", "pytest", "-q", "-m", "not gpu", "-k", "not torch_compile", *files, TRITON_INTERPRET="1")


@pytest.mark.parametrize("arch", ["sm80", "sm90", "sm100", "gfx942", "gfx950"])
def test_the_kernels_compile_with_wide_loads_and_stores(arch):
    run(HERE / "compile_checks.py", arch)


def test_a_binary_is_found_whichever_kernel_a_process_meets_first():
    script = "from tuner.ops.scale_factors.kernels import *; {}.cache_key; print(lay_out.cache_key, quantize.cache_key)"
    assert run("-c", script.format("lay_out")) == run("-c", script.format("quantize"))
