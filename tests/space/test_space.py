import itertools
import json
import math
import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from tuner import Rejection, Space, TunerError
from tuner.space import enumeration

TILES = {"A": [16, 32, 64], "B": [16, 32, 64]}


@pytest.fixture
def interleaved():
    """Two groups whose parameters alternate, a free parameter and a fixed one."""
    parameters = {"A": [4, 1, 2], "X": [1, 2, 3], "free": ["p", "q"], "B": [1, 2, 4], "one": [7], "Y": [3, 2, 1]}
    product = (dict(zip(parameters, values, strict=True)) for values in itertools.product(*parameters.values()))
    return Space(parameters, ["A % B == 0", "X != Y"]), [
        c for c in product if c["A"] % c["B"] == 0 and c["X"] != c["Y"]
    ]


def pairs(count):
    """Unlinked pairs of digits, of which 45 in 100 pass."""
    parameters = {f"{side}{pair}": range(10) for side in "ab" for pair in range(count)}
    return Space(parameters, [f"a{pair} < b{pair}" for pair in range(count)])


@pytest.mark.parametrize(
    "name", ["dedispersion", "expdist", "gemm", "hotspot", "microhh", "pooling", "prl_2x2", "prl_4x4", "prl_8x8"]
)
def test_public_spaces_give_their_counts(shared_data, name):
    known = json.loads((shared_data / "spaces" / f"{name}.json").read_text())
    space = Space(known["parameters"], known["restrictions"])
    frame = space.to_frame()
    assert (space.cartesian, len(space), len(frame)) == (known["cartesian"], known["valid"], known["valid"])
    assert sum(space.rejected.values()) == known["cartesian"] - known["valid"]
    for position in range(0, len(space), len(space) // 20):
        assert frame.iloc[position].to_dict() == space[position]
        assert all(eval(rule, space[position]) for rule in known["restrictions"])


def test_every_view_is_in_product_order(interleaved):
    space, members = interleaved
    assert list(space) == members
    assert [space[position] for position in range(len(space))] == members
    assert space.to_frame().to_dict("records") == members
    assert space[-1] == members[-1]
    with pytest.raises(IndexError):
        space[len(members)]


def test_positions_invert_codes_and_mark_non_members(interleaved):
    space, members = interleaved
    product = Space(space.parameters)
    positions = space.positions(product.codes(np.arange(len(product))))
    assert positions.dtype == np.int64
    assert positions.tolist() == [members.index(config) if config in members else -1 for config in product]
    assert space.positions([[0, 0, 2, 0, 0, 0], [0, 0, 0, 0, 1, 0], [-1, 0, 0, 0, 0, 0]]).tolist() == [-1, -1, -1]
    assert space.positions(space.codes([])).shape == (0,)
    with pytest.raises(IndexError):
        space.codes([len(space)])


def test_rejected_counts_the_first_failing_rule():
    rules = {"small": "A <= 32", "square": "A == B and B > 16", "idle": "B > 0"}
    assert Space(TILES, rules).rejected == {"small": 3, "square": 5, "idle": 0}
    assert Space(TILES, dict(reversed(rules.items()))).rejected == {"idle": 0, "square": 7, "small": 1}


@pytest.mark.parametrize("count", [8, 20])
def test_unlinked_groups_stay_factored(count):
    space = pairs(count)
    assert (space.size, space.cartesian) == (45**count, 100**count)
    assert list(space.rejected.values()) == [45**pair * 55 * 100 ** (count - pair - 1) for pair in range(count)]
    assert all(config in space for config in space.sample(50, seed=1))
    assert list(space[space.size - 1].values()) == [8] * count + [9] * count
    assert list(next(iter(space)).values()) == [0] * count + [1] * count
    positions = [0, space.size // 3, space.size - 1]
    assert space.positions(space.codes(positions)).tolist() == positions
    with pytest.raises(TunerError, match="use sample"):
        space.to_frame()


def test_len_past_its_range_points_to_size():
    assert pairs(20)
    with pytest.raises(TunerError, match=r"use \.size"):
        len(pairs(20))


def test_and_does_not_link_its_sides():
    parameters = {f"p{number}": range(11) for number in range(12)}
    space = Space(parameters, {"positive": " and ".join(f"{name} > 0" for name in parameters)})
    assert (len(space), space.rejected) == (10**12, {"positive": 11**12 - 10**12})


def test_a_group_too_wide_for_64_bits():
    parameters = {f"p{number}": range(9) for number in range(20)}
    space = Space(parameters, [f"p{number + 1} == (p{number} + 1) % 9" for number in range(19)])
    expected = [[(start + number) % 9 for number in range(20)] for start in range(9)]
    assert space.to_frame().to_numpy().tolist() == space.codes(range(9)).tolist() == expected
    assert space.positions(expected).tolist() == list(range(9))


def test_later_rules_narrow_a_join_that_would_be_too_large():
    parameters = dict.fromkeys("ABCD", range(1, 1025))
    space = Space(parameters, ["A * B * C * D == 1024", *(f"is_pow2({name})" for name in parameters)])
    assert len(space) == math.comb(13, 3)


def test_a_space_too_large_to_enumerate_still_judges_configs():
    space = Space(dict.fromkeys("ABCDEF", range(100)), {"sum": "A + B + C + D + E + F == 6"})
    assert dict.fromkeys("ABCDEF", 1) in space
    assert space.why(dict.fromkeys("ABCDEF", 2)).rule == "sum"
    assert "1,000,000,000,000" in repr(space)
    with pytest.raises(TunerError, match=r"rule 'sum' links A, B, C, D, E, F .* past the limit"):
        len(space)


def test_only_the_survivors_of_a_large_join_are_held(monkeypatch):
    monkeypatch.setattr(enumeration, "MAX_HELD", 1000)
    parameters = dict.fromkeys("ABC", range(170))
    space = Space(parameters, {"loose": "A + B + C > 0", "tight": "A + B + C < 3"})
    assert (len(space), space.rejected) == (9, {"loose": 1, "tight": 170**3 - 10})
    with pytest.raises(TunerError, match="leaves over 1,000 combinations"):
        len(Space(parameters, ["A + B + C > 0"]))


def test_an_earlier_rule_guards_a_later_one():
    parameters = {"A": [4, 6], "B": [0, 2, 4], "off": [0, 1]}
    assert len(Space(parameters, ["B > 0", "A % B == 0"])) == 6
    assert Space(parameters, ["off > 1", "A % B == 0"]).rejected == {"off > 1": 12, "A % B == 0": 0}
    unguarded = Space(parameters, {"divides": "A % B == 0", "too_late": "B > 0"})
    for use in (len, lambda space: space.why({"A": 4, "B": 0, "off": 0})):
        with pytest.raises(TunerError, match=r"rule 'divides' cannot be evaluated for A=4, B=0 \(ZeroDivisionError"):
            use(unguarded)


def test_why_names_the_rule_and_shows_its_numbers():
    space = Space(TILES, {"order": "0 < A <= B", "area": "A * B <= most"}, {"most": 1024})
    assert space.why({"A": 16, "B": np.int64(17), "time_us": 1.0}) is None
    assert space.why({"A": 64, "B": 32}) == Rejection("order", "needs A <= B, but A=64, B=32")
    reason = "needs A * B <= most, but A * B is 1500 (A=3, B=500, most=1024)"
    assert space.why({"A": 3, "B": 500}) == Rejection("area", reason)
    assert "TypeError" in space.why({"A": "wide", "B": 16}).reason
    with pytest.raises(TunerError, match="no value for B"):
        space.why({"A": 16})


def test_a_member_has_listed_values_and_no_others():
    space = Space(TILES, ["A <= B"])
    assert {"B": 32.0, "A": np.int32(16)} in space
    for config in (
        {"A": 32, "B": 16},
        {"A": 17, "B": 32},
        {"A": 16},
        {"A": 16, "B": 16, "C": 1},
        {"A": [], "B": 16},
        3,
    ):
        assert config not in space


def test_samples_are_distinct_seeded_and_uniform(interleaved):
    space, members = interleaved
    assert space.sample(10, seed=3) == space.sample(10, seed=3) != space.sample(10, seed=4)
    assert sorted(space.sample(1000, seed=0), key=members.index) == members
    counts = Counter(members.index(config) for seed in range(400) for config in space.sample(18, seed))
    assert len(counts) == 72
    assert 65 < min(counts.values()) <= max(counts.values()) < 135


def test_an_empty_space_says_which_rule_emptied_it(caplog):
    space = Space(TILES, {"order": "A < B", "huge": "A * B > 9999", "late": "A > 0"})
    reason = space.why_empty()
    assert "rule 'huge' rejects every config that reaches it (3 of 9)" in reason
    assert "A * B is 512 (A=16, B=32)" in reason
    assert (len(space), list(space), bool(space)) == (0, [], False)
    assert space.rejected == {"order": 6, "huge": 3, "late": 0}
    assert space.positions([[0, 1]]).tolist() == [-1]
    assert reason in repr(space)
    frame = space.to_frame()
    assert (len(frame), frame.dtypes.to_dict(), caplog.messages) == (0, {"A": "int64", "B": "int64"}, [reason])
    with pytest.raises(TunerError, match="rule 'huge'"):
        space.sample(1, seed=0)
    assert Space(TILES).why_empty() is None


def test_no_parameters_is_one_config():
    space = Space({})
    assert (list(space), space.sample(3, seed=0), space.to_frame().shape) == ([{}], [{}], (1, 0))
    assert space.positions(space.codes([0])).tolist() == [0]
    assert "fast=False" in Space({}, ["fast"], {"fast": False}).why_empty()


def test_values_keep_their_types():
    parameters = {
        "int": np.array([1, 2], np.int8),
        "float": (np.float32(0.5),),
        "bool": [True, False],
        "text": np.array(["row"]),
        "big": [2**70],
        "mixed": [1, 1.0, True],
    }
    space = Space(parameters)
    assert list(map(type, space[0].values())) == [int, float, bool, str, int, int]
    frame = space.to_frame()
    assert frame.dtypes.drop("text").tolist() == ["int64", "float64", "bool", "object", "object"]
    assert repr(frame["mixed"][:3].tolist()) == repr([space[row]["mixed"] for row in range(3)]) == "[1, 1.0, True]"


def test_replace_leaves_the_original_alone():
    space = Space(TILES, {"area": "A * B <= most", "order": "A <= B"}, {"most": 1024})
    changed = space.replace({"A": [8]}, {"area": "A * B < most", "wide": "B > 16"}, {"most": 512})
    assert list(changed) == [{"A": 8, "B": 32}]
    assert list(changed.rules) == ["area", "order", "wide"]
    assert list(space.replace(rules=["A != B"]).rules) == ["area", "order", "A != B"]
    assert len(space) == 4
    with pytest.raises(TypeError):
        space.parameters["A"] = (1,)


def test_a_space_pickles(interleaved):
    space, members = interleaved
    assert list(pickle.loads(pickle.dumps(space))) == members


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2],), "parameters must be a dict"),
        (({1: [1]},), "1 is not a name"),
        (({"A": 16},), r"'A': 16 is not a list of values; write one, such as \[16\]"),
        (({"A": "row"},), "is not a list"),
        (({"A": {1, 2}},), "is not a list"),
        (({"A": []},), "'A' has no values"),
        (({"A": [1, 2, 1]},), "'A' lists 1 twice"),
        (({"A": [None]},), "None is not an int, float, bool or string"),
        (({"A": [math.nan]},), "nan"),
        (({"A": range(10**30)},), "more than 1,000,000 values"),
        (({"A": [1]}, [3]), "3 is not a rule"),
        (({"A": [1]}, [], {"A": 1}), "'A' is both a parameter and a constant"),
        (({"A": [1]}, [], {"most": [1]}), "constant 'most'"),
    ],
)
def test_a_mistake_is_refused_when_the_space_is_made(arguments, message):
    with pytest.raises(TunerError, match=message):
        Space(*arguments)


