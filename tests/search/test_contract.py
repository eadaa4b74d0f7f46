"""What every search promises."""

import optuna
import pytest

from tuner import Space, TunerError
from tuner.search import make_search

SPACE = Space({"a": [8, 1, 4, 2], "b": ["x", "y", "z"], "c": [True, False]}, ["a > 1 or b == 'x'"])
CHOICES = [
    "default",
    "exhaustive",
    "random",
    "TPE",
    "nsgaii",
    "grid",
    "BruteForceSampler",
    "qmc",
    optuna.samplers.RandomSampler(seed=0),
]


def drain(search, in_flight):
    tried = []
    while wave := [config for _ in range(in_flight) if (config := search.ask()) is not None]:
        for config in reversed(wave):
            search.tell(config, None if config["b"] == "y" else float(config["a"]))
        tried += wave
    return tried


@pytest.mark.parametrize("in_flight", [1, 5])
@pytest.mark.parametrize("choice", CHOICES)
def test_each_member_that_was_not_told_is_proposed_once(choice, in_flight):
    search = make_search(choice, SPACE, seed=0, stops=False)
    search.tell(SPACE[3], 1.0)
    assert sorted([*drain(search, in_flight), SPACE[3]], key=repr) == sorted(SPACE, key=repr)


@pytest.mark.parametrize("choice", ["default", "random", "tpe"])
def test_the_seed_decides_the_order(choice):
    first, again, other = (drain(make_search(choice, SPACE, seed=seed, stops=False), 1) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("choice", CHOICES)
def test_a_result_whose_values_have_other_types_than_the_spaces_does_no_harm(choice):
    search = make_search(choice, SPACE, seed=0, stops=False)
    search.tell({"a": 4.0, "b": "x", "c": 1}, 1.0)
    assert sorted(drain(search, 1), key=repr) == sorted(SPACE, key=repr)


def test_a_grid_too_large_to_hold_is_refused():
    with pytest.raises(TunerError, match="would list 1,000,000,000 combinations"):
        make_search("grid", Space(dict.fromkeys("abc", range(1000))), seed=0, stops=False)


def test_a_sampler_that_was_given_values_keeps_to_them():
    fixed = optuna.samplers.PartialFixedSampler({"a": 2}, optuna.samplers.RandomSampler(seed=0))
    grid = optuna.samplers.GridSampler({"a": [1, 8], "b": ["x", "z"], "c": [True]})
    assert [config["a"] for config in drain(make_search(fixed, SPACE, seed=0, stops=False), 1)] == [2] * 6
    tried = drain(make_search(grid, SPACE, seed=0, stops=False), 1)
    assert sorted((config["a"], config["b"]) for config in tried) == [(1, "x"), (8, "x"), (8, "z")]
