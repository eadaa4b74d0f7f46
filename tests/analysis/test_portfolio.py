from itertools import combinations

import numpy as np
import pytest

from tuner import TunerError
from tuner.analysis.portfolio import portfolios
from tuner.records import Trial
from tuner.store import to_frame


def trial(block, workload, time_us, **changes):
    place = {"op": "add", "workload": f"w{workload}", "variant": "tile", "gpu": "H200", "arch": "sm90", "status": "ok"}
    return Trial(**place | {"config": {"block": block}, "time_us": time_us} | changes)


def table(times):
    return [trial(block, workload, float(t)) for block, row in enumerate(times) for workload, t in enumerate(row) if t]


def blocks(portfolio):
    return sorted(member["config"]["block"] for member in portfolio.members)


def test_two_specialists_beat_the_best_single_config_and_a_partner():
    frame = to_frame(table([[12, 12], [10, 40], [40, 10]]))
    [one], [two], [many] = (portfolios(frame, size) for size in (1, 2, 9))
    assert (blocks(one), one.loss) == ([0], pytest.approx(0.2))
    assert (blocks(two), two.loss) == (blocks(many), many.loss) == ([1, 2], 0)


@pytest.mark.parametrize(("seed", "size"), [(0, 1), (1, 2), (2, 3), (3, 4)])
def test_no_other_list_loses_less(seed, size):
    times = np.random.default_rng(seed).uniform(1, 3, (14, 9))
    ratios = np.log(times / times.min(axis=0))
    least = min(ratios[list(some)].min(axis=0).mean() for some in combinations(range(14), size))
    [found] = portfolios(to_frame(table(times)), size)
    assert (found.loss, found.optimal) == (pytest.approx(np.expm1(least)), True)


def test_a_workload_is_covered_only_by_a_verified_time():
    trials = [*table([[1, 0, 0], [50, 50, 0], [0, 0, 1]]), trial(0, 1, 1.0, status="wrong")]
    [found] = portfolios(to_frame(trials), 1)
    assert (blocks(found), found.losses, found.uncovered) == ([1], {"w0": 49.0, "w1": 0.0}, ["w2"])


def test_a_duplicate_has_its_originals_time():
    trials = [trial(0, 0, 1.0, launches="a"), trial(1, 0, None, status="duplicate", launches="a"), trial(1, 1, 2.0)]
    [found] = portfolios(to_frame(trials), 1)
    assert (blocks(found), found.uncovered, list(found.trials["time_us"])) == ([1], [], [1.0, 2.0])


def test_each_gpu_has_its_own_list_without_torch():
    trials = [trial(0, 0, 2.0), trial(1, 0, 2.0, gpu="H20"), trial(9, 0, 1.0, variant="torch", baseline=True)]
    assert [(each.gpu, blocks(each)) for each in portfolios(to_frame(trials), 2)] == [("H200", [0]), ("H20", [1])]
    with pytest.raises(TunerError, match="size is 0"):
        portfolios(to_frame(trials), 0)
