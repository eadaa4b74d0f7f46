"""The examples in the docs run."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LAST_LINES = {
    "apply.md": "assert checked.verdicts[0].status in ('ok', 'slower')",
    "tuning.md": "assert set(frame['status']) <= {'ok', 'compiled'}",
}
TESTED_WITH_THE_DECORATOR = {"guide.md"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    """Those that need neither a file of the reader's own nor a sweep."""
    lines = [shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines()]
    own = re.compile(r"my\.toml|convolution|results/(local|theirs|mine)|tuned|^(sweep|run|check|import)$")
    return [words for words in lines if words[:1] == ["tuner"] and not any(map(own.search, words))]


@pytest.fixture
def run(tmp_path):
    """Runs Python in a folder with the committed results."""
    shutil.copytree(ROOT / "results", tmp_path / "results", ignore=shutil.ignore_patterns("local"))

    def run(*args):
        done = subprocess.run([sys.executable, *args], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, (args, done.stderr)
        assert "has changed" not in done.stderr

    return run


def pages(has_examples):
    return pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.name)


@pages(lambda page: blocks(page, "python") and page.name not in TESTED_WITH_THE_DECORATOR)
def test_the_python_examples_of_a_page_run_in_order(page, run, tmp_path):
    (tmp_path / "page.py").write_text("\n".join([*blocks(page, "python"), LAST_LINES.get(page.name, "")]))
    run("page.py")


@pages(commands)
def test_the_commands_of_a_page_run_in_order(page, run):
    for words in commands(page):
        run("-m", *words)


@pages(Path.exists)
def test_links_lead_to_files_and_headings(page):
    def anchors(path):
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for name, anchor in re.findall(
        r"\]\((?!http)([^)# ]*)(?:#([^) ]+))?\)", re.sub(r"(?s)```.*?```", "", page.read_text())
    ):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"
