import gc
import weakref

import pytest
import torch

import tuner
from tuner import Space, TunerError, Workload
from tuner.engine.naming import workload_of
from tuner.export import export
from tuner.measure.job import Arguments
from tuner.ops import pooling
from tuner.ops.pooling.reference import inputs, reference

ON_CPU = {"gpu": "cpu", "arch": "cpu"}
BLOCKS = {"BLOCK": [64, 256, 1024]}


def row_sums(x, BLOCK):
    return x[:, :BLOCK].sum(1)


def covering(x):
    return Space(BLOCKS, {"covers_a_row": "BLOCK >= n"}, {"n": x.shape[1]})


def won(x, block, fn=row_sums, **more):
    options = workload_of(fn, Arguments((x,), {})).options
    return {"op": fn.__name__, "variant": fn.__name__, "options": options, "config": {"BLOCK": block}} | ON_CPU | more


def test_a_tuned_function_runs_with_its_exported_winner(tmp_path, caplog):
    x = torch.ones(4, 1000)
    export(tuner.tune(row_sums, BLOCKS, (x,), reference=lambda x: x.sum(1)), "json", tmp_path / "best.json")
    fast = tuner.tuned(row_sums, BLOCKS, default={"BLOCK": 64})
    assert fast(x)[0] == 64
    with tuner.apply(tmp_path / "best.json"):
        caplog.clear()
        assert fast(x)[0] == 1000
        assert not caplog.records
    assert fast(x)[0] == 64


def test_rules_see_the_new_shape(apply, caplog):
    apply(won(torch.ones(4, 64), 64), won(torch.ones(4, 1000), 1024))
    fast = tuner.tuned(row_sums, covering, default={"BLOCK": 2048})
    assert [fast(torch.ones(4, n))[0] for n in (60, 70, 70, 2000)] == [60, 70, 70, 2000]
    assert [fast.choice(torch.ones(4, n)).config["BLOCK"] for n in (60, 70, 2000)] == [64, 1024, 2048]
    assert len(caplog.records) == 3
    with pytest.raises(TunerError, match=r"no config for float32\[4,3000\] on cpu.*covers_a_row"):
        fast(torch.ones(4, 3000))


@pytest.mark.parametrize(
    ("x", "match"),
    [
        (torch.zeros(8, 16), "exact"),
        (torch.ones(8, 32), "nearest"),
        (torch.ones(8, 16).half(), "default"),
        (torch.ones(16, 8).t(), "default"),
        (torch.ones(8, 32)[:, ::2], "default"),
        (torch.ones(16).expand(8, 16), "default"),
        (torch.ones(129)[1:].view(8, 16), "default"),
        (torch.ones(8, 16, 1), "default"),
    ],
)
def test_only_sizes_are_crossed(apply, x, match):
    apply(won(torch.ones(8, 16), 64))
    fast = tuner.tuned(row_sums, BLOCKS, default={"BLOCK": 256})
    assert fast.choice(torch.ones(8, 16)).match == "exact"
    assert fast.choice(x).match == match


def test_a_layout_is_the_same_at_another_size(apply):
    apply(won(torch.ones(16, 8).t(), 64))
    assert tuner.tuned(row_sums, BLOCKS).choice(torch.ones(40, 24).t()).match == "nearest"


def test_a_repeated_call_is_not_looked_up_again_and_no_tensor_is_kept():
    asked = []
    fast = tuner.tuned(row_sums, lambda x: asked.append(x.shape) or BLOCKS, default={"BLOCK": 64})
    x = torch.ones(2, 2)
    kept = weakref.ref(x)
    for each in (x, torch.ones(2, 2), torch.ones(2, 3)):
        fast(each)
    del x
    gc.collect()
    assert asked == [(2, 2), (2, 3)]
    assert kept() is None


def test_changed_code_is_reported_once(apply, caplog):
    apply(won(torch.ones(1, 8), 64, source="0123"), won(torch.ones(1, 9), 64, source="0123"))
    fast = tuner.tuned(row_sums, BLOCKS)
    assert [fast(torch.ones(1, n))[0] for n in (8, 9)] == [8, 9]
    (message,) = caplog.messages
    assert "has changed since it was tuned" in message


def test_with_no_default_the_signature_s_is_used():
    assert tuner.tuned(lambda x, BLOCK=256: BLOCK, BLOCKS)(1) == 256
    with pytest.raises(TunerError, match="give a default config"):
        tuner.tuned(row_sums, BLOCKS)(torch.ones(1, 1))


@pytest.mark.parametrize(
    ("args", "default", "words"),
    [
        ((row_sums, BLOCKS), {"block": 1}, "exactly BLOCK"),
        (("pooling", {}), None, "given a str"),
        ((row_sums, Workload("w")), None, "pass the function's space"),
        ((pooling.OP, Space(BLOCKS)), None, "pass a tuner.Workload"),
        ((pooling.OP, {"shape": [1, 1, 4, 4]}), None, "window is missing"),
    ],
)
def test_a_mistake_shows_before_the_first_call(args, default, words):
    with pytest.raises(TunerError, match=words):
        tuner.tuned(*args, default=default)


def test_an_op_runs_the_winning_variant(apply):
    variants = [tuner.Variant("plain", lambda x: x, baseline=True), tuner.Variant("tile", row_sums, Space(BLOCKS))]
    fast, x = tuner.tuned(tuner.Op("add", variants, "m:inputs"), {"n": 100}), torch.ones(1, 100)
    assert fast(x) is x
    apply({"options": {"n": 100}, "config": {"BLOCK": 64}} | ON_CPU)
    assert fast(x) == 64


def test_a_built_in_op_takes_cpu_tensors_through_torch(apply):
    (workload,) = pooling.OP.concrete([Workload("w", {"shape": [2, 4, 8, 8], "window": 2, "propagate_nan": False})])
    tile = pooling.OP.variants[1].space_for(workload, tuner.space.archs.ARCHS["sm90"])[0]
    apply({"op": "pooling", "options": workload.options, "config": tile})
    fast, args = tuner.tuned(pooling.OP, workload), inputs(workload, "cpu")
    assert fast.choice(*args).variant == "aten"
    assert torch.equal(fast(*args), reference(*args))
