import json

import pytest

from tuner import TunerError
from tuner.space.t1 import read_t1, space_from_t1


def document(*parameters, **more):
    entries = [dict(zip(("Name", "Type", "Values"), parameter, strict=False)) for parameter in parameters]
    return {"ConfigurationSpace": {"TuningParameters": entries, **more}}


def test_a_public_file_gives_its_count(shared_data):
    space = read_t1(shared_data / "formats" / "convolution.T1.json")
    assert (space.cartesian, len(space)) == (10_240, 4_362)


def test_a_file_with_conditions(tmp_path):
    conditions = [{"Parameters": ["tile", "order"], "Expression": "tile > 8 or order == 'row'"}]
    problem = document(("tile", "uint", "[8, 16]"), ("order", "string", "['row', 'col']"), Conditions=conditions)
    path = tmp_path / "problem.json"
    path.write_text(json.dumps(problem), encoding="utf-8-sig")
    assert [tuple(config.values()) for config in read_t1(path)] == [(8, "row"), (16, "row"), (16, "col")]


@pytest.mark.parametrize(
    ("kind", "text", "values"),
    [
        ("int", "range(3)", (0, 1, 2)),
        ("int", "[-1, 2] + list(range(32, 96 + 1, 32))", (-1, 2, 32, 64, 96)),
        ("int", "[2**i for i in range(5) if i != 1]", (1, 4, 8, 16)),
        ("int", "list(10 * i + j for i in (1, 2) for j in range(i))", (10, 20, 21)),
        ("int", [4, 8], (4, 8)),
        ("float", "[i / 4 for i in range(1, 3)]", (0.25, 0.5)),
        ("bool", "[True, False]", (True, False)),
    ],
)
def test_forms_of_values(kind, text, values):
    assert space_from_t1(document(("x", kind, text)), "here").parameters["x"] == values


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        ([], "expected a JSON object"),
        ({"General": {}}, "'ConfigurationSpace' is missing"),
        (document(("x", "int")), "parameter 'x': 'Values' is missing"),
        (document((3, "int", "[1]")), "entry 1: 'Name' must be a string, not 3"),
        (document(("x", "int", "[1]"), ("x", "int", "[2]")), "'x' is declared twice"),
        (document(("x", "str", "['a']")), "did you mean 'string'"),
        (document(("x", "int", "[1.5]")), "1.5 is not of Type 'int'"),
        (document(("x", "uint", "[-1]")), "-1 is not of Type 'uint'"),
        (document(("x", "int", "16")), "is not a list"),
        (document(("x", "int", "[]")), "has no values"),
        (document(("x", "int", "[1, 2")), "not a Python expression"),
        (document(("x", "int", "[len('ab')]")), "unknown function 'len'"),
        (document(("x", "int", "np.arange(4)")), "is not a list"),
        (document(("x", "int", "range(0, 4, 0)")), "cannot be evaluated"),
        (document(("x", "int", "[1 // i for i in range(2)]")), "cannot be evaluated"),
        (document(("x", "int", "[i for i, j in [1]]")), "must loop over one name"),
        (document(("x", "int", "list(range(10**30))")), "more than 1,000,000 values"),
        (document(("x", "int", "[1]"), Conditions=[{"Expression": "y > 1"}]), "unknown name 'y'"),
        (document(("x", "int", "[1]"), Conditions=["x > 1"]), "Conditions, entry 1"),
    ],
)
def test_a_mistake_gives_its_place(problem, message):
    with pytest.raises(TunerError, match=f"^problem.json: .*{message}"):
        space_from_t1(problem, "problem.json")


def test_a_missing_file(tmp_path):
    with pytest.raises(TunerError, match=r"absent\.json"):
        read_t1(tmp_path / "absent.json")