def test_counting_loads_nothing_heavy():
    code = "import sys, tuner; len(tuner.Space({'A': [1, 2]}, ['A > 1'])); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in loaded
    assert {"pandas", "torch", "triton"}.isdisjoint(loaded)


def test_spaces_have_one_key_only_if_they_must_have_the_same_members():
    def key(values=(1, 2), rule="A <= n", name="r", **constants):
        return Space({"A": values}, {name: rule}, {"n": 1, "unread": 0} | constants).key

    assert key() == key(unread=1)
    others = [key(n=2), key(n=1.0), key((True, 2)), key(rule="A < n"), key(name="s")]
    others += [key(rule=lambda c: c["A"] <= c["n"], n=n) for n in (1, 2)]
    assert len({key(), *others}) == 8


def test_has_tells_members_from_other_codes():
    space = Space({"A": [1, 2, 3], "B": [1, 2], "C": [5, 6]}, ["A > B"])
    codes = [[1, 0, 1], [0, 0, 0], [2, 1, 2], [2, -1, 0]]
    assert space.has(codes).tolist() == [True, False, False, False]
    assert not space.replace(rules=["A > 3"]).has(codes).any()


def test_the_counts_as_applied_need_no_join_that_the_members_did_not():
    rules = {"volume": "A * B * C * D * E <= 2"} | {name: f"is_pow2({name})" for name in "ABCDE"}
    space = Space(dict.fromkeys("ABCDE", range(1, 129)), rules)
    assert (len(space), space.rejected_as_applied["A"]) == (6, 120 * 128**4)
    assert sum(space.rejected_as_applied.values()) + len(space) == space.cartesian
    with pytest.raises(TunerError, match="declare before it"):
        space.rejected  # noqa: B018
    small = space.replace(dict.fromkeys("ABCDE", range(1, 5)))
    assert small.rejected_as_applied == small.rejected
