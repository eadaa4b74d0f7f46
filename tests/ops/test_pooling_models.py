"""The drop-in functions inside torch: compiled, captured, and in models."""

import copy
import pickle

import pytest
import torch
import triton
from torch import nn
from torch.nn import functional

from tuner.ops import pooling
from tuner.ops.pooling import library
from tuner.ops.pooling.geometry import Axis


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.MaxPool2d(3, 2, 1), nn.ReLU(inplace=True))
        self.smooth = nn.AvgPool2d(3, 1, 1, count_include_pad=False)

    def forward(self, x):
        x = self.smooth(self.smooth(self.stem(x)))
        return functional.max_pool1d(x.flatten(2), kernel_size=4, return_indices=True)[0]


def results(function, x):
    x = x.detach().requires_grad_()
    y = function(x)
    return y, torch.autograd.grad(y.square().sum(), x)[0]


def test_swapped_modules_keep_their_hooks_state_and_results(device):
    model, x = Network().to(device).double(), torch.randn(2, 3, 12, 12, device=device).double()
    before, calls = copy.deepcopy(model), []
    hook = model.smooth.register_forward_hook(lambda *_: calls.append(1))
    assert pooling.swap_modules(model) is model
    torch.testing.assert_close(results(model, x), results(before, x))
    assert len(calls) == 2
    assert (repr(model), model.state_dict().keys()) == (repr(before), before.state_dict().keys())
    assert "Trained" in model.smooth(x.requires_grad_()).grad_fn.name()
    hook.remove()
    assert type(pickle.loads(pickle.dumps(model)).smooth) is type(model.smooth)


def test_a_subclass_is_not_swapped():
    class Own(nn.MaxPool2d):
        pass

    assert type(pooling.swap_modules(Own(2))) is Own


@pytest.mark.parametrize("swapped", [False, True])
def test_a_models_workloads_are_listed_once_each_and_leave_it_as_it_was(swapped):
    model, x = pooling.swap_modules(Network()) if swapped else Network(), torch.randn(2, 3, 12, 12)
    state = copy.deepcopy(model.state_dict())
    with torch.no_grad():
        assert [each.name for each in pooling.workloads_of(model, x)] == [
            "max_2x8x10x10_k3_s2_p1_float32_channels_first",
            "avg_2x8x5x5_k3_s1_p1_float32_channels_first_nopad",
            "max_2x8x25_k4_s4_float32_channels_first_plane_idx",
        ]
    training = pooling.workloads_of(model, x)
    assert [each.options.get("backward", False) for each in training] == [False, True] * 3
    assert training[0].options["index_format"] == "compact"
    assert pooling.OP.concrete(training) == training
    torch.testing.assert_close(model.state_dict(), state)


@pytest.mark.parametrize("dynamic", [False, True])
def test_whole_graphs_compile(device, dynamic):
    def function(x, ours=pooling):
        y, indices = ours.max_pool2d(x, 3, 2, [1, 1], ceil_mode=True, return_indices=True)
        z = ours.avg_pool3d(ours.max_pool2d(y * indices, (2, 2), 1), 2, 1, 1, count_include_pad=False)
        return ours.avg_pool1d(z[0, 0], 2)

    compiled = torch.compile(
        function, fullgraph=True, dynamic=dynamic, backend="inductor" if device == "cuda" else "aot_eager"
    )
    for batch in (2, 3) if dynamic else (2,):
        x = torch.randn(batch, 4, 12, 10, device=device).contiguous(memory_format=torch.channels_last)
        torch.testing.assert_close(results(compiled, x), results(lambda x: function(x, functional), x))


def test_pool_and_swapped_modules_compile_and_export():
    model, x = pooling.swap_modules(Network()).eval(), torch.randn(2, 3, 12, 12)

    def function(x):
        return pooling.pool(model(x), "min", 2, 1, [(0, 1)])

    torch.testing.assert_close(torch.compile(function, fullgraph=True, backend="aot_eager")(x), function(x))
    with torch.no_grad():
        exported = torch.export.export(model, (x,)).module()
    assert "tuner.pool" in exported.code
    torch.testing.assert_close(results(exported, x), results(model, x))


@pytest.mark.parametrize(("reduce_op", "index_format"), [("max", "plane"), ("min", "compact"), ("avg", None)])
def test_opcheck(device, reduce_op, index_format):
    x = torch.randn(2, 9, 8, 4, device=device).movedim(-1, 1).requires_grad_()
    axes = (Axis(9, 3, 2, 1, 1, 1), Axis(8, 2, 2, 1, 0, 1))
    options = library.options_of(axes, reduce_op, False, None, index_format)
    assert set(torch.library.opcheck(torch.ops.tuner.pool, (x, *options)).values()) == {"SUCCESS"}
    y, indices = torch.ops.tuner.pool(x.detach(), *options)
    arguments = (y, indices if index_format else None, list(x.shape), True, *options)
    assert set(torch.library.opcheck(torch.ops.tuner.pool_backward, arguments).values()) == {"SUCCESS"}


@pytest.mark.gpu
def test_a_cuda_graph_replays_both_directions_on_new_values():
    x = torch.randn(4, 16, 20, 20, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = results(lambda x: pooling.max_pool2d(x, 3, 2, 1), x)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(captured, results(lambda x: functional.max_pool2d(x, 3, 2, 1), x))


@pytest.mark.gpu
@pytest.mark.parametrize("size", [112, 90])
def test_another_batch_size_compiles_nothing(size, monkeypatch):
    def run(batch):
        x = torch.randn(batch, size, size, 64, dtype=torch.float16, device="cuda").movedim(-1, 1)
        assert torch.equal(pooling.max_pool2d(x, 3, 2, 1), functional.max_pool2d(x, 3, 2, 1))
        results(lambda x: pooling.max_pool2d(x, 3, 2, 1), x)

    compiled = []
    monkeypatch.setattr(triton.knobs.runtime, "jit_cache_hook", lambda **details: compiled.append(details["repr"]))
    run(5)
    first = len(compiled)
    for batch in (1, 2, 16, 64, 100):
        run(batch)
    assert len(compiled) == first > 0
