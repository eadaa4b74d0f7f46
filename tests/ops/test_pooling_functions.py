"""The drop-in functions against torch's. Each test runs on the CPU, in Triton's interpreter, and on a GPU."""

import os
import random
import subprocess
import sys
from functools import partial
from math import inf, nan

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from tuner import TunerError
from tuner.measure import triton_api
from tuner.ops import pooling


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.mark.triton
@pytest.mark.skipif(triton_api.is_interpreting(), reason="this is that run")
def test_all_of_these_in_the_interpreter():
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-m", "not gpu", "-p", "no:cacheprovider", __file__]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:]


def same(got, expected, tolerance=0.0):
    expected = torch.as_tensor(expected, dtype=torch.float64).cpu()
    got = got.detach().cpu().double().reshape(expected.shape)
    torch.testing.assert_close(got, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def leaf(values, device, dtype=torch.float32):
    return torch.as_tensor(values, dtype=dtype, device=device)[None, None].requires_grad_()


def gradient(y, x):
    return torch.autograd.grad(y.sum(), x)[0]


def random_call(rng, device):
    rank, reduce_op = rng.choice([1, 2, 2, 3]), rng.choice(["max", "avg"])
    shape = [rng.randint(1, 3), rng.choice([1, 3, 8]), *(rng.randint(1, 17 - 4 * rank) for _ in range(rank))]
    dtype = rng.choice([torch.float16, torch.bfloat16, torch.float32, torch.float64])
    values = torch.randn(shape, generator=torch.Generator().manual_seed(rng.randrange(2**32))).mul(3).round()
    x = values.to(device, dtype)
    if rng.random() < 0.5:
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    views = [x[0], x[-1:], x[..., ::2], x.transpose(-1, -2), x[:, :1].expand_as(x), x.flip(0)[:, 1:]]
    x = rng.choice([x] * 6 + views)

    def per_axis(*choices):
        return rng.choice([rng.choice(choices), rng.choice([tuple, list])(rng.choices(choices, k=rank))])

    options = {"kernel_size": per_axis(1, 2, 2, 3, 3, 4), "padding": per_axis(0, 0, 0, 1, 1)}
    options |= {"ceil_mode": rng.random() < 0.4} | ({"stride": per_axis(1, 2, 3)} if rng.random() < 0.8 else {})
    if reduce_op == "max":
        options |= {"dilation": per_axis(1, 1, 1, 2), "return_indices": rng.random() < 0.5}
    else:
        options |= {"count_include_pad": rng.random() < 0.5}
        options |= {"divisor_override": rng.choice([None, None, 3, -2])} if rank > 1 else {}
    return f"{reduce_op}_pool{rank}d", x.detach().requires_grad_(rng.random() < 0.6), options


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def long_strides(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1 and tensor.numel()]


@pytest.mark.parametrize("seed", range(24))
def test_random_calls_agree_with_torch_in_values_gradients_layouts_and_refusals(device, seed):
    rng = random.Random(seed)
    for _ in range(4 if triton_api.is_interpreting() else 12):
        name, x, options = random_call(rng, device)
        ours, theirs = getattr(pooling, name), getattr(functional, name)
        print(name, x.shape, x.stride(), x.dtype, x.requires_grad, options)
        # torch's values are taken on the CPU in float64, and its layout on the device.
        wide = x.detach().cpu().double().contiguous().requires_grad_()
        like = torch.empty_strided(x.shape, x.stride(), device=device, requires_grad=x.requires_grad)
        try:
            layouts = as_tuple(theirs(like, **options))
        except RuntimeError as error:
            with pytest.raises(RuntimeError) as refusal:
                ours(x, **options)
            assert str(refusal.value) == str(error) or "not implemented" in str(refusal.value)
            continue
        results = as_tuple(ours(x, **options))
        assert [long_strides(each) for each in results] == [long_strides(each) for each in layouts]
        assert [each.dtype for each in results] == [x.dtype, torch.int64][: len(layouts)]
        expected = as_tuple(theirs(wide, **options))
        tolerance = torch.finfo(x.dtype).eps * (1 if x.element_size() == 2 else 20)
        assert results[0].shape == expected[0].shape
        same(results[0], expected[0], tolerance if "avg" in name else 0)
        if expected[0].isinf().any():  # A window with no input in it: torch's index is out of bounds.
            continue
        for got, want in zip(results[1:], expected[1:], strict=True):
            same(got, want)
        if x.requires_grad:
            weights = torch.arange(expected[0].numel()).view_as(expected[0]) % 7 - 3.0
            [got] = torch.autograd.grad(results[0], x, weights.to(device, x.dtype))
            same(got, torch.autograd.grad(expected[0], wide, weights.double())[0], tolerance)


def test_ceil_mode_drops_a_last_window_that_starts_past_the_input(device):
    x = leaf([1, 2, 3, 4, 5], device)
    y, indices = pooling.max_pool1d(x, 2, 2, 1, ceil_mode=True, return_indices=True)
    same(y, [1, 3, 5])
    same(indices, [0, 2, 4])
    same(pooling.avg_pool1d(x, 2, 2, 1, ceil_mode=True), [0.5, 2.5, 4.5])
    same(pooling.max_pool1d(x[..., :4], 1, 2, ceil_mode=True), [1, 3])


@pytest.mark.parametrize(
    ("count_include_pad", "values", "gradients"),
    [(True, [6, 18, 12], [1 / 3, 2 / 3, 1 / 3, 5 / 6]), (False, [9, 18, 24], [1 / 2, 5 / 6, 1 / 3, 4 / 3])],
)
def test_an_overhanging_window_has_its_own_divisor(device, count_include_pad, values, gradients):
    x = leaf([6, 12, 18, 24], device)
    y = pooling.avg_pool1d(x, 3, 2, 1, True, count_include_pad)
    same(y, values, 3e-7)
    same(gradient(y, x), gradients, 3e-7)


def test_dilation_with_padding(device):
    x = leaf([-3, -1, -4, -2, -5, -9], device)
    y, indices = pooling.max_pool1d(x, 3, 1, 1, 2, return_indices=True)
    same(y, [-1, -3, -1, -4])
    same(indices, [1, 0, 1, 2])
    same(gradient(y, x), [1, 2, 1, 0, 0, 0])
    with pytest.raises(RuntimeError, match="should be at most half"):
        pooling.max_pool1d(x, 3, 1, 2, 2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_window_that_steps_over_the_input_has_no_gradient(device, dtype):
    x = torch.tensor([[[7], [8]]], dtype=dtype, device=device, requires_grad=True)
    same(pooling.max_pool1d(x.detach(), 2, 1, 1, 2), [-inf, -inf])
    y = pooling.max_pool1d(x, 2, 1, 1, 2)
    same(y, [-inf, -inf])
    same(gradient(y, x), [0, 0])


def test_a_window_of_minus_infinity_points_at_its_first_input(device):
    x = leaf([[-inf] * 3] * 3, device, torch.float16)
    y, indices = pooling.max_pool2d(x, 2, 2, 1, return_indices=True)
    same(y, [-inf] * 4)
    same(indices, [0, 1, 3, 4])
    same(gradient(y, x), [1, 1, 0, 1, 1, 0, 0, 0, 0])
    same(pooling.max_pool2d(x.detach(), 2, 2, 1), [-inf] * 4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_the_last_nan_wins(device, dtype):
    x = leaf([1, nan, nan, 5, 9, 2, 3, 4], device, dtype)
    y, indices = pooling.max_pool1d(x, 4, return_indices=True)
    same(y, [nan, 9])
    same(indices, [2, 4])
    same(gradient(y, x), [0, 0, 1, 0, 1, 0, 0, 0])
    same(pooling.max_pool1d(x.detach(), 4), [nan, 9])
    y, indices = pooling.max_pool3d(leaf(torch.full((2, 2, 2), nan), device, dtype), 2, return_indices=True)
    same(y, [nan])
    same(indices, [7])


def test_channels_last_changes_no_value_index_or_gradient(device):
    values = torch.tensor([1.0, 2, 3, 4, 10, 20, 30, 40], device=device).view(1, 2, 2, 2)
    x = values.contiguous(memory_format=torch.channels_last).requires_grad_()
    weights = torch.arange(1.0, 9, device=device).view_as(x)
    average, (largest, indices) = pooling.avg_pool2d(x, 2, 2, 1), pooling.max_pool2d(x, 2, 2, 1, return_indices=True)
    same(average, values / 4)
    same(torch.autograd.grad(average, x, weights)[0], weights / 4)
    same(largest, values)
    same(indices, [0, 1, 2, 3] * 2)
    same(torch.autograd.grad(largest, x, weights)[0], weights)
    assert average.stride() == largest.stride() == indices.stride() == x.stride()


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(2049, 1, 1024, 1024), (257, 8, 1024, 1024)])
def test_more_than_2_to_the_31_elements(shape):
    x = torch.zeros(shape[0], *shape[2:], shape[1], dtype=torch.float16, device="cuda").movedim(-1, 1)
    x[-1, -1, -1, -1] = 5
    y, indices = pooling.max_pool2d(x.requires_grad_(), 8, return_indices=True)
    assert (y.shape, indices.dtype) == ((*shape[:2], 128, 128), torch.int64)
    assert (y[-1, -1, -1, -1].item(), y.count_nonzero().item(), indices[-1, -1, -1, -1].item()) == (5, 1, 2**20 - 1)
    [gradients] = torch.autograd.grad(y, x, y.detach())
    assert torch.equal(gradients, x)
    assert pooling.avg_pool2d(x.detach(), 2)[-1, -1, -1, -1].item() == 1.25


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sums_are_not_kept_in_half_precision(device, dtype):
    same(pooling.avg_pool2d(leaf(torch.ones(64, 64), device, dtype), 64), [1])
    same(pooling.avg_pool3d(leaf(torch.ones(16, 16, 16), device, dtype), 16), [1])
    same(pooling.avg_pool2d(leaf(torch.full((2, 2), 60000), device, torch.float16), 2), [60000])
    peak = torch.zeros(39, 39)
    peak[19, 19] = 1
    x = leaf(peak, device, dtype)
    same(gradient(pooling.max_pool2d(x, 20, 1), x), peak * 400)


def test_a_large_value_leaves_no_trace_in_later_windows(device):
    x = torch.ones(1, 1, 40, 40, device=device)
    x[..., 0, 0], x[..., 0, -1] = 1e30, inf
    same(pooling.avg_pool2d(x, 8, 1)[..., 1:, :], torch.ones(32, 33))


def test_what_torch_lacks(device):
    x = torch.tensor([[[3.0, 1, 4, 1, 5], [9, 2, 6, 5, 3]]], device=device).mT.contiguous().mT.requires_grad_()
    same(pooling.pool(x, "sum", 2, 2, [(0, 1)]), [[4, 5, 5], [11, 11, 3]])
    same(pooling.pool(x, "avg", 2, 1, dilation=3), [[2, 3], [7, 2.5]])
    y, indices = pooling.pool(x, "min", 3, 2, [(1, 0)], output_index=True, index_format="tensor")
    same(y, [[1, 1], [2, 2]])
    same(indices, [[2, 2], [3, 3]])
    same(gradient(y, x), [[0, 2, 0, 0, 0]] * 2)
    assert pooling.pool(x[:0], "max", 2).shape == (0, 2, 2)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("mean", 2), {}, "reduce_op is 'mean'"),
        (("max", (2, 2, 2)), {}, r"window is \(2, 2, 2\); write a whole number from 1 up, or 2 of them"),
        (("max", 2, 1, -1), {}, "padding is -1"),
        (("max", 9), {}, "along H, the window spans 9"),
        (("sum", 2), {"output_index": True}, "sum picks no element"),
        (("max", 2), {"divisor_override": 2}, "only avg takes one"),
    ],
)
def test_a_mistake_in_pool_names_the_value(arguments, options, message):
    with pytest.raises(TunerError, match=message):
        pooling.pool(torch.ones(1, 1, 4, 4), *arguments, **options)


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
@pytest.mark.parametrize(
    ("shape", "arguments"),
    [
        ((4, 4), (2,)),
        ((1, 0, 4, 4), (2,)),
        ((1, 1, 0, 4), (2,)),
        ((1, 1, 4, 4), (0,)),
        ((1, 1, 4, 4), (2, 0)),
        ((1, 1, 4, 4), (2, 1, -1)),
        ((1, 1, 4, 4), (2.5,)),
        ((1, 1, 4, 4), ((2, 2, 2),)),
        ((1, 1, 4, 4), ([[2]],)),
        ((1, 1, 4, 4), (5,)),
    ],
)
def test_refusals_are_torchs(device, name, shape, arguments):
    x = torch.ones(shape, device=device)
    with pytest.raises((RuntimeError, TypeError, IndexError)) as theirs:
        getattr(functional, name)(x, *arguments)
    with pytest.raises(theirs.type):
        getattr(pooling, name)(x, *arguments)


