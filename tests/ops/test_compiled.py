import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.triton
@pytest.mark.parametrize("arch", ["sm90", "gfx942"])
def test_every_tile_parameter_shapes_the_kernel_and_loads_are_wide(arch):
    command = [sys.executable, Path(__file__).with_name("compile_checks.py"), arch]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
