"""scripts/run and scripts/test, in a toy checkout whose dependencies are empty wheels in a local folder."""

import os
import shutil
import subprocess
import venv
import zipfile
from pathlib import Path

import pytest

PYPROJECT = """
[project]
dependencies = ["numpy>=2.0", "optuna>=4.0", "torch>=2.11", "triton>=3.6"]
optional-dependencies = { test = ["pytest"] }
"""
MAIN = """
import os, sys, numpy, optuna, torch, triton
print(numpy.VERSION, optuna.VERSION, torch.VERSION, triton.VERSION, os.path.basename(os.getcwd()), sys.argv[1:])
"""


def package_files(name, version, requires=""):
    info = f"{name}-{version}.dist-info"
    return {
        f"{name}/__init__.py": f"VERSION = {version!r}",
        f"{name}/__main__.py": MAIN,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


class Machine:
    def __init__(self, folder):
        self.folder, self.checkout, self.user = folder, folder / "my checkout", folder / "user"
        shutil.copytree(Path(__file__).parents[2] / "scripts", self.checkout / "scripts")
        write(self.checkout, {"pyproject.toml": PYPROJECT, "tuner/__main__.py": MAIN})
        venv.create(self.user, symlinks=True)
        (folder / "wheels").mkdir()

    def install(self, **versions):
        for name, version in versions.items():
            write(next(self.user.glob("lib/*/site-packages")), package_files(name, version))

    def publish(self, name, version, requires=""):
        with zipfile.ZipFile(self.folder / "wheels" / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for path, text in package_files(name, version, requires).items():
                wheel.writestr(path, text)

    def run(self, script, *args):
        environment = {
            "PATH": f"{self.user / 'bin'}:{os.defpath}",
            "PYTHONDONTWRITEBYTECODE": "1",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": str(self.folder / "wheels"),
        }
        command = [self.checkout / "scripts" / script, *args]
        return subprocess.run(command, cwd=self.user, env=environment, capture_output=True, text=True)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_a_python_with_every_dependency_is_used_as_it_is(machine):
    machine.install(numpy="2.0", optuna="4.10", torch="2.11.0a0+git1", triton="3.10")
    done = machine.run("run", "sweep", "a b")
    assert (done.stdout, done.stderr) == ("2.0 4.10 2.11.0a0+git1 3.10 user ['sweep', 'a b']\n", "")
    assert not (machine.checkout / ".venv-tuner").exists()


def test_only_what_is_missing_is_added_and_a_failed_set_up_is_redone(machine):
    machine.install(optuna="3.0", torch="2.11.0+cu128", triton="3.6.0")
    before = sorted(machine.user.rglob("*"))
    for name, version in [("numpy", "2.3"), ("numpy", "2.4"), ("torch", "9.0"), ("triton", "9.0"), ("pytest", "1")]:
        machine.publish(name, version)
    machine.publish("optuna", "5.0", "Requires-Dist: torch>=9\n")
    failed = machine.run("run")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "The set-up failed" in failed.stderr

    machine.publish("optuna", "4.0", "Requires-Dist: torch\n")
    versions = "2.4 4.0 2.11.0+cu128 3.6.0"
    assert machine.run("run").stdout == f"{versions} user []\n"
    assert machine.run("test", "-x").stdout == f"{versions} my checkout ['-x']\n"
    shutil.rmtree(machine.folder / "wheels")
    again = machine.run("run")
    assert (again.stdout, again.stderr) == (f"{versions} user []\n", "")
    assert sorted(machine.user.rglob("*")) == before


def test_a_torch_that_is_too_old_is_reported_and_not_replaced(machine):
    machine.install(torch="2.9.1")
    done = machine.run("run")
    assert done.returncode == 1
    assert "has torch 2.9.1, and tile-tuner needs torch>=2.11" in done.stderr
    assert not (machine.checkout / ".venv-tuner").exists()
