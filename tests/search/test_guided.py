"""The default search, on made-up landscapes."""

import json
import math
import statistics
import subprocess
import sys

import pytest

from tuner import Space, Workload
from tuner.engine.patience import Patience
from tuner.engine.transfer import nearest_priors
from tuner.nearness import distance
from tuner.records import Trial
from tuner.search import make_search
from tuner.search.priors import Prior

POWERS = [1, 2, 4, 8, 16, 32, 64]
SPACE = Space(
    {"a": POWERS, "b": POWERS, "c": POWERS, "kind": ["x", "y", "z"], "flag": [False, True]}, ["a * b <= 1024"]
)
BEST = {"a": 32, "b": 2, "c": 16, "kind": "y", "flag": True}


def bowl(config, best=BEST):
    apart = [abs(math.log2(config[n] / v)) if type(v) is int else config[n] != v for n, v in best.items()]
    return None if config["c"] == 64 else 10 * 1.2 ** sum(apart)


def run(space, landscape, *, seed=0, priors=(), limit=500):
    search, tried = make_search(None, space, seed=seed, stops=True, priors=lambda: priors), []
    while len(tried) < limit and (config := search.ask()) is not None:
        tried.append(config)
        search.tell(config, landscape(config))
    return tried


def prior(landscape):
    return Prior(list(SPACE), [landscape(config) for config in SPACE])


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_the_optimum_among_valid_new_configs_and_stops(seed):
    tried = run(SPACE, bowl, seed=seed)
    assert BEST in tried
    assert len(tried) == len(set(map(repr, tried))) < SPACE.size / 10
    assert all(config in SPACE for config in tried)


def test_the_names_of_parameters_do_not_matter():
    renamed = Space({f"p_{name}": values for name, values in SPACE.parameters.items()}, ["p_a * p_b <= 1024"])
    tried = run(renamed, lambda config: bowl({name[2:]: value for name, value in config.items()}), limit=30)
    assert [list(config.values()) for config in tried] == [list(each.values()) for each in run(SPACE, bowl, limit=30)]


def test_a_space_too_large_to_list():
    space = Space({f"p{number}": range(1, 1025) for number in range(7)}, ["p0 <= p1"])
    tried = run(space, lambda config: 1 + sum(abs(math.log2(value / 32)) for value in config.values()), limit=150)
    assert space.size > 2**63
    assert all(config in space for config in tried)
    assert min(sum(abs(math.log2(value / 32)) for value in config.values()) for config in tried) < 3


def test_it_ends_when_everything_fails():
    assert 100 < len(run(SPACE, lambda config: None, limit=2000)) < 600


def test_a_search_that_is_told_an_earlier_run_has_nothing_to_add():
    search = make_search(None, SPACE, seed=1, stops=True)
    for config in run(SPACE, bowl):
        search.tell(config, bowl(config))
    assert search.ask() is None


def test_a_good_prior_is_followed_and_a_bad_one_costs_little():
    assert run(SPACE, bowl, priors=[prior(bowl)], limit=1) == [BEST]
    opposite = prior(lambda config: bowl(config, {"a": 1, "b": 64, "c": 1, "kind": "x", "flag": False}))
    cold, misled = (
        statistics.median(run(SPACE, bowl, seed=seed, priors=priors, limit=150).index(BEST) + 1 for seed in range(5))
        for priors in ([], [opposite])
    )
    assert misled < 2 * cold


def test_priors_are_the_nearest_tables_but_never_the_current_one():
    def table(workload, n, gpu="G", context="now", dtype="half", variant="v"):
        place = {"op": "o", "workload": workload, "variant": variant, "gpu": gpu, "arch": "sm90", "context": context}
        options = {"n": n, "dtype": dtype}
        return [Trial(**place, config={"a": a}, status="ok", time_us=float(n), options=options) for a in range(4)]

    trials = [*table("far", 4096), *table("near", 128), *table("this", 64), *table("cpu", 65, gpu="cpu")]
    trials += [*table("float", 66, dtype="float"), *table("other", 67, variant="w"), *table("this", 63, context="old")]
    found = nearest_priors(trials, "v", Workload("this", {"n": 64, "dtype": "half"}), "G", "now", distance)
    assert [each.times_us[0] for each in found] == [63, 128, 4096]


def test_patience_follows_the_typical_compile_and_the_leaders():
    patience = Patience()
    for _ in range(50):
        patience.learn(0.01, [])
    assert not patience.is_spent(100)
    for _ in range(6):
        patience.learn(0.5, [0.5])
    assert (patience.is_spent(1.4), patience.is_spent(1.6)) == (False, True)
    patience.learn(0.5, [1.4])
    assert not patience.is_spent(2.7)


def test_the_replay_command(tmp_path):
    rows = [f"{','.join(map(str, config.values()))},{bowl(config) or ''}" for config in SPACE]
    table = tmp_path / "bowl.csv"
    table.write_text("\n".join([",".join([*SPACE.parameters, "time_us"]), *rows]))

    def evaluations(*options):
        command = [sys.executable, "-m", "tuner", "replay", table, "--seeds", "2", "--json", *options]
        return json.loads(subprocess.check_output(command))["evaluations"]

    assert all(1 < count < 100 for count in evaluations("--workers", "4"))
    assert evaluations("--prior", table) == [1, 1]
    assert evaluations("--search", "exhaustive") == [None, None]


@pytest.mark.parametrize("priors", [[], [prior(bowl)]])
def test_stored_results_that_have_settled_it_end_it_whoever_leads(priors):
    search = make_search(None, SPACE, seed=0, stops=True, priors=lambda: priors)
    for number, config in enumerate(SPACE.sample(70)):
        search.tell(config, 10 - number / 1000)
    assert [search.ask() for _ in range(4)] == [None] * 4


def test_a_trial_that_the_budget_cut_off_is_no_failure_in_a_prior():
    place = {"op": "o", "workload": "w", "variant": "v", "gpu": "G", "arch": "sm90", "context": "old"}
    trials = [Trial(**place, config={"a": a}, status="ok", time_us=1.0) for a in range(4)]
    trials.append(Trial(**place, config={"a": 4}, status="abandoned", reason="the budget ran out"))
    assert nearest_priors(trials, "v", Workload("w"), "G", "now", distance)[0].times_us == [1.0] * 4


@pytest.mark.parametrize("seed", range(3))
def test_in_a_modest_space_it_skips_the_hopeless_and_a_resumed_run_agrees(seed):
    space = Space({"a": POWERS[2:], "b": POWERS[:4], "c": POWERS[2:6], "kind": ["y"], "flag": [False, True]})
    tried = run(space, bowl, seed=seed)
    assert BEST in tried
    assert len(tried) < space.size / 3
    resumed = make_search(None, space, seed=seed, stops=True)
    for number, config in enumerate(tried):
        resumed.tell(config, bowl(config) * (1.005 if number % 2 else 0.995))
    assert resumed.ask() is None
