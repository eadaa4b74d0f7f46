import errno
import json
import os
from dataclasses import replace

import pytest

from tuner import TunerError, winners
from tuner.export import export
from tuner.records import Trial
from tuner.store import to_frame

BEST = Trial(
    op="add",
    workload="größe",
    variant="tile",
    gpu="NVIDIA H200",
    arch="sm90",
    config={"block": 64, "scale": 1.0, "even": True, "order": "row"},
    status="ok",
    time_us=4.0,
    floor_us=3.5,
    timing="graph",
    reference="reference",
    options={"shape": [2, 3]},
    source="abc",
    torch_version="2.11.0",
    triton_version="3.6.0",
)
OTHERS = [
    replace(BEST, config={"block": 8}, time_us=1.0, context="old", recorded_at=-1.0),
    replace(BEST, config={"block": 16}, time_us=2.0, status="wrong"),
]


def exported(tmp_path, trials, **options):
    export(to_frame(trials), "json", tmp_path / "new" / "best.json", **options)
    return json.loads((tmp_path / "new" / "best.json").read_text(encoding="utf-8"), parse_constant=pytest.fail)


def test_the_file_holds_the_verified_current_winner(tmp_path):
    file = exported(tmp_path, [*OTHERS, BEST])
    fields = "op workload options variant gpu arch config time_us spread_us floor_us timing reference baseline source"
    winner = {name: getattr(BEST, name) for name in [*fields.split(), "torch_version", "triton_version"]}
    assert file == {"format": "tile-tuner-winners", "version": 1, "winners": [winner | {"rank": 1, "imported": False}]}
    assert repr(file["winners"][0]["config"]) == repr(BEST.config)


def test_each_gpu_has_its_own_top(tmp_path):
    gpus = ["NVIDIA H100 80GB HBM3", "NVIDIA H20", "NVIDIA H20-3e", "NVIDIA H200", "AMD Instinct MI250X/MI250"]
    trials = [replace(BEST, gpu=gpu, config={"block": n}, time_us=9.0 - n) for gpu in gpus for n in range(3)]
    winners = exported(tmp_path, trials, top=2)["winners"]
    assert [(each["gpu"], each["config"]["block"], each["rank"]) for each in winners] == [
        (gpu, block, rank) for gpu in gpus for block, rank in [(2, 1), (1, 2)]
    ]


@pytest.mark.parametrize(("trials", "message"), [([], "there are no trials"), (OTHERS, "1 wrong, 1 stale")])
def test_no_winner_is_an_error_and_writes_nothing(tmp_path, trials, message):
    with pytest.raises(TunerError, match=message):
        exported(tmp_path, trials)
    assert list(tmp_path.iterdir()) == []


def test_mistakes_are_named(tmp_path):
    frame = to_frame([BEST])
    with pytest.raises(TunerError, match=r"'jsno'\. Choose from: json"):
        export(frame, "jsno", tmp_path / "best.json")
    with pytest.raises(TunerError, match="it is a folder"):
        export(frame, "json", tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(TunerError, match=r"Cannot write .*file/best.json"):
        export(frame, "json", tmp_path / "file" / "best.json")


def test_a_failed_export_leaves_the_earlier_file_whole(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    out = tmp_path / "best.json"
    out.write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(TunerError, match="No space left"):
        export(to_frame([BEST]), "json", out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_link_is_followed(tmp_path):
    (tmp_path / "link.json").symlink_to("best.json")
    export(to_frame([BEST]), "json", tmp_path / "link.json")
    assert (tmp_path / "link.json").is_symlink()
    assert json.loads((tmp_path / "best.json").read_bytes())["version"] == 1


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (out := tmp_path / "best.json").touch(0o600)
    export(to_frame([BEST]), "json", out)
    assert out.stat().st_mode & 0o777 == 0o600


def test_a_file_past_the_limit_is_not_said_to_be_broken(tmp_path, monkeypatch):
    export(to_frame([BEST]), "json", out := tmp_path / "best.json")
    monkeypatch.setattr(winners, "MAX_BYTES", 10)
    with pytest.raises(TunerError, match=rf"^{out} holds more than 10 bytes.*Split it\.$"):
        winners.read(out)
