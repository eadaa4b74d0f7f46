import re
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.triton


@pytest.mark.parametrize("interpret", ["1", pytest.param("0", marks=pytest.mark.gpu)])
def test_the_guides_examples_run_in_order(python, interpret):
    if interpret == "1" and torch.cuda.is_available():
        pytest.skip("the guide uses the GPU where there is one")
    page = (Path(__file__).parents[2] / "docs" / "guide.md").read_text()
    last = "assert {trial.status for trial in result.trials} <= {'ok', 'compiled', 'duplicate'} and result.trials"
    done = python("\n".join([*re.findall(r"```python\n(.*?)```", page, re.DOTALL), last]), TRITON_INTERPRET=interpret)
    assert done.returncode == 0, done.stderr
