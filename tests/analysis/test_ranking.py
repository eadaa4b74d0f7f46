import itertools
import math

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner import TunerError, best_config
from tuner.analysis import rank, winners
from tuner.records import Trial
from tuner.store import to_frame


def trial(block, time_us, spread_us=None, **changes):
    fields = {"op": "add", "workload": "small", "variant": "tile", "gpu": "NVIDIA H200", "arch": "sm90", "status": "ok"}
    return Trial(**fields | changes, config={"block": block}, time_us=time_us, spread_us=spread_us)


def standing(trials, top=None):
    ranked = rank(to_frame(trials), top)
    return list(zip(ranked["block"], ranked["rank"], strict=True))


def test_the_best_config_is_never_one_that_failed():
    wrong, unchecked = trial(1, None, status="wrong"), trial(2, None, status="compiled")
    checked = trial(3, None, status="compiled", reference="default")
    assert to_frame([wrong, unchecked, checked])["block"].tolist() == [2, 3, 1]
    trials = [wrong, unchecked, checked, trial(4, 9.0)]
    assert [best_config(to_frame(trials[:count])) for count in (2, 3, 4)] == [{"block": each} for each in (2, 3, 4)]
    with pytest.raises(TunerError, match=r"no correct config .*\(1 wrong\)"):
        best_config(to_frame([wrong]))
    with pytest.raises(TunerError, match="more than one workload"):
        best_config(to_frame([trial(1, 1.0), trial(1, 1.0, workload="large")]))


def test_a_tie_is_shown_and_broken_the_same_way_in_any_order():
    for first_us, second_us in [(10.0, 10.05), (10.05, 10.0)]:
        trials = [trial(1, first_us, 0.05), trial(2, second_us, 0.05), trial(0, 12.0, 5.0)]
        for order in itertools.permutations(trials):
            assert standing(order) == [(1, 1), (2, 1), (0, 3)]


@pytest.mark.parametrize(
    ("time_us", "spreads_us", "tied"),
    [
        (101.0, (0.5, 0.5), True),
        (101.1, (0.5, 0.5), False),
        (100.29, (0.0, 0.0), True),
        (100.31, (0.0, 0.0), False),
        (102.9, (9.0, 9.0), True),
        (103.1, (9.0, 9.0), False),
        (100.01, (None, 9.0), False),
        (100.01, (9.0, None), False),
        (100.0, (None, None), True),
    ],
)
def test_the_margin_of_a_tie(time_us, spreads_us, tied):
    trials = [trial(2, 100.0, spreads_us[0]), trial(1, time_us, spreads_us[1])]
    assert standing(trials) == ([(1, 1), (2, 1)] if tied else [(2, 1), (1, 2)])


def test_only_current_ok_rows_are_ranked_and_the_rest_follow_their_group():
    frame = to_frame(
        [
            trial(0, 1.0, context="old", workload="z"),
            trial(1, 2.0, status="wrong", workload="z"),
            trial(2, 9.0, workload="a"),
            trial(3, 8.0, workload="z"),
            trial(4, 7.0, workload="z", variant="torch"),
            trial(5, 9.0, workload="a", gpu="NVIDIA H20"),
        ]
    )
    assert list(frame["block"]) == [4, 3, 1, 0, 2, 5]
    assert list(frame["rank"].fillna(0)) == [1, 2, 0, 0, 1, 1]
    assert list(rank(frame)["block"]) == [4, 3, 2, 5]
    assert list(rank(frame, top=1)["block"]) == [4, 2, 5]


TIMINGS = st.tuples(st.sampled_from("ab"), st.sampled_from([100, 100.2, 101, 102, 110]), st.sampled_from([None, 0, 2]))


@settings(max_examples=50, deadline=None)
@given(st.lists(TIMINGS, min_size=1, max_size=10))
def test_ranks_equal_those_of_a_plain_loop(timings):
    trials = [trial(block, time, spread, workload=name) for block, (name, time, spread) in enumerate(timings)]
    expected = []
    for name in dict.fromkeys(each.workload for each in trials):
        group = [each for each in trials if each.workload == name]
        best = min(group, key=lambda each: (each.time_us, each.spread_us is None, -(each.spread_us or 0)))
        times = {}
        for each in group:
            margin = 0
            if each.spread_us is not None and best.spread_us is not None:
                margin = min(max(each.spread_us + best.spread_us, 0.003 * best.time_us), 0.03 * best.time_us)
            times[each.config["block"]] = best.time_us if each.time_us <= best.time_us + margin else each.time_us
        for block in sorted(times, key=times.get):
            expected.append((block, 1 + sum(time < times[block] for time in times.values())))
    assert standing(trials) == expected


def test_a_filtered_or_joined_frame_is_ranked_afresh_and_left_unchanged():
    frame = pd.concat([to_frame([trial(1, 5.0), trial(2, 6.0)]), to_frame([trial(3, 4.0)])])
    before = frame.copy()
    ranked = rank(frame[frame["block"] > 1])
    assert ranked[["block", "rank"]].to_numpy().tolist() == [[3, 1], [2, 2]]
    ranked = rank(frame.iloc[:2])
    ranked.loc[0, "time_us"] = 0.0
    assert list(ranked["time_us"]) == [0.0, 6.0]
    pd.testing.assert_frame_equal(frame, before)


def test_winners_stand_beside_their_best_baseline():
    torch = {"variant": "torch", "baseline": True}
    trials = [
        trial(1, 2.0),
        trial(2, 10.0, **torch),
        trial(3, 12.0, **torch),
        trial(4, 1.0, status="wrong", **torch),
        trial(5, 3.0, workload="alone"),
        trial(6, 4.0, workload="only torch", **torch),
        trial(7, None, workload="failed", status="crashed"),
    ]
    best = winners(to_frame(trials))
    assert list(best["block"]) == [1, 5, 6]
    assert list(best["baseline_us"]) == pytest.approx([10.0, math.nan, 4.0], nan_ok=True)
    assert list(best["speedup"]) == pytest.approx([5.0, math.nan, 1.0], nan_ok=True)


def test_no_trials_give_no_winners():
    best = winners(to_frame([]))
    assert best.empty and list(best.columns[-2:]) == ["baseline_us", "speedup"]


def test_mistakes_are_named():
    frame = to_frame([trial(1, 1.0)])
    with pytest.raises(TunerError, match="top is 0"):
        rank(frame, top=0)
    with pytest.raises(TunerError, match="without the columns stale"):
        rank(frame.drop(columns="stale"))
