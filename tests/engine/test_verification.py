"""What counts as right, with plain Torch functions timed on the CPU."""

import math
import os
import signal
import time

import pytest
import torch

import tuner
from tuner.measure.compare import Target, default_tolerance

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def verdicts(fn, modes, args, **options):
    frame = tuner.tune(fn, {"mode": modes}, args, search="exhaustive", **options)
    return dict(zip(frame["mode"], frame["status"], strict=True))


def write_double(x, out, mode):
    end = -1 if mode == "skips_the_last" else None
    out[:end] = 2 * x[:end]
    if mode == "spoils_the_input":
        x[0] += 1


MODES = ["right", "skips_the_last", "spoils_the_input"]
ONLY_RIGHT = {"right": "ok", "skips_the_last": "wrong", "spoils_the_input": "wrong"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
@pytest.mark.parametrize(
    "options",
    [
        {"reference": lambda x, out: torch.mul(x, 2, out=out)},
        {"reference": lambda x, out: 2 * x},
        {"reference": lambda x, out: 2 * x, "outputs": ["out"]},
        {"default": {"mode": "right"}},
    ],
    ids=["writes", "returns", "declared", "default"],
)
def test_an_output_that_holds_the_answer_already_hides_nothing(options, dtype):
    x = torch.arange(8, dtype=dtype)
    assert verdicts(write_double, MODES, (x, 2 * x), **options) == ONLY_RIGHT


def test_memory_that_the_last_config_left_hides_nothing():
    def fn(x, mode):
        out = torch.empty_like(x)
        write_double(x, out, mode)
        return {"out": out}

    assert verdicts(fn, MODES, (torch.zeros(8),), reference=lambda x: {"out": 2 * x}) == ONLY_RIGHT


def test_captured_tensors_are_copied_and_checked_like_arguments():
    x, out = torch.arange(8.0), torch.zeros(8)
    found = verdicts(lambda mode: write_double(x, out, mode), MODES, (), reference=lambda: out.copy_(2 * x))
    assert found == ONLY_RIGHT
    assert x[0] == 0
    assert not out.any()


def test_an_accumulator_that_the_reference_overwrites_is_explained_and_can_be_declared():
    def fn(cell, mode):
        cell += 120

    call = {"args": (torch.zeros(1),), "reference": lambda cell: cell.fill_(120)}
    assert "outputs=()" in tuner.tune(fn, {"mode": [0]}, **call)["reason"][0]
    assert tuner.tune(fn, {"mode": [0]}, **call, outputs=())["status"][0] == "ok"


def test_copies_keep_strides_alignment_and_aliasing():
    base = torch.arange(4096.0)
    a, b = base[1001:1025].view(4, 6).t(), base[1003:1007].expand(2, 4)

    def fn(a, b, mode):
        assert (a.stride(), b.stride()) == ((1, 6), (0, 1))
        assert (a.data_ptr() % 16, b.data_ptr() - a.data_ptr()) == (4, 8)
        a += mode
        return b.sum()

    assert verdicts(fn, [1, 2], (a, b), default={"mode": 1}) == {1: "ok", 2: "wrong"}


def test_every_timed_call_starts_from_the_original_data():
    def fn(x, mode):
        assert x.tolist() == [1, 2, 3]
        x *= 2

    assert verdicts(fn, [0, 1], (torch.tensor([1.0, 2.0, 3.0]),)) == {0: "ok", 1: "ok"}


def test_the_majority_decides_when_there_is_no_reference():
    found = verdicts(lambda x, mode: x + (mode < 2), [0, 1, 2, 3, 4], (torch.ones(3),))
    assert found == {0: "wrong", 1: "wrong", 2: "ok", 3: "ok", 4: "ok"}


def test_with_no_majority_there_is_no_winner():
    assert set(verdicts(lambda x, mode: x + mode, [0, 1, 2], (torch.ones(3),)).values()) == {"wrong"}


def test_each_way_to_fail_has_its_status():
    calls = []

    def fn(x, mode):
        calls.append(mode)
        if mode == "crashes" or (mode == "crashes_late" and calls.count(mode) == 10):
            os.kill(os.getpid(), signal.SIGSEGV)
        if mode == "raises":
            raise ValueError("no such tile")
        if mode == "greedy":
            x.new_empty(1 << 50)
        time.sleep(60 if mode == "hangs" else 0)
        return {"shape": x[1:], "nothing": None, "nan": x * math.nan}.get(mode, x + 0)

    expected = {"first": "ok", "crashes": "crashed", "crashes_late": "crashed", "raises": "raised"}
    expected |= {"greedy": "out_of_memory", "hangs": "timeout", "shape": "wrong", "nan": "wrong", "last": "ok"}
    assert verdicts(fn, list(expected), (torch.ones(3),), reference=lambda x: x + 0, timeout=3) == expected


def test_a_config_that_does_nothing_does_not_pass_for_leaving_its_input_alone():
    def fn(x, mode):
        return x.abs() if mode else None

    assert verdicts(fn, [0, 1], (-torch.ones(3),), reference=torch.abs) == {0: "wrong", 1: "ok"}


def test_a_tolerance_replaces_the_default_for_floats_only():
    def fn(x, mode):
        return x * (1.01 if mode == "float" else 1), x.long() + (mode == "integer")

    call = {"args": (torch.full((3,), 1e6),), "reference": lambda x: (x, x.long())}
    assert verdicts(fn, ["float", "integer"], **call, tolerance=0.1) == {"float": "ok", "integer": "wrong"}
    assert verdicts(fn, ["float"], **call) == {"float": "wrong"}


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_rounding_passes_and_a_lost_term_does_not(dtype):
    a, b = torch.randn(2, 128, 2048, generator=torch.Generator().manual_seed(0)).to(dtype)
    target = Target(a.double() @ b.double().T)
    allowed = default_tolerance([dtype], [])
    assert target.error((a.float() @ b.float().T).to(dtype)) < allowed
    assert target.error((a[:, 1:].float() @ b[:, 1:].float().T).to(dtype)) > allowed


def test_huge_values_beside_an_error_do_not_hide_it():
    expected = torch.rand(64, 64, generator=torch.Generator().manual_seed(0)).tril() - 1e30 * torch.ones(64, 64).triu(1)
    actual = expected.clone()
    actual[10, 3] += 0.1
    assert Target(expected).error(actual) > default_tolerance([torch.float32], [])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("mask", [-1e4, -1e9, -3e38])
@pytest.mark.parametrize("visible", [2, 32, 60])
def test_a_mask_over_most_of_a_result_hides_nothing(dtype, mask, visible):
    scores, garbage = 5 * torch.randn(2, 128, 128, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    added = torch.where(torch.arange(128) < visible, 0, mask) + torch.where(torch.arange(128) < 96, 0, mask / 10)
    target, allowed = Target(scores + added), default_tolerance([dtype], [])
    assert target.error((scores.to(dtype) + added).to(dtype)) < allowed < target.error((garbage + added).to(dtype))


@pytest.mark.parametrize("device", DEVICES)
def test_a_gradient_that_cancels_passes_and_a_wrong_normaliser_does_not(device):
    logits = torch.randn(64, 4096, generator=torch.Generator().manual_seed(0)).to(device)
    logits[:, 0] = torch.linspace(8, 22, 64)
    label = torch.eye(1, 4096, device=device)
    target, allowed = Target(logits.double().softmax(1) - label), default_tolerance([torch.float32], [])
    short = logits.exp() / logits[:, :-32].exp().sum(1, keepdim=True)
    assert target.error((logits.exp() / logits.exp().sum(1, keepdim=True)) - label) < allowed
    assert target.error(short - label) > allowed


def test_a_peak_does_not_hide_the_tail_of_its_row():
    peaked = torch.zeros(4, 32768).index_fill(1, torch.tensor(0), 16).softmax(1)
    assert Target(peaked).error(peaked * (torch.arange(32768) < 16384)) > default_tolerance([torch.float32], [])


def test_an_output_that_holds_the_answer_hides_nothing_beside_one_that_changes():
    def fn(x, out, calls, mode="right"):
        write_double(x, out, mode)
        calls += 1

    x, modes = torch.arange(1.0, 9), ["skips_the_last", "right"]
    found = verdicts(fn, modes, (x, 2 * x, torch.zeros(1)), reference=fn)
    assert found == {"skips_the_last": "wrong", "right": "ok"}


def test_a_first_voter_that_skips_a_part_wins_no_votes_from_the_others():
    x = torch.arange(1.0, 9)
    found = verdicts(write_double, ["skips_the_last", "right", "also_right"], (x, 2 * x))
    assert found == {"skips_the_last": "wrong", "right": "ok", "also_right": "ok"}


def test_returned_results_are_matched_to_updated_arguments_in_their_order():
    def fn(q, k, mode):
        q.mul_(2), k.mul_(3)

    assert verdicts(fn, [0], (torch.ones(4), torch.ones(4)), reference=lambda q, k: (2 * q, 3 * k)) == {0: "ok"}


@pytest.mark.parametrize(("dtype", "status"), [(torch.int8, "ok"), (torch.uint8, "wrong"), (torch.int32, "wrong")])
def test_a_tolerance_covers_no_integers_but_int8(dtype, status):
    x = torch.full((4,), 100, dtype=dtype)
    assert verdicts(lambda x, mode: x + mode, [0, 1], (x,), default={"mode": 0}, tolerance=0.1)[1] == status


@pytest.fixture
def tf32():
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_allowing_tf32_loosens_nothing_that_does_not_use_it(tf32, dtype):
    found = verdicts(lambda x, mode: x + mode, [0, 1e-3], (torch.arange(4, dtype=dtype),), default={"mode": 0})
    assert found == {0: "ok", 1e-3: "wrong"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("default", ["exact", "rounds"])
def test_rounding_to_tf32_passes_on_either_side(tf32, device, default):
    def square(x, mode):
        if mode == "exact":
            return (x.double() @ x.double()).float()
        rounding = 1e-3 * (not x.is_cuda and torch.get_float32_matmul_precision() == "high")  # Most CPUs have no TF32.
        return (x @ x) * (1.1 if mode == "wrong" else 1 + rounding)

    x = torch.randn(256, 256, generator=torch.Generator().manual_seed(0)).to(device)
    frame = tuner.tune(square, {"mode": ["exact", "rounds", "wrong"]}, (x,), default={"mode": default})
    assert frame.set_index("mode")["status"].to_dict() == {"exact": "ok", "rounds": "ok", "wrong": "wrong"}
    assert frame["error"][frame["status"] == "ok"].max() > default_tolerance([torch.float32], [])


def test_one_config_that_uses_tf32_excuses_no_other(tf32):
    def fn(x, mode):
        return x * (1 + 1e-3 * (mode % 2 or (mode > 0 and torch.get_float32_matmul_precision() == "high")))

    found = verdicts(fn, list(range(6)), (torch.arange(4.0),), default={"mode": 0})
    assert found == {mode: "wrong" if mode % 2 else "ok" for mode in range(6)}


def cached_double(dtype, device):
    cache = {}

    def fn(x, mode):
        if not cache:
            cache.update(out=torch.empty_like(x), table=torch.arange(4, dtype=dtype, device=device))
        write_double(x, cache["out"], mode)
        return cache["out"], cache["table"]

    return fn


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64])
@pytest.mark.parametrize("judge", ["reference", "default", "majority"])
def test_an_output_from_a_cache_hides_nothing_and_a_cached_constant_is_spared(device, dtype, judge):
    options = {
        "reference": {"reference": lambda x: (2 * x, torch.arange(4, dtype=x.dtype))},
        "default": {"default": {"mode": "right"}},
        "majority": {},
    }
    x, modes = torch.arange(1, 9, dtype=dtype, device=device), ["right", "skips_the_last", "still_right"]
    found = verdicts(cached_double(dtype, device), modes, (x,), **options[judge])
    assert found == {"right": "ok", "skips_the_last": "wrong", "still_right": "ok"}


def test_a_config_that_first_passes_on_a_cached_answer_does_not_win():
    cache = {}

    def fn(x, mode):
        if not cache:
            cache["out"] = 2 * x
        write_double(x, cache["out"], mode)
        return cache["out"], cache["out"]

    for modes in (["right", "skips_the_last"], ["skips_the_last", "right"]):
        found = verdicts(fn, modes, (torch.arange(1.0, 9),), reference=lambda x: (2 * x, 2 * x))
        assert found == {"right": "ok", "skips_the_last": "wrong"}


@pytest.mark.parametrize("device", DEVICES)
def test_cached_indices_and_padding_are_spared(device):
    cache = {}

    def fn(x, mode):
        if not cache:
            cache.update(order=torch.arange(7, device=device).flip(0), padded=x.new_zeros(12))
        if not 0 <= cache["order"].min() <= cache["order"].max() < 7:
            os._exit(1)  # As a kernel's gather would.
        if mode == "clears":
            cache["padded"].zero_()
        write_double(x[cache["order"]], cache["padded"][:7], mode)
        return cache["padded"], cache["order"]

    x, modes = torch.arange(1.0, 8, device=device), ["clears", "right", "skips_the_last"]
    found = verdicts(fn, modes, (x,), default={"mode": "clears"})
    assert found == {"clears": "ok", "right": "ok", "skips_the_last": "wrong"}


def test_a_result_that_is_all_nan_is_not_called_verified(caplog):
    frame = tuner.tune(lambda x, mode: x.log(), {"mode": [0]}, (-torch.ones(3),), reference=lambda x: x.double().log())
    assert frame["reference"].tolist() == [""] and "only NaN" in caplog.text


def test_nan_and_infinity_must_be_in_the_same_places():
    target = Target(torch.tensor([math.nan, math.inf, 1.0]))
    assert target.error(torch.tensor([math.nan, math.inf, 1.0])) == 0
    assert target.error(torch.tensor([0.0, math.inf, 1.0])) == math.inf
    assert target.error(torch.tensor([math.nan, -math.inf, 1.0])) == math.inf


def test_large_integers_are_compared_exactly():
    assert Target(torch.tensor([2**60])).error(torch.tensor([2**60 + 1])) > 0


@pytest.mark.parametrize("fn", [lambda x, w, mode: (2 * x, w), lambda x, w, mode: x.clamp_(min=0)])
def test_an_input_that_is_passed_through_is_not_taken_for_an_output(fn):
    assert verdicts(fn, [0, 1], (torch.ones(3), torch.ones(3)), default={"mode": 0}) == {0: "ok", 1: "ok"}


def test_gradients_are_results():
    found = verdicts(
        lambda x, mode: (x * mode).sum().backward(), [1, 2], (torch.ones(3, requires_grad=True),), default={"mode": 1}
    )
    assert found == {1: "ok", 2: "wrong"}


def test_a_coarser_type_does_not_buy_a_looser_tolerance():
    found = verdicts(
        lambda x, mode: (x / 3).to(getattr(torch, mode)),
        ["float32", "bfloat16"],
        (torch.ones(3),),
        default={"mode": "float32"},
    )
    assert found == {"float32": "ok", "bfloat16": "wrong"}


def test_random_results_are_compared_under_one_seed():
    assert verdicts(lambda x, mode: torch.rand_like(x), [0], (torch.ones(3),), reference=torch.rand_like) == {0: "ok"}


def test_a_write_to_a_numpy_argument_cannot_pass_unseen():
    def fn(array, mode):
        if mode:
            array[0] = 5
        return array.sum()

    assert verdicts(fn, [0, 1], (torch.ones(3).numpy(),), default={"mode": 0}) == {0: "ok", 1: "raised"}


def test_a_reference_that_forgets_its_result_is_refused():
    with pytest.raises(tuner.TunerError, match="make it return its result"):
        verdicts(lambda x, mode: x * mode, [1], (torch.ones(3),), reference=lambda x: None)