def test_a_refused_call_does_not_spoil_an_equal_one(device):
    x = torch.ones(1, 1, 21, device=device)
    with pytest.raises(TypeError):
        pooling.max_pool1d(x, 7.0)
    same(pooling.max_pool1d(x, np.int64(7)), [1, 1, 1])
    same(pooling.max_pool1d(x, 7), [1, 1, 1])


def test_pool_refuses_forward_mode_and_gives_no_zero_derivative():
    x = torch.ones(1, 1, 4)
    with pytest.raises(TunerError, match="no forward-mode derivative"):
        torch.func.jvp(lambda x: pooling.pool(x, "sum", 2), (x,), (x,))


def test_an_empty_batch(device):
    x = torch.ones(0, 3, 8, 8, device=device, requires_grad=True)
    assert pooling.max_pool2d(x, 2).shape == (0, 3, 4, 4)
    assert gradient(pooling.avg_pool2d(x, 2), x).shape == x.shape


def test_one_call_on_tensors_of_every_alignment(device):
    memory = torch.randn(16 * 16 * 8 + 8, device=device).half()
    for offset in (0, 1, 4, 0):
        x = memory[offset : offset + 2048].view(1, 16, 16, 8).movedim(-1, 1)
        assert torch.equal(pooling.max_pool2d(x, 3, 2, 1), functional.max_pool2d(x, 3, 2, 1))


