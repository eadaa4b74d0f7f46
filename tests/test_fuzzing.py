"""Whatever a rule or a file holds, the reader gives a result or a `TunerError` that can be printed."""

import contextlib
import copy
import json
import os
import shutil
import tempfile
import warnings
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tuner
from tuner import TunerError, winners
from tuner.cli.source import read_source
from tuner.records import Funnel, Trial
from tuner.space.archs import get_arch
from tuner.space.sweep_jobs import applicable
from tuner.store import Store

ARCH = get_arch("sm90")
fuzz = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 150)),
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

ODD = [None, True, -1, 0, 2**63, 10**400, 1e308, float("inf"), float("nan"), "", " ", "\0", "\ud800", "a:b", "1e999"]
ODD += [[], {}, [[]], [None], {"": None}, "ok", "variant", json.loads("[" * 400 + "]" * 400)]
values = st.sampled_from(ODD) | st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)
SCRAPS = [b"\n", b"\r", b'"', b",", b"[", b"{", b"}", b"=", b"-", b"\0", b"\xff", b"\\ud800", b"9" * 30, b"9" * 5000]
SCRAPS += [b"[" * 2000, b"1e999", b"nan", b".", b";", b"0x", b"\xc2\xb2"]


def slots(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from slots(inner)


@st.composite
def altered(draw, document):
    """With a few of its values replaced, removed, or put under another key."""
    document = copy.deepcopy(document)
    for parent, key in draw(st.lists(st.sampled_from(list(slots(document))), min_size=1, max_size=2)):
        how = draw(st.sampled_from(["replace"] * 4 + ["remove", "rename"]))
        if how == "replace" or isinstance(parent, list):
            parent[key] = draw(values)
        elif (value := parent.pop(key, None)) is not None and how == "rename":
            parent[draw(st.sampled_from([each for each in ODD if isinstance(each, str)]))] = value
    return document


@st.composite
def spliced(draw, data):
    """With a few runs of its bytes replaced."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        end = start + draw(st.sampled_from([0, 0, 1, 3, 20, len(data)]))
        data = data[:start] + draw(st.sampled_from(SCRAPS) | st.binary(max_size=3)) + data[end:]
    return data


def spoiled(document):
    return altered(document).map(json.dumps).map(str.encode) | spliced(json.dumps(document).encode())


def as_toml(value, top=True):
    if isinstance(value, dict):
        pairs = [f"{json.dumps(key)} = {as_toml(each, False)}" for key, each in value.items()]
        return "\n".join(pairs) if top else f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(as_toml(each, False) for each in value)}]"
    return "1979-05-27" if value is None else repr(value) if isinstance(value, float) else json.dumps(value)


@contextlib.contextmanager
def file_of(data, name):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(data)
        with only_clear_errors():
            yield Path(folder, name)


@contextlib.contextmanager
def only_clear_errors():
    try:
        yield
    except TunerError as error:
        assert str(error).encode()


WORDS = "A B S limit 0 1 -3 2.5 1e999 1j 99999999999999999999 'x' '\\ud800' True None + - * / // % ** << >> & | ^ ~"
WORDS += " < <= == != in not and or if else ( ) [ ] , min( max( abs( cdiv( is_pow2( lambda : . # \n \\ := f' \0 ² * {"
atoms = st.sampled_from(["A", "B", "S", "limit", "0", "-1", "4000", "2.5", "1e999", "'x'", "0x" + "f" * 4000, "[1]"])
operators = st.sampled_from(["+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "<", "==", "in", "and", "or"])
expressions = st.recursive(
    atoms,
    lambda inner: (
        st.builds("({} {} {})".format, inner, operators, inner)
        | st.builds("{}({})".format, st.sampled_from(["abs", "is_pow2", "-", "not "]), inner)
        | st.builds("{}({}, {})".format, st.sampled_from(["min", "max", "cdiv"]), inner, inner)
    ),
    max_leaves=6,
)
rules = expressions | st.lists(st.sampled_from(WORDS.split(" ")), max_size=9).map(" ".join) | st.text(max_size=12)


@settings(fuzz, max_examples=4 * fuzz.max_examples)
@given(rules)
def test_rules(rule):
    with only_clear_errors():
        space = tuner.Space({"A": [-1, 0, 64], "B": [0.5, 2**70], "S": ["x", True]}, [rule], {"limit": 8})
        assert space.size + sum(space.rejected.values()) == 12
        space.why_empty()
        space.why({"A": 1e308, "B": -(2**70), "S": "other"})


SWEEP = {
    "budget": "30s",
    "trials": 5,
    "sweeps": [
        {
            "function": "math:sqrt",
            "default": {"A": 1},
            "tolerance": 0.1,
            "outputs": [0],
            "workloads": [{"name": "w", "n": [4, 2]}],
            "parameters": {"A": [1, 2]},
            "rules": {"small": "A <= most"},
            "constants": {"most": 1},
        },
        {"op": "gemm", "workloads": [{"m": 128, "n": 128, "k": 128}]},
    ],
}
T1 = {
    "ConfigurationSpace": {
        "TuningParameters": [{"Name": "A", "Type": "int", "Values": "[2**i for i in range(4)]"}],
        "Conditions": [{"Expression": "A > 1"}],
    }
}
CK = {
    "tile_config": {"block_m": {"min": 64, "max": 256, "step": 64, "exclude": [192]}, "block_n": {"values": [1]}},
    "trait_config": {"reduce_op": {"values": ["max"]}, "pooling_dim": {"values": ["2d"]}},
    "problem": {"N": 2, "C": 8, "H": 9, "W": 7, "Y": 3, "X": 2, "stride_h": 2},
}


def read_all_of(path):
    source = read_source(str(path), ARCH)
    spaces = [space for job in source.jobs for each in job.workloads for _, space in applicable(job.op, each, ARCH)]
    if source.ck:
        source.ck.workloads()
        spaces += [source.ck.tiles(ARCH), source.ck.traits()]
    return sum(space.size for space in spaces)


@fuzz
@given(altered(SWEEP).map(as_toml).map(str.encode) | spliced(as_toml(SWEEP).encode()))
def test_sweep_files(data):
    with file_of(data, "sweep.toml") as path:
        read_all_of(path)


@fuzz
@given(spoiled(T1) | spoiled(CK))
def test_t1_files_and_ck_configs(data):
    with file_of(data, "space.json") as path:
        read_all_of(path)


ORIGIN = {"op": "add", "workload": "w", "gpu": "H100", "arch": "sm90", "variant": "tile", "options": {"n": 1}}
RESULT = {
    "configuration": {"x": 1, "y": 2.0},
    "invalidity": "correct",
    "measurements": [{"name": "time", "value": 2, "unit": "ms"}],
    "times": {"compilation": 500, "runtimes": [2]},
}
T4 = {"results": [RESULT, RESULT | {"configuration": {"x": 2.5}}], "metadata": {"timeunit": "ms"}}
CACHE = {
    "device_name": "A100",
    "kernel_name": "blur",
    "problem_size": [8, 4],
    "tune_params_keys": ["x"],
    "cache": {"1": {"x": 1, "time": 0.5, "times": [0.4], "compile_time": 250}, "2": {"x": 2.5, "time": 1}},
}
TABLE = b"BM,scale,even,status,registers,compile_s,time_us\n16,0.5,true,ok,32,0.25,1200.5\n1024,1.5,false,,,2,\n"
OUR_TABLE = b'op,workload,variant,gpu,x,status,time_us,options,config\nadd,w,tile,H100,1,ok,2.5,"{}","{""x"": 1}"\n'


@settings(fuzz, max_examples=2 * fuzz.max_examples)
@given(spoiled(T4) | spoiled(T4 | {"tile_tuner": ORIGIN}) | spoiled(CACHE) | spliced(TABLE) | spliced(OUR_TABLE))
def test_imports(data):
    with file_of(data, "timings.txt") as path:
        imported = tuner.import_file(path, path.parent / "store")
        assert len(tuner.load(path.parent / "store")) == imported.trials


WINNERS = {"format": winners.FORMAT, "version": 1, "winners": [ORIGIN | {"config": {"x": 1}, "time_us": 2.0}]}


@fuzz
@given(spoiled(WINNERS))
def test_exported_winners(data):
    with file_of(data, "best.json") as path:
        assert winners.dumps(winners.read(path)).encode()


def test_the_unspoiled_files_are_read(tmp_path):
    def written(name, data):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
        return tmp_path / name

    assert read_all_of(written("sweep.toml", as_toml(SWEEP).encode())) > 1
    assert [read_all_of(written("space.json", each)) > 1 for each in (T1, CK)] == [True, True]
    timings = [written(f"{number}.txt", each) for number, each in enumerate((T4, CACHE, TABLE, OUR_TABLE))]
    assert [tuner.import_file(each, tmp_path / "store").trials for each in timings] == [2, 2, 2, 1]
    assert winners.read(written("best.json", WINNERS))[0].config == {"x": 1}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A journal of three trials, and a sealed file of the same."""
    folder = tmp_path_factory.mktemp("stored")
    place = {name: ORIGIN[name] for name in ("op", "workload", "variant", "gpu", "arch")} | {"context": "A"}
    with Store(folder / "sealed") as store:
        store.add(Funnel(**place, enumerated=4, rejected={"fits": 1}, valid=3, recorded_at=1.0))
        for x in range(3):
            store.add(Trial(**place, config={"x": x}, options={"n": 1}, status="ok", time_us=1.0 + x, spread_us=0.1))
        journal = shutil.copy(next(store.folder.glob("*.jsonl")), folder)
    return Path(journal), next(store.folder.glob("*.parquet"))


def read_and_seal(folder):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is damaged")
        before = tuner.load(folder)
        with Store(folder) as store:
            store.trials(op="add")
        assert len(tuner.load(folder)) == len(before)
    return before


@settings(fuzz, max_examples=fuzz.max_examples // 2)
@given(st.data())
def test_a_spoiled_line_of_a_journal_costs_no_other(stored, data):
    lines = stored[0].read_bytes().splitlines()
    number = data.draw(st.integers(1, 3))
    lines[number] = data.draw(spoiled(json.loads(lines[number])))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, stored[0].name).write_bytes(b"\n".join(lines) + b"\n")
        configs = set(read_and_seal(folder)["config"])
    assert configs >= {f'{{"x": {x}}}' for x in range(3) if x != number - 2}


@settings(fuzz, max_examples=fuzz.max_examples // 2)
@given(st.data())
def test_spoiled_bytes_of_a_store(stored, data):
    source = data.draw(st.sampled_from(stored))
    with file_of(data.draw(spliced(source.read_bytes())), source.name) as path:
        read_and_seal(path.parent)
