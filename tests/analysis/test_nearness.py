import math

import pytest

from tuner.nearness import distance

BASE = {"shape": [8, 64], "padding": 0, "dtype": "float16", "causal": True, "eps": 0.5, "dim": -1, "groups": None}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, 0),
        ({"shape": (8, 64)}, 0),
        ({"shape": [16, 64]}, 1),
        ({"shape": [32, 32]}, 3),
        ({"padding": 1}, 1),
        ({"shape": [8, 64, 1]}, math.inf),
        ({"shape": 8}, math.inf),
        ({"dtype": "float32"}, math.inf),
        ({"causal": False}, math.inf),
        ({"causal": 1}, math.inf),
        ({"eps": 1.0}, math.inf),
        ({"dim": -2}, math.inf),
        ({"groups": 2}, math.inf),
        ({"more": 1}, math.inf),
    ],
)
def test_only_sizes_may_differ(change, expected):
    assert distance(BASE, BASE | change) == distance(BASE | change, BASE) == expected


def test_sizes_inside_tables_count():
    assert distance({"x": BASE}, {"x": BASE | {"shape": [2, 64]}}) == 2
