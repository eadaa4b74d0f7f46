import io
import json
from pathlib import Path

import pytest

from tuner.records import Trial
from tuner.store import Store

LONG = {f"a_long_parameter_{i}": i for i in range(8)}


def trial(config, time_us, **fields):
    base = {"op": "pool", "workload": "[bold]stem[/] :smile:", "variant": "tile", "gpu": "H100", "arch": "sm90"}
    timed = {"status": "ok", "time_us": time_us, "spread_us": 0.1, "floor_us": 8.0, "timing": "graph"}
    return Trial(config=config, **base | timed | fields)


@pytest.fixture
def store(write):
    with Store("results") as store:
        store.add_all(
            [
                trial({"BLOCK": 64}, 10.0),
                trial({"BLOCK": 128}, 10.05),
                trial(LONG, 20.0, variant="long"),
                trial({}, 50.0, variant="aten", baseline=True),
                trial({"BLOCK": 32}, None, status="wrong"),
                trial({"BLOCK": 64}, 7.0, gpu="H200", floor_us=None),
                trial({"BLOCK": 64}, None, workload="broken", status="crashed"),
            ]
        )
    return "results"


def test_rank_shows_ties_torch_the_floor_and_whole_configs(cli, store):
    out = cli("rank", store).out
    assert "pool [bold]stem[/] :smile: on H100" in out
    assert out.count("1= ") == 2
    assert "5.00x the speed of aten  1.25x the floor" in out
    assert " ".join(f"{name}={value}" for name, value in LONG.items()) in out
    assert "no winner: no config was verified and timed (1 crashed)" in out
    assert "BLOCK=32" not in out


def test_rank_json_has_null_for_what_is_unknown(cli, store):
    (row,) = cli("rank", store, "--gpu", "H200", "--json").json()
    assert (row["config"], row["rank"], row["time_us"]) == ({"BLOCK": 64}, 1, 7.0)
    assert row["speedup"] is row["floor_ratio"] is row["registers"] is None


def test_top_still_counts_the_ties_and_the_baseline_that_it_hides(cli, store):
    (row,) = cli("rank", store, "--gpu", "H100", "--top", "1", "--json").json()
    assert (row["tied_with"], row["baseline_us"]) == (1, 50.0)


def test_rank_with_no_winner_at_all(cli, store):
    result = cli("rank", store, "--workload", "broken", "--json")
    assert result.json() == []
    assert "no winner" in result.err


def test_mistakes(cli, store):
    assert "--gpu: unknown gpu 'h100'; did you mean 'H100'?" in cli("rank", store, "--gpu", "h100").mistake()
    assert "nowhere" in cli("rank", "nowhere").mistake()
    Path("empty").mkdir()
    assert "no trials under empty" in cli("rank", "empty").mistake()
    assert "'yaml'" in cli("export", store, "--format", "yaml", "--out", "best").mistake()
    assert "no winner" in cli("export", store, "--workload", "broken", "--out", "best").mistake()
    assert not Path("best").exists()


def test_a_damaged_file_is_one_warning_line(cli, store):
    (sealed,) = Path(store).glob("*.parquet")
    sealed.with_stem(sealed.stem + "-cut").write_bytes(sealed.read_bytes()[:100])
    result = cli("rank", store, "--json")
    assert len(result.json()) == 5
    (line,) = result.err.splitlines()[:-1]
    assert line.startswith("warning: ")
    assert "-cut" in line


def test_export(cli, store):
    result = cli("export", store, "--format", "json", "--out", "best.json", "--gpu", "H200", "--json").json()
    assert (result["winners"], result["gpus"]) == (1, ["H200"])
    (winner,) = json.loads(Path("best.json").read_text())["winners"]
    assert (winner["gpu"], winner["config"]) == ("H200", {"BLOCK": 64})


def test_a_carriage_return_in_a_name_cannot_overwrite_the_line(capsys):
    from tuner.cli.output import say

    say("slow\rfast")
    assert capsys.readouterr().out == "slowfast\n"


@pytest.mark.parametrize("command", ["rank", "compare"])
def test_a_name_that_stdout_cannot_encode_is_escaped(cli, monkeypatch, command):
    Store("results").add_all([trial({"BLOCK": 64}, 10.0, gpu=gpu, workload="caf\xe9") for gpu in ("H100", "\u6469")])
    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
        assert cli(command, "results").code == 0
    assert rb"caf\xe9" in out.buffer.getvalue() and rb"\u6469" in out.buffer.getvalue()