@pytest.mark.parametrize("name", ["max_pool1d", "avg_pool1d"])
def test_second_derivatives_forward_mode_and_batched_gradients(device, name):
    x = torch.randperm(14, device=device).double().view(1, 2, 7).requires_grad_()

    def function(x):
        return getattr(pooling, name)(x, 3, 2, 1).mul_(2) ** 2

    assert torch.autograd.gradcheck(function, x, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, x, fast_mode=True)
    same(torch.vmap(function)(x[None]), function(x), 1e-12)


def test_a_call_that_was_made_before_still_notices_tracing_and_negated_views(device):
    x = torch.randn(1, 2, 8, device=device)
    expected = pooling.avg_pool1d(x, 2)
    same(pooling.avg_pool1d(torch._neg_view(-x), 2), expected)
    for trace in (make_fx, partial(make_fx, pre_dispatch=True), lambda function: partial(torch.jit.trace, function)):
        traced = trace(lambda x: pooling.avg_pool1d(x, 2))(x)
        assert "avg_pool" in traced.code
        same(traced(x * 2), expected * 2)
    same(torch.vmap(lambda x: pooling.avg_pool1d(x, 2))(torch.stack([x, x * 2]))[1], expected * 2)
    with torch.inference_mode():
        same(pooling.avg_pool1d(x * 2, 2), expected * 2)
    assert pooling.avg_pool1d(x.requires_grad_(), 2).requires_grad
    with torch.no_grad():
        assert not pooling.avg_pool1d(x, 2).requires_grad


