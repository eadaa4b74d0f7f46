"""The examples in the docs run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["docs/tuning.md"])
def test_the_python_examples_of_a_page_run_in_order(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    script = tmp_path / "page.py"
    script.write_text("\n".join([*blocks, "assert set(frame['status']) <= {'ok', 'compiled'}"]))
    subprocess.run([sys.executable, script], check=True, cwd=tmp_path)


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)# ]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
