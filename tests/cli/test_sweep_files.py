"""The sweep-file reader, seen through `tuner space`."""

import re
from pathlib import Path

import pytest

from tuner import TunerError
from tuner.space.sweep_file import seconds, shipped_files

BARE = """
[parameters]
A = [16, 32, 64]
B = [16, 32, 64]
"""
POOLING = """
op = "pooling"
[[workloads]]
shape = [2, 8, 16, 16]
window = 2
"""
NEVER_RUN = """
raise SystemExit("this module was run")
def scale(x, BLOCK): ...
def make_inputs(workload, device): ...
def expected(x): ...
"""
OWN_OP = """
import tuner
print("importing")

def wide(workload, arch):
    return tuner.Space({"C": [1, 2]}) if arch.name == "sm100" else None

OP = tuner.Op("own", inputs="own:unused", variants=[
    tuner.Variant("first", "own:unused", tuner.Space({"A": [1, 2, 3]}, {"odd": "A % 2 == 1"})),
    tuner.Variant("second", "own:unused", tuner.Space({"B": [1, 2]})),
    tuner.Variant("wide", "own:unused", wide),
])
NUMBER = 3
"""


def valid_by(key, result):
    return {each[key]: each["valid"] for each in result.json()["spaces"]}


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (BARE + '[rules]\narea = "512 <= A * B <= 1024"', "area"),
        (BARE + '[rules]\narea = ["512 <= A * B or A < 0", "A * B <= 1024"]', "area"),
        (BARE + '[rules]\narea = "low <= A * B <= max_threads"\n[constants]\nlow = 512', "area"),
        ('rules = ["512 <= A * B <= 1024"]' + BARE, "512 <= A * B <= 1024"),
    ],
)
def test_each_way_to_write_a_rule(cli, write, text, rule):
    result = cli("space", write("s.toml", text), "--json").json()
    assert (result["cartesian"], result["valid"], result["rejected"]) == (9, 5, {rule: 4})


def test_rules_read_the_arch_and_the_workload(cli, write):
    file = write("s.toml", BARE + '[rules]\nr = "warp_size <= A <= n"\n[[workloads]]\nn = 32\n[[workloads]]\nn = 64')
    assert valid_by("workload", cli("space", file, "--json")) == {"n=32": 3, "n=64": 6}
    assert valid_by("workload", cli("space", file, "--json", "--arch", "gfx942")) == {"n=32": 0, "n=64": 3}


def test_a_file_saved_on_windows_reads_the_same(cli, write):
    Path("s.toml").write_bytes(BARE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert cli("space", "s.toml", "--json").json()["valid"] == 9
    Path("s.toml").write_bytes(BARE.encode("utf-16"))
    assert "save it as UTF-8" in cli("space", "s.toml").mistake()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "nothing to tune"),
        ("op = pooling", "not valid TOML"),
        ("seed = 1\ntrials =\u00a03", "in 'trials =\\xa03'"),
        ('budgt = "3s"' + BARE, "unknown key 'budgt'; did you mean 'budget'?"),
        ('budget = "soon"' + BARE, "budget must be a positive time"),
        ("trials = 0" + BARE, "trials must be a whole number, 1 or more, not 0"),
        (BARE + "C = 4", "parameter 'C' must be a list"),
        (BARE + '[rules]\nr = "A < Z"', "'Z'"),
        (BARE + "[rules]\nr = 3", "rule 'r' must be an expression in quotes"),
        (BARE + '[[workloads]]\nn = 1\nbudget = "3s"', "workload 1: 'budget' applies to the whole file"),
        (BARE + '[[workloads]]\nreference = "kernels:expected"', "'kernels:expected' is under a [heading]"),
        (BARE + '[constants]\ninputs = "kernels.py:make_inputs"', "move it above the job's first [heading]"),
        (BARE + "[workloads]\nn = 1", "double brackets"),
        (BARE + "[[workloads]]\nday = 2020-01-01", "day = 2020-01-01 cannot be stored"),
        (BARE + "[[workloads]]\nn = 1\n[[workloads]]\nn = 1", "named 'n=1'"),
        ("default = { A = 16 }" + BARE, "default has no value for B"),
        ('[[sweeps]]\nop = "pooling"' + BARE, "'parameters' is outside the [[sweeps]] tables"),
        ("[[sweeps]]\nparameters = { A = [1] }\n[[sweeps]]\nfuncton = 'a:b'", "sweep 2: unknown key 'functon'"),
        ('op = "poling"', "unknown op 'poling'"),
        ('op = "pooling"', "pooling has no workloads"),
        ('function = "a:b"' + POOLING, "both 'op' and 'function'"),
        ('inputs = "a:b"' + POOLING, "'inputs' is for a function of your own"),
        ('variants = ["tiel"]' + POOLING, "did you mean 'tile'?"),
        (POOLING + "strid = 2", "did you mean 'stride'?"),
        (POOLING + "[parameters]\nBLOCK_M = [64]", "did you mean 'block_m'?"),
        (POOLING + '[rules]\nr = "blok_m > 1"', "rule 'r': unknown name 'blok_m'; did you mean 'block_m'?"),
        (POOLING + '[rules]\nr = "block_m >"', "rule 'r'"),
        (POOLING + '[rules]\npositive = "block_m > 1"', "already has a rule 'positive'"),
        ('function = "kernels.scale"', 'must have the form "module:function"'),
        ('function = "absent:scale"', "there is no module 'absent'"),
        ('function = "absent.py:scale"', "there is no file 'absent.py'"),
        ('function = "kernels:scael"', "did you mean 'scale'?"),
        ('function = "kernels:scale"\nreference = "kernels:expect"', "did you mean 'expected'?"),
        ('function = "broken:scale"', "broken.py, line 1"),
        ('function = "sys.py:scale"', "rename the file"),
        ('op = "own:NUMBER"', "must be a tuner.Op or a function, not int"),
        ('op = "own:OP"\n[rules]\nr = "A < B"', "no one variant has all of A, B"),
    ],
)
def test_a_mistake_gets_one_message_that_names_the_file(cli, write, text, words):
    write("kernels.py", NEVER_RUN)
    write("sys.py", NEVER_RUN)
    write("broken.py", "def scale(:")
    write("own.py", OWN_OP.replace('print("importing")', ""))
    message = cli("space", write("s.toml", text)).mistake()
    assert message.startswith("error: s.toml")
    assert words in message


