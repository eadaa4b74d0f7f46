"""Stores from different machines, copied together."""

import shutil

import pytest

import tuner
from tuner.store import Store


@pytest.fixture
def merged(tmp_path):
    def merge(*machines):
        for number, trials in enumerate(machines):
            with Store(tmp_path / str(number)) as store:
                for each in trials:
                    store.add(each)
        for number in [*range(len(machines)), 0]:
            shutil.copytree(tmp_path / str(number), tmp_path / "all", dirs_exist_ok=True)
        assert len(list((tmp_path / "all").iterdir())) == len(machines)
        frame = tuner.load(tmp_path / "all")
        assert len(tuner.load(tmp_path)) == len(frame) == len(Store(tmp_path / "all").trials(op="add"))
        return sorted(zip(frame["gpu"], frame["block"], frame["status"], strict=True))

    return merge


def test_each_trial_of_each_gpu_is_there_once(merged, trial):
    here, there = [trial(1, gpu="A"), trial(2, gpu="A")], [trial(2, gpu="A"), trial(2, gpu="B")]
    assert merged(here, there) == [("A", 1, "ok"), ("A", 2, "ok"), ("B", 2, "ok")]


@pytest.mark.parametrize(
    ("reference", "later", "status"),
    [
        ("reference", "abandoned", "ok"),
        ("default", "duplicate", "ok"),
        ("reference", "wrong", "wrong"),
        ("majority", "abandoned", "abandoned"),
    ],
)
def test_only_a_verdict_replaces_another_machines_time(merged, trial, reference, later, status):
    rows = merged([trial(reference=reference, recorded_at=1.0)], [trial(status=later, time_us=None, recorded_at=2.0)])
    assert [row[2] for row in rows] == [status]


def test_two_configs_that_each_machine_took_for_the_others_duplicate_keep_their_times(merged, trial):
    twin = {"status": "duplicate", "time_us": None, "recorded_at": 2.0}
    assert [row[2] for row in merged([trial(1), trial(2, **twin)], [trial(2), trial(1, **twin)])] == ["ok", "ok"]
