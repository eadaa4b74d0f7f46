import json

import pytest
import torch

from tuner import TensorSpec, TunerError
from tuner.ops import scale_factors
from tuner.ops.scale_factors import restore
from tuner.ops.scale_factors import transform_k_grouped_sf_into_required_layout as k_grouped
from tuner.ops.scale_factors import transform_sf_into_required_layout as transform

TOKEN = (1, 128)
NAN, INF = float("nan"), float("inf")


def strided(values, stride, device, dtype=torch.float32):
    values = torch.as_tensor(values, dtype=dtype)
    return torch.empty_strided(values.shape, stride, dtype=dtype, device=device).copy_(values)


def lengths(ks, device):
    return torch.tensor(ks, dtype=torch.int32, device=device)


@pytest.mark.parametrize("share", range(8))
def test_the_golden_values_shapes_strides_and_refusals(shared_data, share, device):
    def tensor(spec):
        return strided(spec["values"], spec["stride"], device, getattr(torch, spec["dtype"]))

    for case in json.loads((shared_data / "sf_layouts.json").read_text())[share::8]:
        function, args, sf = getattr(scale_factors, case["function"]), case["args"], tensor(case["input"])
        args |= {"ks_tensor": lengths(args["ks"], device)} if "ks" in args else {}
        if "output" in case:
            result, expected = function(sf, **args), tensor(case["output"])
            assert TensorSpec(result) == TensorSpec(expected), args
            assert torch.equal(result, expected), args
        elif "waivable" in case:
            assert function(sf, **args).numel(), args
        else:
            with pytest.raises(TunerError, match=rf"\[{case['error']}\]$"):
                function(sf, **args)


def test_unaligned_rows_do_not_shift_between_rows_or_groups(device):
    sf = torch.arange(1.0, 11, device=device).view(2, 5, 1).repeat(1, 1, 3)
    one, two = transform(sf[0], 5, 384, TOKEN, arch="sm90"), transform(sf, 5, 384, TOKEN, 2, arch="sm90")
    assert (one.stride(), two.stride()) == ((1, 8), (24, 1, 8))
    assert torch.equal(one, sf[0]) and torch.equal(two, sf)


def test_the_tail_along_k_has_a_word_of_its_own(device):
    sf = torch.tensor([[1, 2, 4, 0.5, 8]], device=device)
    words = transform(sf, 1, 640, TOKEN, arch="sm100")
    assert words.tolist() == [[0x7E81807F, 0x82]]
    assert torch.equal(restore(words, "packed_ue8m0", (1, 5)), sf)


def test_padding_is_zero_whatever_the_memory_held_and_is_never_checked(device):
    for _ in range(3):
        torch.full((16,), -1, dtype=torch.int32, device=device)  # The allocator hands this out again.
        words = transform(torch.ones(5, 5, device=device), 5, 640, TOKEN, arch="sm100")
        assert words.tolist() == [[0x7F7F7F7F, 0x7F]] * 5
    gap = words.as_strided((2, 3), (8, 1), 5)
    assert not gap.any()
    gap.fill_(-1)
    assert transform(words, 5, 640, TOKEN, arch="sm100") is words


@pytest.mark.parametrize("scale", [0.75, -1.0, NAN, 0.0, -0.0, INF, 2.0**-128, 1 + 2.0**-23])
def test_an_inexact_scale_is_refused_and_the_next_call_works(scale, device):
    sf = torch.ones(4, 4, device=device)
    sf[3, 1] = scale
    with pytest.raises(TunerError, match=rf"sf has {scale!r} .*\[not_power_of_two\]"):
        transform(sf, 4, 512, TOKEN, arch="sm100")
    with pytest.raises(TunerError, match="not_power_of_two"):
        k_grouped(sf, [384, 128], lengths([384, 128], device), (1, 1, 128), arch="sm100")
    sf[3] = torch.tensor([2.0**-127, 2.0**-126, 2.0**127, 1])
    assert transform(sf, 4, 512, TOKEN, arch="sm100")[3].item() == 0x7FFE0100


