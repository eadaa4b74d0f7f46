import math
from functools import partial

import pytest

from tuner import Rejection, Space, TunerError

TILES = {"A": [16, 32, 64], "B": [16, 32, 64]}


def between(low, high):
    return lambda A, B: low <= A * B <= high


def area(A, B, /, *, low, high=1024):
    return low <= A * B <= high


@pytest.mark.parametrize(
    "rule",
    [
        "512 <= A * B <= 1024",
        "(512 <= A * B <= 1024)",
        "  512 <= A * B <= most\n",
        between(512, 1024),
        partial(area, low=512),
        lambda B, A, low=512: low <= A * B <= 1024,
        lambda A, *, B, most: 512 <= A * B <= most,
        lambda c: 512 <= c["A"] * c["B"] <= c["most"],
        lambda c, low=512: low <= c.get("A") * c.get("B", 0) * c.get("C", 1) <= 1024,
        lambda c: 512 <= math.prod(c.values()) <= 1024,
        lambda c: between(512, 1024)(**c),
        lambda **c: 512 <= c["A"] * c["B"] <= c["most"],
        lambda A, **rest: 512 <= A * rest["B"] <= 1024,
        lambda A, B, **_: 512 <= A * B <= 1024,
    ],
)
def test_every_form_of_a_rule_keeps_the_same_configs(rule):
    space = Space(TILES, {"area": rule}, {"most": 1024})
    assert [tuple(config.values()) for config in space] == [(16, 32), (16, 64), (32, 16), (32, 32), (64, 16)]
    assert space.rejected == {"area": 4}
    assert "A=64, B=64" in space.why({"A": 64, "B": 64}).reason


@pytest.mark.parametrize(
    "rule",
    [
        lambda BLOK: BLOK > 1,
        lambda BLOK: BLOK == 1,
        lambda BLOK: not BLOK,
        lambda BLOK, A: BLOK > A,
        lambda A, BLOK: BLOK > A,
        lambda c: c["BLOK"] > 1,
    ],
)
def test_an_unknown_name_is_refused_when_the_space_is_made(rule):
    with pytest.raises(TunerError, match="unknown name 'BLOK'; did you mean 'BLOCK'"):
        Space({"BLOCK": [1, 2], "A": [1]}, [rule])


def test_a_function_is_called_once_for_each_combination_that_reaches_it():
    calls = []

    def divides(A, B):
        calls.append((A, B))
        return A % B == 0

    space = Space({"A": [2, 3], "B": [0, 1, 2], "C": range(100)}, ["B > 0", "A + B < C", divides])
    assert space.rejected["divides"] == 94
    assert sorted(calls) == [(2, 1), (2, 2), (3, 1), (3, 2)]


def test_a_function_of_a_dict_links_only_what_it_reads():
    def ordered(config):
        try:
            return config["p3"] < 9 or config["p7"] == 0
        except Exception:
            return False

    space = Space({f"p{number}": range(10) for number in range(12)}, [ordered])
    assert len(space) == 91 * 10**10
    assert space.why(dict.fromkeys(space.parameters, 9)) == Rejection("ordered", "ordered is false for p3=9, p7=9")


def test_a_function_that_would_be_called_too_often_is_refused():
    with pytest.raises(TunerError, match="would be called 100,000,000 times"):
        len(Space(dict.fromkeys("ABCD", range(100)), [lambda **config: True]))


def test_a_function_that_raises_is_named_with_its_values():
    space = Space({"A": [1, 0], "B": [5]}, {"ratio": lambda c: c["B"] / c["A"]})
    with pytest.raises(TunerError, match=r"rule 'ratio' cannot be evaluated for A=0, B=5 \(ZeroDivisionError"):
        len(space)


def test_rules_in_a_list_get_names_of_their_own():
    space = Space(TILES, [lambda A: A > 16, lambda B: B > 16, "A < B"]).replace(rules=[lambda A: A > 0])
    assert space.rejected == {"<lambda>": 3, "<lambda> #2": 2, "A < B": 3, "<lambda> #3": 0}