def test_a_missing_file_gets_the_nearest_name(cli, write):
    assert "did you mean 'mine.toml'?" in cli("space", write("mine.toml", BARE).replace("ne", "en")).mistake()
    assert "did you mean 'quickstart'?" in cli("space", "quikstart").mistake()
    assert "is a folder" in cli("space", ".").mistake()
    assert "check the path" in cli("space", "~nobody_of_this_name/s.toml").mistake()


def test_an_option_may_have_the_name_of_a_jobs_key(cli, write):
    write("kernels.py", NEVER_RUN)
    text = 'function = "kernels:scale"' + BARE + '[[workloads]]\ninputs = "random"\ntolerance = 0.1'
    result = cli("space", write("s.toml", text), "--json")
    assert valid_by("workload", result) == {"inputs=random,tolerance=0.1": 9}
    assert "results are not verified by it" in result.err


def test_workloads_share_a_count_only_if_their_rules_read_the_same_values(cli, write):
    workloads = "".join(f"[[workloads]]\nn = {n}\nm = {m}\n" for n, m in [(32, 1), (64, 1), (32, 2)])
    result = cli("space", write("s.toml", BARE + '[rules]\nr = "A <= n"\n' + workloads), "--json")
    assert valid_by("workload", result) == {"n=32,m=1": 6, "n=64,m=1": 9, "n=32,m=2": 6}


@pytest.mark.parametrize("key", ["function", "op"])
@pytest.mark.parametrize("module", ["beside", "in_cwd", "package.inner", "package/inner.py", "../in_cwd.py"])
def test_a_function_is_found_and_never_run(cli, write, key, module):
    for name in ("sweeps/beside.py", "in_cwd.py", "sweeps/package/__init__.py", "sweeps/package/inner.py"):
        write(name, NEVER_RUN)
    file = write("sweeps/s.toml", f'{key} = "{module}:scale"' + BARE)
    assert valid_by("op", cli("space", file, "--json")) == {"scale": 9}


def test_an_op_is_narrowed_variant_by_variant(cli, write):
    write("own.py", OWN_OP)
    file = write("s.toml", 'op = "own:OP"\n[parameters]\nA = [3, 4, 5, 7]\nC = [9]\n[rules]\nsmall = "A < 7"')
    result = cli("space", file, "--json")
    assert valid_by("variant", result) == {"first": 2, "second": 2}
    assert result.json()["rejected"] == {"odd": 1, "small": 1}
    assert valid_by("variant", cli("space", file, "--json", "--arch", "sm100"))["wide"] == 1


def test_variants_keeps_only_those_named(cli, write):
    assert valid_by("variant", cli("space", write("s.toml", 'variants = ["aten"]' + POOLING), "--json")) == {"aten": 1}


@pytest.mark.parametrize("name", shipped_files())
def test_shipped_files_are_found_by_name_from_anywhere(cli, name):
    assert cli("space", name, "--json").json()["valid"] > 0


def test_the_examples_in_the_manual_are_valid(cli, write):
    manual = (Path(__file__).parents[2] / "docs" / "sweep-files.md").read_text()
    write("kernels.py", NEVER_RUN)
    examples = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    assert examples
    for example in examples:
        assert cli("space", write("s.toml", example), "--json").json()["valid"] > 1


@pytest.mark.parametrize(
    ("written", "expected"),
    [(45, 45), ("45", 45), ("50s", 50), ("1.5 M", 90), ("2min", 120), ("1h30m", 5400), ("500ms", 0.5)],
)
def test_durations(written, expected):
    assert seconds(written, "budget") == expected


@pytest.mark.parametrize("written", [0, -1, float("nan"), float("inf"), "", "0s", "-3s", "1,5s", "1m30", "3 days"])
def test_what_is_not_a_duration(written):
    with pytest.raises(TunerError, match="budget must be a positive time"):
        seconds(written, "budget")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('op = "own:OP"\n[[workloads]]\nN = 3', "on 'N=3' raised KeyError: 'n' (at "),
        ('function = "own:scale"\n[parameters]\nBLOCK = [1]\ndefault = {BLOCK = 1}', "move it above"),
        ('function = "own:scale"\n[parameters]\nBLOCK = [1]\n[[workloads]]\ndefault = {BLOCK = 1}', "move it above"),
    ],
)
def test_a_slip_between_the_file_and_its_code_gives_one_line(cli, write, text, words):
    code = """
    import tuner
    def scale(x, BLOCK): ...
    OP = tuner.Op("own", [tuner.Variant("v", scale, lambda w, arch: {"BLOCK": [w.options["n"]]})], "own:unused")
    """
    write("own.py", code)
    assert words in cli("space", write("own.toml", text)).mistake()
