import json
import math
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner import TunerError
from tuner.records import Trial
from tuner.store import Store, config_of, load, load_funnels, parquet

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

VERSION_1 = Path(__file__).parent / "version_1"


def write(folder, *records):
    with Store(folder) as store:
        for record in records:
            store.add(record)


def typed(config):
    return {name: repr(value) for name, value in config.items()}


def test_records_come_back_exactly_before_and_after_sealing(tmp_path, trial, funnel):
    trials = [
        trial(1, status="wrong", error=math.inf, reason="línea 1\nline 2\u2028", time_us=None),
        trial(2, error=math.nan, registers=32, options={"dtype": "float16", "shape": [2, 3], "z": None}),
        trial(config={"warps": 4, "ratio": 4.0, "split": True, "order": "4"}, baseline=True),
    ]
    huge = funnel(1.0, enumerated=10**40 + 1, rejected={"fits": 10**40}, valid=1)
    with Store(tmp_path) as store:
        for record in [huge, *trials]:
            store.add(record)
        assert repr(store.trials(op="add")) == repr(trials)
        assert load_funnels(tmp_path) == [huge]
    assert repr(Store(tmp_path).trials(op="add")) == repr(trials)
    assert load_funnels(tmp_path) == [huge]


VALUES = st.one_of(st.integers(), st.floats(), st.booleans(), st.text(max_size=3))
CONFIGS = st.dictionaries(st.sampled_from(["a", "a.b", "rank", "param_rank", "config", "reason"]), VALUES, max_size=3)


@settings(max_examples=25, deadline=None)
@given(st.lists(CONFIGS, min_size=1, max_size=5))
def test_any_configs_keep_their_types_across_files(configs):
    trials = [
        Trial(op="add", workload=str(number), variant="v", gpu="g", arch="a", config=config, status="compiled")
        for number, config in enumerate(configs)
    ]
    expected = [typed(config) for config in configs]
    with tempfile.TemporaryDirectory() as folder:
        write(folder, *trials[:2])
        write(folder, *trials[2:])
        assert [typed(trial.config) for trial in Store(folder).trials(op="add")] == expected
        assert [typed(config_of(row)) for row in load(folder).to_dict("records")] == expected


def test_numpy_values_and_undecodable_output_are_stored(tmp_path, trial):
    odd = trial(config={"block": np.int64(4)}, time_us=np.float32(2), reason="byte \udcff")
    write(tmp_path / "journal", odd)
    Store(tmp_path / "bulk").add_all([odd])
    for name in ("journal", "bulk"):
        assert Store(tmp_path / name).trials(op="add") == [trial(4, time_us=2.0, reason="byte ?")]


def test_options_that_are_not_json_are_refused(tmp_path, trial):
    with pytest.raises(TunerError, match=r"Cannot store \{1\}"):
        write(tmp_path, trial(1), trial(2, options={"axes": {1}}))
    assert len(load(tmp_path)) == 1


def test_the_latest_record_of_a_trial_replaces_the_others(tmp_path, trial):
    first = trial(config={"a": 1, "b": 2}, recorded_at=1.0)
    again = trial(config={"b": 2, "a": 1}, recorded_at=2.0, time_us=5.0)
    other_context = replace(first, context="B")
    write(tmp_path, first, other_context, replace(again, time_us=6.0), again)
    write(tmp_path, first)
    assert Store(tmp_path).trials(op="add") == [again, other_context]


def test_trials_are_those_of_one_op_and_folder(tmp_path, trial):
    write(tmp_path, trial(1), trial(2, gpu="NVIDIA H20"), trial(3, op="mul"))
    write(tmp_path / "below", trial(4))
    store = Store(tmp_path)
    assert store.trials(op="add") == [trial(1), trial(2, gpu="NVIDIA H20")]
    assert store.trials(op="div") == []


def test_many_sweeps_read_each_sealed_file_once(tmp_path, trial, funnel, monkeypatch):
    opened, read = [], parquet.read
    monkeypatch.setattr(parquet, "read", lambda path: opened.append(path) or read(path))
    trials = [trial(workload=str(number)) for number in range(4)]
    seen = []
    for number, each in enumerate(trials):
        write(tmp_path, funnel(1.0, workload=each.workload), each)
        write(tmp_path, funnel(2.0, workload=each.workload))
        seen.append(Store(tmp_path).trials(op="add"))
        assert seen[-1] == trials[: number + 1]
    assert opened == sorted(tmp_path.iterdir()) and len(opened) == 4
    assert seen[0][0] is seen[-1][0]


def test_a_later_sweep_sees_what_was_added_changed_and_removed(tmp_path, trial):
    store, large, retimed = Store(tmp_path), trial(2, workload="large"), trial(1, time_us=3.0)
    write(tmp_path, trial(1), large)
    (first,) = tmp_path.iterdir()
    assert store.trials(op="add") == [trial(1), large]
    with Store(tmp_path) as other:
        other.add(retimed)
        assert store.trials(op="add") == [retimed, large]
        other.add(trial(5))
        assert store.trials(op="add") == [retimed, trial(5), large]
    rewrite(first, lambda table: table.slice(0, 1))
    assert store.trials(op="add") == [retimed, trial(5)]
    max(tmp_path.iterdir()).unlink()
    assert store.trials(op="add") == [trial(1)]


