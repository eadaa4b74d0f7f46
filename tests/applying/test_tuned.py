import copy
import dataclasses
import enum
import gc
import pickle
import weakref

import pytest
import torch
import triton
import triton.language as tl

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


class Model(torch.nn.Module):
    def __init__(self, fast):
        super().__init__()
        self.fast = fast

    def forward(self, x):
        return self.fast(x) + self.fast(x[:, :16])


def compiled(model, graphs, **options):
    torch.compiler.reset()
    return torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph, **options)


@pytest.mark.parametrize("space", [BLOCKS, covering])
def test_a_compiled_call_has_the_config_of_its_own_shape_and_follows_apply(apply, space):
    model = compiled(Model(tuner.tuned(row_sums, space, default={"BLOCK": 1024})), [], fullgraph=True, dynamic=True)
    assert model(torch.ones(4, 1000))[0] == 1016
    apply(won(torch.ones(4, 64), 64), won(torch.ones(4, 1000), 2048), won(torch.ones(4, 64)[:, :16], 16))
    assert [model(torch.ones(4, n))[0] for n in (64, 1000, 1500)] == [80, 1016, 1516]
    apply(won(torch.ones(4, 1000), 999))
    assert model(torch.ones(4, 1000))[0] == (1015 if space is BLOCKS else 1016)


def test_sizes_stay_dynamic_where_they_cannot_change_the_config(apply):
    apply(won(torch.ones(4, 100), 64))
    model, graphs = Model(tuner.tuned(row_sums, BLOCKS, default={"BLOCK": 8})), []
    fast = compiled(model, graphs, fullgraph=True, dynamic=True)
    assert [fast(torch.ones(rows, 100))[0] for rows in (4, 5, 6)] == [72] * 3
    assert len(graphs) == 1
    for strict in (False, True):
        dynamic = ({0: torch.export.Dim.DYNAMIC},)
        exported = torch.export.export(model, (torch.ones(4, 100),), dynamic_shapes=dynamic, strict=strict)
        assert exported.module()(torch.ones(7, 100)).tolist() == [72] * 7
        assert "empty" not in str(exported.graph)


def test_a_compiled_call_takes_any_arguments():
    def weighted(pair, scale, *, more, BLOCK):
        return (pair[0] + pair[1])[:BLOCK].sum() * scale + more["bias"](pair[0][0])

    fast, x = tuner.tuned(weighted, BLOCKS, default={"BLOCK": 64}), torch.ones(100)
    for bias in (torch.neg, torch.nn.Identity()):
        call = compiled(lambda x, scale, bias=bias: fast([x, x], scale, more={"bias": bias}), [])
        assert [call(x, scale) for scale in (2, 0.5)] == [256 + bias(x[0]), 64 + bias(x[0])]


@pytest.mark.gpu
def test_a_triton_launch_is_compiled_with_its_winner(tmp_path):
    @triton.jit
    def fill(y, BLOCK: tl.constexpr):
        tl.store(y + tl.arange(0, 64), BLOCK)

    def marked(x, BLOCK):
        y = torch.empty_like(x)
        fill[(1,)](y, BLOCK)
        return y

    x = torch.ones(64, device="cuda")
    export(tuner.tune(marked, {"BLOCK": [256]}, (x,)), "json", tmp_path / "best.json")
    chosen = tuner.tuned(marked, BLOCKS, default={"BLOCK": 64})
    fast = torch.compile(lambda x: chosen(x), fullgraph=True)
    assert fast(x).unique().tolist() == [64]
    with tuner.apply(tmp_path / "best.json"):
        assert fast(x).unique().tolist() == [256]


def test_an_op_is_compiled_with_its_winner(apply):
    variants = [tuner.Variant("plain", lambda x: x, baseline=True), tuner.Variant("tile", row_sums, Space(BLOCKS))]
    apply({"options": {"n": 100}, "config": {"BLOCK": 64}} | ON_CPU)
    fast = tuner.tuned(tuner.Op("add", variants, "m:inputs"), {"n": 100})
    assert compiled(Model(fast), [], fullgraph=True)(torch.ones(1, 100)) == 80


def test_a_tuned_function_can_be_transformed_and_pickled(apply):
    x = torch.ones(4, 100)
    apply(won(x, 64))
    model = Model(tuner.tuned(row_sums, Space(BLOCKS, ["BLOCK > 1"]), default={"BLOCK": 8}))
    assert torch.vmap(model.fast)(torch.ones(3, 4, 100)).unique() == 64
    assert torch.func.grad(lambda x: model.fast(x).sum())(x).sum() == 4 * 64
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert twin(x)[0] == 72
    pool = tuner.tuned(pooling.OP, {"shape": [1, 1, 4, 4], "window": 2})
    assert pickle.loads(pickle.dumps(pool)).choice(x).variant == "aten"
    with pytest.raises(TunerError, match="'BLOCK' is set by the applied config"):
        model.fast(x, BLOCK=1)


def test_local_classes_are_not_taken_for_changed_code(tmp_path, caplog):
    @dataclasses.dataclass
    class Sizes:
        width: int = 8

    class Mode(enum.Enum):
        FAST = 1

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.sizes, self.mode = torch.nn.Linear(8, 8), Sizes(), Mode.FAST

        def forward(self, x, rows):
            return torch.cat([self.linear(part) for part in x.split(rows)])

    layer, space, x = Layer(), {"rows": [4]}, torch.ones(4, 8)
    export(tuner.tune(layer, space, (x,)), "json", tmp_path / "best.json")
    caplog.clear()
    with tuner.apply(tmp_path / "best.json"):
        assert tuner.tuned(layer, space).choice(x).match == "exact"
        torch.export.export(Model(tuner.tuned(Layer(), space)), (x,))
    assert not [each for each in caplog.messages if "has changed" in each]
