"""What every drop-in function must do, whatever its op."""

import os
import subprocess
import sys
from functools import partial

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import tuner
from tuner.measure import triton_api
from tuner.measure.compare import leaves
from tuner.ops import OP_NAMES, gemm, get_op, pooling, scale_factors, scan
from tuner.winners import Winner, dumps


def linear(x):
    weights = torch.ones(128, 128, device=x.device).to(torch.float8_e4m3fn)
    return gemm.fp8_linear(x, weights, torch.ones(1, 1, device=x.device))


def short_scan(x):
    matrix = torch.full((16, 16), 0.01, device=x.device)
    return scan.ssm_scan(x.view(4, 8, 16), matrix, matrix, matrix)


CALLS = {
    "pooling": lambda x: pooling.avg_pool1d(x, 2),
    "quantize": lambda x: scale_factors.quantize(x, layout="mn_major"),
    "lay_out": lambda x: scale_factors.lay_out(x, "mn_major"),
    "gemm": linear,
    "scan": short_scan,
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def x(request):
    return torch.randn(4, 128, generator=torch.Generator().manual_seed(0)).to(request.param)


def assert_same(got, expected):
    torch.testing.assert_close(*([each.float() for each in leaves(result)] for result in (got, expected)))


@pytest.mark.skipif(triton_api.is_interpreting(), reason="this is that run")
def test_all_of_these_in_the_interpreter():
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not gpu", "-p", "no:cacheprovider", __file__]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]


@each_call
def test_a_negated_view_keeps_its_sign(call, x):
    expected = call(x)
    assert_same(call(torch._neg_view(-x)), expected)


@pytest.mark.parametrize("call", [CALLS["pooling"], lambda x: short_scan(x)[0]], ids=["pooling", "scan"])
def test_a_gradient_of_zeros_that_has_no_memory_is_not_read(call, x):
    call(x.requires_grad_()).sgn().sum().backward()
    assert torch.equal(x.grad, torch.zeros_like(x))


@each_call
@pytest.mark.parametrize("trace", [make_fx, partial(make_fx, pre_dispatch=True)], ids=["make_fx", "pre_dispatch"])
def test_a_traced_call_follows_its_input(call, x, trace):
    expected = call(x.flip(1))
    assert_same(trace(lambda x: call(x))(x)(x.flip(1)), expected)


@each_call
def test_applied_winners_with_foreign_options_or_configs_are_passed_over(call, x, tmp_path):
    expected = call(x)
    gpu, arch = (torch.cuda.get_device_name(), "sm90") if x.is_cuda else ("cpu", "cpu")
    common = {"workload": "imported", "gpu": gpu, "arch": arch, "config": {"block_m": 0}, "time_us": 1.0}
    winners = [
        Winner(op=op, variant=variant.name, options=options, **common)
        for op in OP_NAMES
        for variant in get_op(op).variants
        for options in ({}, {"size": 3}, {"shape": 64}, {"m": 4, "n": 128, "k": 256})
    ]
    (tmp_path / "best.json").write_text(dumps(winners))
    with tuner.apply(tmp_path / "best.json"):
        assert_same(call(x), expected)