@pytest.mark.parametrize("ending", [KeyboardInterrupt, RuntimeError])
def test_any_ending_seals_a_file_that_plain_pandas_opens(tmp_path, trial, ending):
    with pytest.raises(ending), Store(tmp_path) as store:
        store.add(trial(8, time_us=99.0))
        store.add(trial(8))
        raise ending
    (file,) = tmp_path.iterdir()
    frame = pd.read_parquet(file)
    assert frame[["op", "block", "status", "time_us"]].to_numpy().tolist() == [["add", 8, "ok", 18.0]]
    assert frame["block"].dtype == "int64"


def test_nothing_added_leaves_no_file(tmp_path):
    with Store(tmp_path / "new" / "folder") as store:
        store.add_all([])
        assert store.trials(op="add") == []
    assert list((tmp_path / "new" / "folder").iterdir()) == []


def test_a_repeated_sweep_leaves_the_folder_unchanged(tmp_path, trial, funnel):
    write(tmp_path, funnel(1.0), trial(), funnel(2.0, variant="torch"), trial(variant="torch"))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    write(tmp_path, funnel(3.0), funnel(4.0, variant="torch"))
    write(tmp_path, funnel(5.0))
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_place_that_cannot_be_a_folder_is_refused_at_once(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(TunerError, match="file: it is a file"):
        Store(tmp_path / "file")
    with pytest.raises(TunerError, match="below: Not a directory"):
        Store(tmp_path / "file" / "below")
    assert (tmp_path / "file").read_text() == "mine"


def test_loading_needs_a_folder(tmp_path):
    with pytest.raises(TunerError, match=r"no folder .*absent"):
        load(tmp_path, tmp_path / "absent")
    (tmp_path / "file").touch()
    with pytest.raises(TunerError, match="is a file"):
        load(tmp_path / "file")


def test_foreign_files_are_ignored_and_kept(tmp_path, trial):
    write(tmp_path, trial(1))
    load(tmp_path).to_parquet(tmp_path / "mine.parquet")
    for name in ("notes.txt", "log.jsonl", "broken.parquet"):
        (tmp_path / name).write_text("not ours")
    before = set(tmp_path.iterdir())
    write(tmp_path, trial(2))
    assert list(load(tmp_path)["block"]) == [1, 2]
    assert before < set(tmp_path.iterdir())


def test_stores_merge_by_copying_even_while_one_is_written(tmp_path, trial):
    with Store(tmp_path / "here") as store:
        store.add(trial(1))
        shutil.copytree(tmp_path / "here", tmp_path / "there")
        store.add(trial(2))
    write(tmp_path / "there", trial(3))
    assert list(load(tmp_path / "here", tmp_path / "there", tmp_path)["block"]) == [1, 2, 3]
    shutil.copytree(tmp_path / "there", tmp_path / "here", dirs_exist_ok=True)
    assert list(load(tmp_path / "here")["block"]) == [1, 2, 3]


def test_version_1_is_still_read():
    frame = load(VERSION_1)
    assert [config_of(row) for row in frame.itertuples()] == [
        {"block": 64, "rank": 2, "split": "auto"},
        {},
        {"block": 32, "rank": 2, "split": 4},
        {"block": 16, "rank": 1, "split": 4},
    ]
    assert list(frame["split"].dropna()) == ["auto", 4, 4]
    assert list(frame["time_us"].dropna()) == [4.0, 8.0, 3.0]
    assert list(frame["stale"]) == [False, False, False, True]
    assert frame["error"][2] == math.inf
    assert [funnel.enumerated for funnel in load_funnels(VERSION_1)] == [10**30]


def rewrite(path, change=lambda table: table, **header):
    metadata = json.loads(pq.read_metadata(path).metadata[b"tile-tuner-store"]) | header
    pq.write_table(
        change(pq.read_table(path)).replace_schema_metadata({"tile-tuner-store": json.dumps(metadata)}), path
    )


def test_fields_may_come_and_go_within_a_version(tmp_path, trial):
    write(tmp_path, trial(1, samples=7))
    (path,) = tmp_path.iterdir()
    rewrite(path, lambda table: table.drop_columns(["samples", "options"]).append_column("watts", [[300]]), novel=1)
    assert Store(tmp_path).trials(op="add") == [trial(1)]


def test_a_newer_sealed_file_is_refused(tmp_path, trial):
    write(tmp_path, trial())
    (path,) = tmp_path.iterdir()
    rewrite(path, version=2)
    with pytest.raises(TunerError, match=f"{path.name} has store format 2.*Upgrade"):
        load(tmp_path)


def test_a_newer_journal_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "trials-20300101T000000000000Z-00000000.jsonl"
    path.write_text('{"format": "tile-tuner-store", "version": 2}\n')
    with pytest.raises(TunerError, match="store format 2"):
        Store(tmp_path).trials(op="add")
    with pytest.warns(UserWarning, match="store format 2"):
        write(tmp_path)
    assert list(tmp_path.iterdir()) == [path]
