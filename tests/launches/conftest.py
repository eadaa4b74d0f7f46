import os
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest
import triton
from triton.backends.compiler import GPUTarget


class DriverWithNoGpu:
    """Triton's whole launch path runs, up to the call that would start the binary."""

    utils = SimpleNamespace(
        load_binary=lambda *_: (1, 1, 0, 0, 1024),
        unload_module=lambda *_: None,
        get_device_properties=lambda _: {"max_shared_mem": 232_448},
    )

    def launcher_cls(self, source, metadata):
        return lambda *_: None

    def get_benchmarker(self):
        return lambda launch, quantiles: (launch(), [1.0] * 3)[1]

    def get_current_device(self):
        return "none"

    def get_current_stream(self, device=None):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(triton.runtime.driver, "_active", DriverWithNoGpu())
    return "cpu"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """On "cpu" the workers check results in the interpreter, and a launch of the test's own does nothing."""
    return request.getfixturevalue("no_gpu") if request.param == "cpu" else "cuda"


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """Not through the environment, which would restart the workers for each test."""
    from tuner.launches import switches

    monkeypatch.setattr(switches, "default_store", lambda: tmp_path / "store")
    return tmp_path / "store"


@pytest.fixture
def spy():
    """Gives a list that gets the keywords of each launch of a kernel."""

    def watch(kernel):
        launches = []
        while not hasattr(kernel, "pre_run_hooks"):
            kernel = kernel.fn
        kernel.pre_run_hooks = [lambda *args, **kwargs: launches.append(kwargs)]
        return launches

    return watch


@pytest.fixture
def python(tmp_path):
    """Runs a script with no main guard, after the arguments `before` it."""

    def run(text, *args, before=(), **environment):
        script = tmp_path / "program.py"
        script.write_text("import torch, triton, triton.language as tl, tuner\n" + textwrap.dedent(text))
        environment = os.environ | {"TUNER_STORE": str(tmp_path / "store")} | environment
        command = [sys.executable, *before, script, *args]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)

    return run