@pytest.mark.gpu
def test_in_a_cuda_graph_an_inexact_scale_becomes_the_nan_byte():
    sf, ks, graph = torch.ones(4, 4, device="cuda"), lengths([128, 384], "cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        words = transform(sf, 4, 512, TOKEN, arch="sm100")
        grouped = k_grouped(sf, [128, 384], ks, (1, 1, 128), arch="sm100")
    sf[0, 1] = 0.75
    graph.replay()
    assert (words[0].item(), grouped[0].tolist()) == (0x7F7FFF7F, [0x7F, 0xFF, 0x7F, 0x7F])


@pytest.mark.parametrize(("dtype", "arch"), [(torch.float32, "sm90"), (torch.float32, "sm100"), (torch.int32, "sm100")])
def test_the_stride_of_a_size_1_axis_changes_nothing(dtype, arch, device):
    values = [[2**row] for row in range(8)]
    a, b = (transform(strided(values, (1, last), device, dtype), 8, 128, TOKEN, arch=arch) for last in (1, 8))
    assert torch.equal(a, b) and a.stride() == b.stride() == (1, 8)


def test_one_row_is_not_mistaken_for_aligned_columns(device):
    assert transform(torch.ones(1, 3, device=device), 1, 384, TOKEN, arch="sm90").stride() == (1, 4)
    with pytest.raises(TunerError, match="not_tma_aligned"):
        transform(torch.ones(1, 3, dtype=torch.int32, device=device), 1, 1536, TOKEN, arch="sm100")


def test_empty_groups_and_inputs_take_no_room(device):
    sf, ks = torch.tensor([[1.0] * 4, [4.0] * 4, [4.0] * 4], device=device), [128, 0, 256]
    assert k_grouped(sf, ks, lengths(ks, device), (1, 1, 128), arch="sm100").tolist() == [[0x7F] * 4, [0x8181] * 4]
    for none in ([], [0, 0]):
        assert k_grouped(sf[:0], none, lengths(none, device), (1, 1, 128), arch="sm100").shape == (0, 4)
    empty = torch.ones(0, 2, device=device)
    assert [transform(empty, 0, 256, TOKEN, arch=arch).shape for arch in ("sm90", "sm100")] == [(0, 2), (0, 1)]


def test_other_lengths_with_the_same_totals_are_read_anew(device):
    sf = (2.0 ** torch.arange(5, device=device))[:, None].repeat(1, 4)
    for ks in ([128, 512], [384, 256]):
        words = k_grouped(sf, ks, lengths(ks, device), (1, 1, 128), arch="sm100")
        assert torch.equal(restore(words, "k_grouped", (4, 5), ks=ks), sf.t())


def test_later_additions(device):
    sf = torch.tensor([[1.0, 2], [4, 8], [16, 32]], device=device)
    words = transform(sf, 130, 64, (1, 48, 32), arch="sm_103a")
    assert torch.equal(restore(words, "packed_ue8m0", (130, 2)), sf.repeat_interleave(48, 0)[:130])
    transposed = sf.t()
    assert transform(transposed, 256, 384, (128, 128), arch="sm90") is transposed
    row = strided([[1, 2]], (7, 4), device, torch.int32)
    assert transform(row, 1, 256, (1, 32), arch="sm100") is row
    packed = torch.ones(3, 4, dtype=torch.int32, device=device)
    assert k_grouped(packed, [160, 32], lengths([160, 32], device), (1, 1, 32), arch="sm100") is packed


def test_the_present_arch_is_the_default(device):
    major = torch.cuda.get_device_capability()[0] if torch.cuda.is_available() else 9
    if major not in (9, 10):
        pytest.skip("DeepGEMM does not run on this GPU")
    assert transform(torch.ones(4, 4, device=device), 4, 512, TOKEN).shape == (4, 4 if major == 9 else 1)


ONES = torch.ones(2, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: transform(ONES.half(), 2, 512, TOKEN), r"\[dtype\]"),
        (lambda: transform(ONES, 2, 512, TOKEN, 1), r"pass \(1, 2, 4\) \[rank\]"),
        (lambda: transform(ONES[None], 3, 512, TOKEN, 2), r"\[num_groups\]"),
        (lambda: transform(ONES, 3, 512, TOKEN), r"\[shape_mn\]"),
        (lambda: transform(ONES, 2, 513, TOKEN), r"pass \(2, 5\) \[shape_k\]"),
        (lambda: transform(ONES, 2, 512, TOKEN, arch="sm120"), r"\[unknown_transformation\]"),
        (lambda: transform(ONES, 2, 128, (1, 32), None, False, True, arch="sm100"), "packing_needs_cast"),
        (lambda: transform(ONES, 2, 512, TOKEN, arch="hopper"), "unknown arch"),
        (lambda: transform(ONES, 2, 512, (1, 0)), "recipe has"),
        (lambda: transform(ONES[:, ::2], 256, 256, (128, 128), arch="sm90"), r"\[not_contiguous\]"),
        (lambda: transform(ONES.int(), 2, 2048, TOKEN, arch="sm100"), r"\[not_mn_major\]"),
        (lambda: k_grouped(ONES, [256], None, (1, 1, 32), arch="sm90"), r"\[recipe\]"),
        (lambda: k_grouped(ONES, [200], None, (1, 1, 128), arch="sm100"), r"\[k_alignment\]"),
        (lambda: k_grouped(ONES, [256] + [0] * 4096, None, (1, 1, 128), arch="sm100"), r"\[too_many_groups\]"),
        (lambda: k_grouped(ONES, [256], torch.tensor([256]), (1, 1, 128), arch="sm100"), "as torch.int32"),
        (lambda: k_grouped(ONES, [256], lengths([128], "cpu"), (1, 1, 128), arch="sm100"), "a copy of ks"),
    ],
)
def test_a_refusal_names_its_check_and_the_fix(call, message):
    with pytest.raises(TunerError, match=message):
        call()
