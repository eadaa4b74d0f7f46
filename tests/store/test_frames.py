import pandas as pd
import pytest

from tuner import TunerError
from tuner.store import Store, config_of, load, load_funnels, to_frame


@pytest.fixture
def sweep(tmp_path):
    """Stores records as one sweep would, and loads the folder."""

    def run(*records):
        with Store(tmp_path) as store:
            for record in records:
                store.add(record)
        return load(tmp_path)

    return run


def current(frame, column="context"):
    return list(frame.loc[~frame["stale"], column])


def test_columns_have_their_order_and_types(trial):
    frame = to_frame(
        [
            trial(config={"warps": 4, "block": 64, "even": True, "split": False, "order": "row", "scale": 1}),
            trial(config={"warps": 8, "even": False, "scale": 0.5}, variant="other", time_us=20.0, registers=30),
        ]
    )
    parameters = {"warps": "int64", "block": "Int64", "even": "bool", "split": "boolean", "scale": "float64"}
    assert " ".join(frame.columns).startswith(
        "op workload variant gpu arch warps block even split order scale status reason time_us spread_us rank"
    )
    assert {name: str(frame[name].dtype) for name in parameters} == parameters
    assert frame["rank"].dtype == frame["registers"].dtype == "Int64"
    assert frame["status"].dtype == frame["order"].dtype == pd.Series(["text"]).dtype


def test_an_empty_frame_has_the_fixed_columns(tmp_path, trial):
    expected = to_frame([trial(config={})]).dtypes.map(str)
    pd.testing.assert_series_equal(to_frame([]).dtypes.map(str), expected)
    pd.testing.assert_series_equal(load(tmp_path).dtypes.map(str), expected)


def test_memory_journal_and_sealed_files_give_one_frame(tmp_path, trial):
    trials = [
        trial(2, floor_us=3.0),
        trial(config={"block": "auto", "scale": 1}, variant="other"),
        trial(config={"scale": 0.5}, workload="large", status="timeout", time_us=None),
        trial(2, time_us=1.0),
    ]
    with Store(tmp_path) as store:
        store.add_all(trials[:1])
        for each in trials[1:]:
            store.add(each)
        pd.testing.assert_frame_equal(load(tmp_path), to_frame(trials))
    pd.testing.assert_frame_equal(load(tmp_path), to_frame(trials))
    assert list(load(tmp_path)["block"].dropna()) == [2, "auto"]


def test_a_frame_can_be_written_to(trial):
    frame = to_frame([trial(1, registers=8), trial(2)])
    for name in frame.columns:
        frame.loc[0, name] = frame.loc[1, name]
    pd.testing.assert_series_equal(frame.iloc[0], frame.iloc[1], check_names=False)


def test_a_parameter_never_takes_a_fixed_column(sweep, trial):
    config = {"rank": 7, "param_rank": 8, "error": "x", "speedup": 2}
    row = sweep(trial(config=config)).iloc[0]
    assert list(row[["rank", "param_rank", "param_param_rank", "param_error", "param_speedup"]]) == [1, 7, 8, "x", 2]
    assert list(config_of(row).items()) == list(config.items())


def test_config_of_survives_filters_and_joins(trial):
    configs = [{"warps": 4, "block": 2**60 + 1}, {"block": 0.5, "even": True}]
    frame = pd.concat([to_frame([trial(config=config)]) for config in configs])
    assert repr([config_of(row) for _, row in frame.iterrows()]) == repr(configs)
    assert config_of(frame[frame["warps"] == 4][["config"]].iloc[0]) == configs[0]
    with pytest.raises(TunerError, match="one row"):
        config_of(frame)


def test_current_rows_share_the_latest_floor(trial):
    frame = to_frame(
        [
            trial(0, floor_us=9.0, context="old", recorded_at=1.0),
            trial(1, floor_us=4.0, time_us=10.0, moved_bytes=30_000_000, recorded_at=2.0),
            trial(2, floor_us=5.0, recorded_at=3.0),
            trial(3, recorded_at=4.0),
            trial(4, workload="large", recorded_at=5.0),
        ]
    )
    assert list(frame["floor_us"].fillna(0)) == [5.0, 5.0, 5.0, 9.0, 0]
    assert list(frame.loc[0, ["floor_ratio", "bandwidth_gbs"]]) == [2.0, 3000.0]


def test_the_latest_funnel_says_which_context_is_current(sweep, trial, funnel, tmp_path):
    sweep(funnel(1.0), trial(recorded_at=1.5))
    assert current(sweep(funnel(2.0, context="B"))) == []
    assert current(sweep(funnel(3.0, context="B"), trial(context="B", recorded_at=3.5))) == ["B"]
    frame = sweep(funnel(4.0))
    assert current(frame) == ["A"]
    assert list(frame["rank"].isna()) == [False, True]
    assert load_funnels(tmp_path) == [funnel(4.0)]


def test_with_no_funnel_the_latest_trial_does(trial):
    trials = [trial(context="B", recorded_at=2.0), trial(recorded_at=1.0), trial(gpu="NVIDIA H20", recorded_at=0.5)]
    assert current(to_frame(trials)) == ["B", "A"]


def test_a_dropped_variant_goes_stale_only_with_its_options(sweep, trial, funnel, tmp_path):
    small, large = {"n": 1}, {"n": 1000}
    sweep(funnel(1.0, variant="dropped"), trial(variant="dropped", options=small, recorded_at=1.5))
    assert current(sweep(funnel(2.0), trial(5, options=small, recorded_at=2.5)), "variant") == ["dropped", "tile"]

    frame = sweep(funnel(3.0, context="B"), trial(9, context="B", options=large, recorded_at=3.5))
    assert current(frame, "block") == [9]
    assert load_funnels(tmp_path) == [funnel(3.0, context="B")]

    # The first sweep again: it measures nothing, and its funnel is the one already stored.
    assert current(sweep(funnel(4.0, variant="dropped")), "variant") == ["dropped"]


def test_with_no_gpu_each_arch_stays_current_and_cpu_times_appear_once(sweep, trial, funnel, tmp_path):
    def records(at, arch, context):
        common = {"gpu": "cpu", "context": context}
        return [
            funnel(at, arch=arch, **common),
            funnel(at, arch=arch, variant="torch", **common),
            trial(arch=arch, status="compiled", time_us=None, recorded_at=at, **common),
            trial(arch="cpu", variant="torch", time_us=at, recorded_at=at, **common),
        ]

    sweep(*records(1.0, "sm90", "A90"))
    frame = sweep(*records(2.0, "gfx942", "A942"))
    assert list(frame["arch"]) == current(frame, "arch") == ["cpu", "sm90", "gfx942"]
    assert frame["time_us"][0] == 2.0
    assert len(load_funnels(tmp_path)) == 4
    assert sorted(current(sweep(*records(3.0, "sm90", "B90")))) == ["A942", "B90", "B90"]
