"""A function that is tuned on zeros or ones is also checked on noise."""

import os

import pytest
import torch

import tuner


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def verdicts(fn, modes, args, device, **options):
    frame = tuner.tune(fn, {"mode": modes}, [each.to(device) for each in args], search="exhaustive", **options)
    return dict(zip(frame["mode"], frame["status"], strict=True))


def scale(x, weights, mode="right"):
    return x * (weights.flip(0) if mode == "flips" else weights)


@pytest.mark.parametrize("value", [0.0, 1.0])
@pytest.mark.parametrize(
    "options", [{"reference": scale}, {"default": {"mode": "right"}}, {}], ids=["own", "default", "vote"]
)
def test_inputs_that_are_all_constant_hide_nothing(device, value, options):
    args = torch.full((8,), value), torch.ones(8)
    found = verdicts(scale, ["flips", "right", "still_right"], args, device, **options)
    assert found == {"flips": "wrong", "right": "ok", "still_right": "ok"}


def test_an_unfilled_output_is_no_real_data_and_the_reason_names_the_noise(device):
    args = torch.ones(8, device=device), torch.ones(8, device=device), torch.arange(8.0, device=device)
    frame = tuner.tune(
        lambda x, weights, out, mode: out.copy_(scale(x, weights, mode)),
        {"mode": ["flips"]},
        args,
        reference=lambda x, weights, out: x * weights,
    )
    assert frame["reason"][0].startswith("with noise in place of its constant inputs, the result is off")


def test_a_first_voter_that_ignores_an_argument_is_outvoted(device):
    args = torch.ones(8), torch.zeros(8)
    found = verdicts(lambda x, bias, mode: x + bias * bool(mode), [0, 1, 2], args, device)
    assert found == {0: "wrong", 1: "ok", 2: "ok"}


def test_the_given_values_are_checked_too(device):
    found = verdicts(
        lambda x, mode: x / (x.sum() + mode), [1e-9, 0.0], [torch.zeros(8)], device, default={"mode": 1e-9}
    )
    assert found == {1e-9: "ok", 0.0: "wrong"}


def test_only_the_given_values_are_timed(device):
    def fn(x, mode):
        if x.any():
            calls.append(mode)
        if len(calls) > 2:
            os._exit(1)
        return x + 1

    calls = []
    assert verdicts(fn, [0], [torch.zeros(8)], device, reference=lambda x: x + 1) == {0: "ok"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.complex64])
def test_a_constant_beside_real_data_keeps_its_value(device, dtype):
    def fn(x, mask, mode):
        return x.masked_fill_(mask == 0, 0)

    def reference(x, mask):
        return x.copy_(x * mask)

    assert verdicts(fn, [0], [torch.arange(8).to(dtype), torch.ones(8)], device, reference=reference) == {0: "ok"}


def test_what_was_worked_out_from_the_constants_stays_right(device):
    weights = torch.ones(4, 4, device=device)
    packed = weights.t().contiguous()
    assert verdicts(lambda w, mode: packed.t() + 0, [0], [weights], device, reference=lambda w: w + 0) == {0: "ok"}
    assert verdicts(lambda w, mode: w.sum(), [0], [weights], device, reference=lambda w: 16.0) == {0: "ok"}


def test_an_accumulator_that_the_reference_never_reads_keeps_its_zeros(device):
    options = {"reference": lambda x, out: 2 * x, "outputs": ()}
    args = torch.ones(8), torch.zeros(8)
    assert verdicts(lambda x, out, mode: out.add_(2 * x), [0], args, device, **options) == {0: "ok"}


def test_a_probability_stays_one(device):
    def loss(p, mode=0):
        return torch.nn.functional.binary_cross_entropy(p.roll(mode), p, reduction="none")

    assert verdicts(loss, [0, 1], [torch.ones(8)], device, reference=loss) == {0: "ok", 1: "wrong"}


def test_a_function_that_raises_on_noise_is_judged_on_its_own_values(device):
    def fn(x, mode=0):
        assert x.eq(1).all()
        return x + mode

    assert verdicts(fn, [0, 1], [torch.ones(8)], device, reference=fn) == {0: "ok", 1: "wrong"}


@pytest.mark.gpu
def test_noise_that_stops_the_gpu_is_named_as_the_cause():
    def fn(x, mode=0):
        return x[(1e6 * (1 - x)).long()]

    with pytest.raises(tuner.TunerError, match="tune on real data"):
        verdicts(fn, [0], [torch.ones(8)], "cuda", reference=fn)
