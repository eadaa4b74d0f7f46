import re
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["layout.md", "scale-factors.md"])
def test_the_examples_of_a_page_hold(page):
    blocks = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
