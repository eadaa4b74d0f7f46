import json
import sys
from dataclasses import dataclass
from textwrap import dedent

import pytest

from tuner.cli import main


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


@dataclass
class Result:
    code: int
    out: str
    err: str

    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=_refuse)

    def mistake(self):
        """The one line that a user's mistake prints."""
        assert (self.code, self.out) == (2, "")
        (line,) = self.err.splitlines()
        assert line.startswith("error: ")
        return line


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes files in an empty working directory."""
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text), encoding="utf-8")
        return name

    return write


@pytest.fixture
def cli(write, tmp_path, capsys, monkeypatch):
    """Runs a command in this process, and afterwards forgets the user's modules that it found."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def cli(*args):
        with pytest.raises(SystemExit) as stopped:
            main([str(arg) for arg in args])
        return Result(stopped.value.code, *capsys.readouterr())

    yield cli
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
