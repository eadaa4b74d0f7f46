import itertools
import json

import numpy as np
import pandas as pd
import pytest

import tuner
from tuner.analysis.importance import shares
from tuner.records import Trial
from tuner.store import to_frame


def trial(gpu, block, time_us=None, **fields):
    known = {"op": "op", "workload": "w", "variant": "v", "arch": "sm90", "status": "ok", "config": {"block": block}}
    return Trial(**known | fields, gpu=gpu, time_us=time_us)


def compare(*trials):
    return tuner.compare(to_frame(trials))


def loss(comparison, tuned_on, run_on):
    return comparison.losses.set_index(["tuned_on", "run_on"]).loc[tuned_on, run_on]


def plain_loss_matrix(times):
    """`times` has a row for each config and a column for each gpu."""
    return pd.DataFrame({gpu: times.loc[times[gpu].idxmin()] / times.min() for gpu in times}).T


def test_rows_are_where_it_was_tuned_and_the_portable_config_need_not_win_anywhere():
    times = {"A": [10, 11, 30], "B": [40, 24, 20]}
    found = compare(*(trial(gpu, n, us, floor_us=5) for gpu, each in times.items() for n, us in enumerate(each)))
    assert found.loss_matrix().to_dict("index") == {"A": {"A": 1, "B": 2}, "B": {"A": 3, "B": 1}}
    assert found.best[["gpu", "time_us", "floor_ratio"]].to_numpy().tolist() == [["A", 10, 2], ["B", 20, 4]]
    assert found.correlations[["configs", "spearman"]].to_numpy().tolist() == [[3, -1]]
    portable = found.portable.iloc[0]
    assert (json.loads(portable["config"]), portable["worst_time_ratio"]) == ({"block": 1}, 1.2)


@pytest.mark.parametrize(
    ("there", "status"),
    [
        ([], "unknown"),
        ([trial("B", 1, status="abandoned")], "unknown"),
        ([trial("B", 1, status="duplicate")], "unknown"),
        ([trial("B", 1, 5, context="old", recorded_at=-1)], "unknown"),
        ([trial("B", 1, 5, variant="other", status="wrong")], "unknown"),
        ([trial("B", 1, status="too_large")], "too_large"),
        ([trial("B", 1, 5, status="wrong")], "wrong"),
        ([trial("B", 1, status="duplicate", launches="k"), trial("B", 3, status="wrong", launches="k")], "wrong"),
    ],
)
def test_a_winner_without_a_time_on_the_other_gpu_has_no_ratio(there, status):
    found = compare(trial("A", 1, 10), trial("B", 2, 20), *there)
    assert loss(found, "A", "B")["status"] == status
    assert np.isnan(found.loss_matrix().loc["A", "B"])
    assert found.portable.empty


def test_a_duplicate_has_the_time_of_its_original_on_that_gpu_and_counts_once():
    found = compare(
        trial("A", 1, 10, launches="k"),
        trial("A", 2, status="duplicate", launches="k"),
        trial("A", 3, 12, launches="l"),
        trial("B", 1, status="duplicate", launches="k"),
        trial("B", 2, 30, launches="k"),
        trial("B", 3, 20, launches="l"),
    )
    assert loss(found, "A", "B")[["status", "time_us", "time_ratio"]].tolist() == ["ok", 30, 1.5]
    assert found.correlations["configs"].tolist() == [2]


def test_a_gpu_on_which_everything_failed_keeps_its_column():
    found = compare(trial("A", 1, 10), trial("B", 1, status="crashed"))
    assert found.losses[["tuned_on", "run_on", "status"]].to_numpy().tolist() == [
        ["A", "A", "ok"],
        ["A", "B", "crashed"],
    ]


def test_the_cpu_is_not_a_gpu():
    found = compare(trial("A", 1, 10), trial("cpu", 1, 5, arch="cpu"))
    assert (found.best["gpu"].tolist(), len(found.losses)) == (["A"], 0)
    assert compare(trial("cpu", 1, 5, arch="cpu")).best.empty
    assert compare().losses.empty


def test_workloads_that_only_share_a_name_are_not_compared():
    found = compare(*(trial(gpu, 1, 10, options={"n": n}) for gpu, n in (("A", 1), ("B", 2), ("C", 2))))
    assert list(found.loss_matrix()) == ["B", "C"]
    assert found.left_out["gpu"].tolist() == ["A"]
    assert "n is 1, not 2" in found.left_out["reason"].iloc[0]


def test_the_difference_is_put_down_to_the_parameter_that_the_gpus_disagree_on():
    trials = [
        trial(gpu, None, block * (warps if gpu == "A" else 1 / warps), config={"block": block, "rank": warps})
        for gpu, block, warps in itertools.product("AB", [10, 100, 1000], [1, 2, 4])
    ]
    explained = compare(*trials).parameters
    assert dict(zip(explained["parameter"], explained["share"], strict=True)) == pytest.approx(
        {"param_rank": 1, "block": 0}
    )


def test_a_parameter_with_many_values_gets_no_credit_for_noise():
    assert shares(np.random.default_rng(0).normal(size=2000), {"many": np.arange(2000) // 2})["many"] < 0.1


def test_joined_frames_in_any_order_give_the_matrix_of_plain_pandas():
    times = pd.DataFrame(np.random.default_rng(0).uniform(10, 99, (50, 3)), columns=list("ABC"))
    frames = [to_frame([trial(gpu, n, us) for n, us in times[gpu].items()]).sample(frac=1) for gpu in times]
    found = tuner.compare(*frames)
    np.testing.assert_allclose(found.loss_matrix(), plain_loss_matrix(times))
    assert found.correlations["spearman"].iloc[0] == pytest.approx(times.corr("spearman").loc["A", "B"])


@pytest.mark.parametrize("kernel", ["convolution", "dedispersion"])
def test_public_tables_give_the_matrix_of_plain_pandas(shared_data, tmp_path, kernel):
    times = {}
    for gpu in ["A100", "A4000", "MI250X", "W6600"]:
        path = shared_data / "replay" / f"{kernel}__{gpu}.csv.gz"
        tuner.import_file(path, tmp_path)
        table = pd.read_csv(path)
        times[gpu] = table.set_index(list(table.columns.drop(["compile_s", "time_us"])))["time_us"]
    matrix = tuner.compare(tmp_path).loss_matrix()
    pd.testing.assert_frame_equal(matrix, plain_loss_matrix(pd.DataFrame(times)), check_names=False)


def test_mistakes_are_named():
    found = compare(*(trial(gpu, 1, 10, workload=name) for gpu in "AB" for name in "xy"))
    assert found.loss_matrix(workload="x").shape == (2, 2)
    with pytest.raises(tuner.TunerError, match=r"match 2 .*\('op', 'y'\)"):
        found.loss_matrix()
    with pytest.raises(tuner.TunerError, match="lacks the columns status"):
        tuner.compare(to_frame([trial("A", 1, 10)]).drop(columns="status"))