@pytest.mark.parametrize(
    ("taken", "refused"),
    [((2,), (2.0,)), ((1,), (True,)), (((2, 2),), ((2, 2.0),)), ((2, 2, 0, 1, False), (2, 2, 0, 1, 0))],
)
def test_a_call_that_was_made_before_lets_no_equal_value_of_another_type_through(device, taken, refused):
    x = torch.randn(1, 2, 4, 4, device=device)
    same(pooling.max_pool2d(x, *taken), functional.max_pool2d(x, *taken))
    with pytest.raises(TypeError):
        pooling.max_pool2d(x, *refused)


def test_autocast_gives_torchs_dtypes(device):
    for dtype in (torch.float32, torch.bfloat16):
        x = torch.ones(1, 2, 4, 4, 4, dtype=dtype, device=device)
        assert pooling.avg_pool3d(x, 2).dtype == dtype
        with torch.autocast(device, torch.bfloat16):
            for name in ("max_pool3d", "avg_pool3d"):
                assert getattr(pooling, name)(x, 2).dtype == getattr(functional, name)(x, 2).dtype


@pytest.mark.skipif(not triton_api.is_interpreting(), reason="needs the interpreter")
def test_the_interpreter_launches_kernels_both_ways():
    launches, x = [], torch.randn(1, 8, 6, 6, requires_grad=True)
    with triton_api.intercept(lambda launch, proceed: launches.append(proceed())), torch.device("cpu"):
        gradient(pooling.max_pool2d(x, 2), x)
    assert len(launches) == 2


@pytest.mark.parametrize("options", [{"padding": 1, "count_include_pad": False}, {"ceil_mode": True}])
@pytest.mark.parametrize("rank", [1, 2])
def test_vectorised_derivatives_of_an_average_with_uneven_counts(device, rank, options):
    x = torch.randn(1, 2, *[6] * rank, device=device)
    for derivative in (torch.autograd.functional.jacobian, torch.autograd.functional.hessian):
        pools = (getattr(each, f"avg_pool{rank}d") for each in (pooling, functional))
        ours, torchs = (
            derivative(lambda x, pool=pool: pool(x, 3, 2, **options).pow(3).sum(), x, vectorize=True) for pool in pools
        )
        torch.testing.assert_close(ours, torchs)
