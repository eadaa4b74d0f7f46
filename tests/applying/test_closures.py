"""Functions that share their code and their arguments, and differ in what they capture."""

import functools

import pytest
import torch

import tuner
from tuner.engine.naming import workload_of
from tuner.export import export
from tuner.measure.job import Arguments

X = torch.ones(4, 8)


def closure(width):
    def head(x, BLOCK):
        return x[:, : min(BLOCK, width)].sum(1)

    return head


def edited(width):
    def head(x, BLOCK):
        return x[:, :BLOCK][:, :width].sum(1)

    return head


def name_of(fn):
    return workload_of(fn, Arguments((X,), {})).name


def in_script(**names):
    return eval("lambda x: layer(x)", {"__name__": "__main__"} | names)


@pytest.mark.parametrize(
    "make",
    [
        closure,
        lambda n: torch.no_grad()(closure(n)),
        lambda n: functools.partial(torch.roll, shifts=n),
        lambda n: torch.nn.Conv1d(4, 4, 1, stride=n),
        lambda n: torch.nn.Conv1d(4, 4, 1, stride=n).forward,
        lambda n: closure([torch.sin, torch.cos][n - 1]),
        lambda n: closure(closure(n)),
        lambda n: lambda x, n=n: x * n,
        lambda n: in_script(layer=torch.nn.Conv1d(4, 4, 1, stride=n)),
    ],
)
def test_what_is_captured_names_the_workload(make):
    assert name_of(make(1)) == name_of(make(1)) != name_of(make(2))


def test_code_does_not_name_the_workload():
    assert name_of(closure(closure(1))) == name_of(edited(edited(1)))
    assert name_of(closure) == name_of(torch.sin) == "float32[4,8]"


def test_closures_keep_their_own_trials_and_winners_and_an_edit_replaces_them(tmp_path, caplog):
    for width in (2, 4):
        tuner.tune(closure(width), {"BLOCK": [width]}, (X,), out=tmp_path)
    assert not any("stale" in each for each in caplog.messages)
    export(tmp_path, "json", tmp_path / "best.json")
    with tuner.apply(tmp_path / "best.json"):
        for width in (2, 4):
            fast = tuner.tuned(closure(width), {"BLOCK": [2, 4]})
            assert [fast(x)[0] for x in (X, torch.ones(5, 8))] == [width] * 2
            assert fast.choice(X).config == {"BLOCK": width}

    tuner.tune(edited(2), {"BLOCK": [8]}, (X,), out=tmp_path)
    assert tuner.load(tmp_path).set_index("BLOCK")["stale"].to_dict() == {2: True, 4: False, 8: False}
    assert any("stored trials go stale" in each for each in caplog.messages)


def test_what_was_stored_with_no_captures_in_its_name_still_matches(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("tuner.engine.naming.captures_digest", lambda fn: "")
        before = tuner.tune(closure(2), {"BLOCK": [2]}, (X,), out=tmp_path)
    export(tmp_path, "json", tmp_path / "best.json")
    with tuner.apply(tmp_path / "best.json"):
        assert tuner.tuned(closure(2), {"BLOCK": [2]}, nearest=False).choice(X).match == "exact"

    tuner.tune(closure(4), {"BLOCK": [4]}, (X,), out=tmp_path)
    after = tuner.tune(closure(2), {"BLOCK": [2]}, (X,), out=tmp_path)
    assert after["recorded_at"].tolist() == before["recorded_at"].tolist()
    assert tuner.load(tmp_path)["stale"].tolist() == [False, False]
