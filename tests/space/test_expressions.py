"""Expressions mean what they mean in Python, and nothing outside the grammar is taken."""

import itertools
import math
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner import Space, TunerError
from tuner.space import enumeration

PYTHON = {
    "__builtins__": {"min": min, "max": max, "abs": abs},
    "cdiv": lambda a, b: -(-a // b),
    "is_pow2": lambda a: a >= 1 and any(a == 2**bit for bit in range(int(min(a, 2**4096)).bit_length())),
}


def by_python(parameters, rules):
    """The members and the counts by rule, or None if a rule raises where no earlier one guards it."""
    members, rejected = [], dict.fromkeys(rules, 0)
    programs = {name: compile(rule, name, "eval") for name, rule in rules.items()}
    for values in itertools.product(*parameters.values()):
        config = dict(zip(parameters, values, strict=True))
        try:
            failed = next((name for name, program in programs.items() if not eval(program, PYTHON, config)), None)
        except (ArithmeticError, TypeError, ValueError):
            return None
        if failed is None:
            members.append(config)
        else:
            rejected[failed] += 1
    return members, rejected


def assert_like_python(parameters, rules):
    rules = {f"rule{number}": rule for number, rule in enumerate(rules)}
    space, expected = Space(parameters, rules), by_python(parameters, rules)
    if expected is None:
        with pytest.raises(TunerError, match="cannot be evaluated"):
            space.rejected  # noqa: B018
        return
    members, rejected = expected
    assert repr(list(space)) == repr(members)  # repr tells 1, 1.0 and True apart
    assert space.rejected == rejected
    assert sum(space.rejected_as_applied.values()) == sum(rejected.values())
    verdicts = [space.why(config) for config in Space(parameters)]
    assert {name: sum(bool(each and each.rule == name) for each in verdicts) for name in rules} == rejected


small = st.integers(-4, 9)
big = st.sampled_from([2**31, 2**53, 2**53 + 1, -(2**53) - 1, 2**62, 2**63 - 1, -(2**63), 2**64 + 1, 10**30])
floats = st.sampled_from([0.0, 0.1, 0.5, -1.5, 2.0, 4.0, 2.0**53, 1e308, math.inf])
strings = st.sampled_from(["", "row", "col"])


def values_of(*kinds):
    return st.one_of(
        *(st.lists(kind, min_size=1, max_size=4, unique_by=lambda each: (type(each), each)) for kind in kinds)
    )


def expressions(leaves, operators):
    def extend(inner):
        comparison = st.sampled_from(["==", "!=", "<", "<=", ">", ">="])
        return st.one_of(
            st.builds("({} {} {})".format, inner, st.sampled_from(operators), inner),
            st.builds("({} {} {})".format, inner, st.sampled_from(["and", "or"]) | comparison, inner),
            st.builds("({} {} {} {} {})".format, inner, comparison, inner, comparison, inner),
            st.builds("({} if {} else {})".format, inner, inner, inner),
            st.builds("({}({}))".format, st.sampled_from(["-", "+", "not ", "abs", "is_pow2"]), inner),
            st.builds("{}({}, {})".format, st.sampled_from(["min", "max", "cdiv"]), inner, inner),
            st.builds("({} {} [{}, {}])".format, inner, st.sampled_from(["in", "not in"]), inner, inner),
            st.builds("({} {} ({} % 7 - 2))".format, inner, st.sampled_from(["**", "<<", ">>"]), st.just("N")),
        )

    return st.recursive(leaves, extend, max_leaves=7)


names = st.sampled_from(["A", "B", "C", "N"])
numbers = values_of(small, small, small | big, floats, st.booleans(), small | floats | st.booleans())
arithmetic = expressions(
    st.one_of(names, names, (small | big | floats.filter(math.isfinite) | st.booleans()).map("({!r})".format)),
    ["+", "-", "*", "/", "//", "%", "&", "|", "^"],
)
seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def parameters_of(values):
    return st.fixed_dictionaries({"A": values, "B": values, "C": values, "N": values_of(small)})


@seeded
@given(parameters_of(numbers), st.lists(arithmetic, min_size=1, max_size=3))
def test_random_rules_agree_with_python(parameters, rules):
    assert_like_python(parameters, rules)


@seeded
@given(parameters_of(numbers), arithmetic, st.data())
def test_random_expressions_have_pythons_exact_value(parameters, expression, data):
    config = {name: data.draw(st.sampled_from(values)) for name, values in parameters.items()}
    try:
        value = eval(expression, PYTHON, config)
    except (ArithmeticError, TypeError, ValueError):
        value = 0
    assert_like_python(parameters | {"V": [value if value == value else 0]}, [f"{expression} == V"])


@pytest.mark.parametrize("mixed", ["A", "min(A, B)", "max(B, 0.5)", "(B / 2 if B > 2 else B)", "(A or B)"])
@pytest.mark.parametrize("use", ["{} * B", "{} // B - A", "-{} % B", "cdiv({}, B)", "abs({}) + 1", "is_pow2({})"])
def test_ints_among_floats_stay_ints(mixed, use):
    """2**53 + 1 is no float, so adding it shows the type of a value."""
    parameters = {"A": [0, 0.5, 2.0, 3, True, -7, 2**52 + 1], "B": [-3, 1, 2, 4]}
    value = use.format(mixed)
    assert_like_python(parameters, [f"({value} + {2**53 + 1}) % 2", f"({value}) % 3"])


@settings(seeded, max_examples=150)
@given(parameters_of(values_of(strings, strings | small)), st.lists(expressions(names | strings.map(repr), ["+"])))
def test_random_rules_on_strings_agree_with_python(parameters, rules):
    assert_like_python(parameters, rules[:2])


@settings(seeded, max_examples=200)
@given(parameters_of(values_of(small)), st.lists(expressions(names, ["+", "%", "//"]), min_size=2, max_size=5))
def test_reordering_and_cutting_a_large_join_change_nothing(parameters, rules):
    with patch.multiple(enumeration, _LARGE_JOIN=3, _PIECE=5):
        assert_like_python(parameters, rules)


@pytest.mark.parametrize(
    "rule",
    [
        "A / B == 1.5",
        "A // B == -2 or A % B == -1",
        "(A > 0) + (B > 0) == 2",
        "(A and B) + (A or 5) == 5",
        "A < B < 4 != A",
        "B ** A < 1",
        "A * 2**62 * B > 0",
        "2**53 + A > 2.0**53",
        "(2**53 + A) / B == 2**52",
        "A >= 0 and 1 << A * 30 > 2**64",
        "A >= 0 and -B >> A * 30 == -1",
        "B % A == 0 if A else False",
        "A == 0 or B % A == 0",
        "0 < A < 6 // A",
        "is_pow2(A / B) or cdiv(A, B) == -1",
        "min(A, B, 2) == max(A, 1.0)",
        "A not in (0, 3) and B not in []",
        "A > 0  # a comment\n  and B > 0",
    ],
)
def test_corners_of_python(rule):
    parameters = {"A": [-3, -1, 0, 1, 3, 4], "B": [-2, 2, 3]}
    members, _ = by_python(parameters, {"rule": f"({rule}\n)"})
    assert 0 < len(members) < 18
    assert list(Space(parameters, [rule])) == members


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("BLOK > 1", "unknown name 'BLOK'; did you mean 'BLOCK'"),
        ("BLOCK > 1 or zzz", "unknown name 'zzz'; the known names are BLOCK"),
        ("BLOCK == true", "write True"),
        ("ispow2(BLOCK)", "did you mean 'is_pow2'"),
        ("cdiv(BLOCK)", "takes 2 argument"),
        ("min(BLOCK)", "takes 2 or more"),
        ("BLOCK > 1 && BLOCK < 4", "not a Python expression"),
        ("BLOCK = 2", "not a Python expression"),
        ("", "not one expression"),
        ("BLOCK > 1, BLOCK < 4", "not one expression"),
        ("BLOCK) or (1", "not one expression"),
        ("BLOCK in range(4)", "must end its comparison with a list"),
        ("BLOCK.real", "is not allowed"),
        ("[1, 2][BLOCK]", "is not allowed"),
        ("BLOCK is 1", "is not allowed"),
        ("BLOCK != None", "is not allowed"),
        ("open('file')", "unknown function 'open'"),
        pytest.param("1 + " * 200 + "1", "nested more than 100 deep", id="deep"),
        pytest.param("-" * 9000 + "1", "nested more than 100 deep", id="too deep for Python"),
        pytest.param("BLOCK or " * 2000 + "1", "past the limit of 10,000", id="long"),
    ],
)
def test_a_bad_expression_is_refused_when_the_space_is_made(rule, message):
    with pytest.raises(TunerError, match=message):
        Space({"BLOCK": [1, 2]}, [rule])


@pytest.mark.parametrize("rule", ["A ** A ** A > 0", "1 << A ** 9 > 0", "'x' * A ** 9 == ''", "A**1000 * A**1000 > 0"])
def test_a_huge_result_is_refused_without_computing_it(rule):
    with pytest.raises(TunerError, match=r"A=9 .*limit of 4096"):
        len(Space({"A": [1, 9]}, [rule]))
