"""Concurrent writers, kills, damage and a full disk, with real processes."""

import re
import signal

import pytest

from tuner.store import Store, load

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def blocks(folder):
    return sorted(load(folder).get("block", []))


def suffixes(folder):
    return sorted(path.suffix for path in folder.iterdir())


@pytest.fixture
def abandoned(tmp_path, child):
    """The journal of a writer that was killed after three trials."""
    code = """
store = Store(folder)
for block in range(3):
    store.add(trial(block))
os.kill(os.getpid(), signal.SIGKILL)
"""
    assert child(code).wait() == -signal.SIGKILL
    (path,) = tmp_path.iterdir()
    return path


def test_four_writers_lose_nothing_and_a_reader_never_sees_less(tmp_path, child):
    code = """
print(flush=True)
input()
for start in range(int(sys.argv[2]), int(sys.argv[2]) + 25, 5):
    with Store(folder) as store:
        for block in range(start, start + 5):
            store.add(trial(block))
"""
    writers = [child(code, 25 * number) for number in range(4)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    seen = set()
    while any(writer.poll() is None for writer in writers):
        now = blocks(tmp_path)
        assert len(now) == len(set(now)) and seen <= set(now)
        seen = set(now)
    assert [writer.returncode for writer in writers] == [0] * 4
    assert blocks(tmp_path) == list(range(100))
    assert set(suffixes(tmp_path)) == {".parquet"}


def test_a_killed_writers_journal_is_read_and_later_sealed(tmp_path, abandoned):
    assert blocks(tmp_path) == [0, 1, 2]
    with Store(tmp_path) as store:
        assert len(store.trials(op="add")) == 3
    assert suffixes(tmp_path) == [".parquet"]
    assert blocks(tmp_path) == [0, 1, 2]


@pytest.mark.parametrize("step", ["replace", "unlink"])
def test_a_kill_while_sealing_loses_and_doubles_nothing(tmp_path, child, step):
    code = """
import pathlib
with Store(folder) as store:
    store.add(trial(1))
    setattr(pathlib.Path, sys.argv[2], lambda *args, **kwargs: os.kill(os.getpid(), signal.SIGKILL))
"""
    assert child(code, step).wait() == -signal.SIGKILL
    assert len(suffixes(tmp_path)) == 2
    assert blocks(tmp_path) == [1]
    Store(tmp_path).close()
    assert suffixes(tmp_path) == [".parquet"]
    assert blocks(tmp_path) == [1]


def test_a_live_journal_is_not_sealed_and_its_half_line_is_no_damage(tmp_path, child):
    writer = child("store = Store(folder); store.add(trial(1)); print(flush=True); input()")
    writer.stdout.readline()
    (path,) = tmp_path.iterdir()
    with path.open("a") as file:
        file.write('{"trial": {"op": "ad')
    Store(tmp_path).close()
    assert blocks(tmp_path) == [1]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("spoil", "intact"),
    [
        (lambda data: data[:-20], [0, 1]),
        (lambda data: b"", []),
        (lambda data: data.replace(b'"block": 1}', b"\0\xff"), [0, 2]),
        (lambda data: data.replace(b"11.0", b'"11"'), [0, 2]),
        (lambda data: data[5:], [0, 1, 2]),
    ],
    ids=["cut off", "empty", "garbled", "mistyped", "no header"],
)
def test_a_damaged_journal_is_named_salvaged_and_kept(tmp_path, abandoned, trial, spoil, intact):
    data = spoil(abandoned.read_bytes())
    abandoned.write_bytes(data)
    with pytest.warns(UserWarning, match=re.escape(str(abandoned))):
        assert blocks(tmp_path) == intact
    with pytest.warns(UserWarning, match=re.escape(str(abandoned))), Store(tmp_path) as store:
        store.add(trial(7))
    assert blocks(tmp_path) == [*intact, 7]
    assert abandoned.with_suffix(".damaged").read_bytes() == data


@pytest.mark.parametrize(
    "spoil",
    [lambda data: data[:-20], lambda data: b"", lambda data: data.replace(b"NVIDIA H200", b"NVIDIA H100")],
    ids=["cut off", "empty", "a changed byte"],
)
def test_a_damaged_sealed_file_is_named_and_kept(tmp_path, trial, spoil):
    Store(tmp_path).add_all([trial(1)])
    (path,) = tmp_path.iterdir()
    path.write_bytes(spoil(path.read_bytes()))
    with Store(tmp_path) as store:
        store.add(trial(2))
        with pytest.warns(UserWarning, match=re.escape(str(path))):
            assert store.trials(op="add") == [trial(2)]
    with pytest.warns(UserWarning, match=re.escape(str(path))):
        assert blocks(tmp_path) == [2]
    assert path.exists()


def test_a_full_disk_is_a_clear_error_that_spoils_nothing(tmp_path, child):
    code = """
import resource, warnings
from tuner import TunerError
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
sys.dont_write_bytecode = True
with warnings.catch_warnings(record=True) as caught, Store(folder) as store:
    store.add(trial(1))
    try:
        store.add(trial(2, reason="x" * 2000))
    except TunerError as error:
        print(error)
    store.add(trial(3))
print(*(warning.message for warning in caught))
"""
    output, _ = child(code).communicate()
    assert f"Cannot write results to {tmp_path}: File too large" in output
    assert "could not be sealed" in output
    assert suffixes(tmp_path) == [".jsonl"]
    assert blocks(tmp_path) == [1, 3]


def test_a_read_only_folder_is_refused_at_once(tmp_path, child):
    code = """
from tuner import TunerError
if os.geteuid() == 0:
    os.seteuid(65534)
try:
    Store(folder)
except TunerError as error:
    print(error)
"""
    tmp_path.chmod(0o555)
    output, _ = child(code).communicate()
    assert f"Cannot write results to {tmp_path}: Permission denied" in output
    assert suffixes(tmp_path) == []


def test_starting_a_sweep_loads_no_heavy_library(child):
    code = """
store = Store(folder)
store.trials(op="add")
store.add(trial(1))
print(sorted({"pandas", "pyarrow", "numpy", "torch"} & set(sys.modules)))
"""
    assert child(code).communicate()[0] == "[]\n"
