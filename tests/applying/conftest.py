import contextlib
import itertools

import pytest

import tuner
from tuner.winners import Winner, dumps


@pytest.fixture
def apply(tmp_path):
    """Applies a file of these winners, each given by what is not usual about it, until the test ends."""
    usual = {"op": "add", "variant": "tile", "gpu": "NVIDIA H200", "arch": "sm90", "time_us": 1.0}
    numbers = itertools.count()

    def apply(*winners):
        path = tmp_path / f"{next(numbers)}.json"
        filled = [Winner(**usual | {"workload": str(each.get("options"))} | each) for each in winners]
        path.write_text(dumps(filled), encoding="utf-8")
        return stack.enter_context(tuner.apply(path))

    with contextlib.ExitStack() as stack:
        yield apply
