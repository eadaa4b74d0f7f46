import pytest
import torch

from tuner import TunerError, Workload
from tuner.ops.scale_factors import OP
from tuner.ops.scale_factors.launcher import torch_copy
from tuner.ops.scale_factors.reference import inputs
from tuner.space.archs import get_arch

SIZES = {"mn": 5, "k": 384}


def verdicts(arch, **options):
    """The rule that rejects K-major, MN-major and packed, or None for each that is kept."""
    rejections = [OP.why(each, get_arch(arch)) for each in OP.expand(Workload("w", SIZES | options))]
    return [rejection and rejection.rule for rejection in rejections]


@pytest.mark.parametrize(
    ("arch", "options", "rules"),
    [
        ("sm90", {}, ["k_major_is_per_block", None, "packed_needs_sm100"]),
        ("sm90", {"is_sfa": False}, [None, "mn_major_is_per_row", "packed_needs_sm100"]),
        ("sm100", {}, ["sm100_reads_packed", "sm100_reads_packed", None]),
        ("sm90", {"target": "SM_100", "is_sfa": False}, ["sm100_reads_packed", "sm100_reads_packed", None]),
        ("sm100", {"disable_ue8m0_cast": True}, ["k_major_is_per_block", None, "packing_needs_cast"]),
        ("sm100", {"dtype": "int32", "disable_ue8m0_cast": True}, ["int32_is_packed", "int32_is_packed", None]),
        ("sm80", {}, ["arch"] * 3),
        ("sm80", {"disable_ue8m0_cast": True}, ["k_major_is_per_block", None, "packed_needs_sm100"]),
        ("sm90", {"recipe": [1, 1, 32]}, ["recipe"] * 3),
        ("sm90", {"source": "mn_major"}, ["k_major_is_per_block", "already_laid_out", "packed_needs_sm100"]),
    ],
)
def test_layouts_are_pruned_by_recipe_dtype_and_arch(arch, options, rules):
    assert verdicts(arch, **options) == rules


def test_a_reason_shows_its_values():
    [workload] = OP.expand(Workload("w", SIZES | {"layout": "packed_ue8m0"}))
    assert "sm90" in OP.why(workload, get_arch("sm90")).reason


def test_expand_gives_one_workload_for_each_layout_once():
    workloads = OP.expand(Workload("w", SIZES))
    assert [each.name for each in workloads] == ["w/k_major", "w/mn_major", "w/packed_ue8m0"]
    assert [each.options["source"] for each in workloads] == ["mn_major", "k_major", "k_major"]
    assert OP.concrete(workloads) == workloads


@pytest.mark.parametrize(
    ("options", "shape", "stride"),
    [
        ({"layout": "mn_major"}, (5, 3), (1, 8)),
        ({"layout": "mn_major", "groups": 2}, (2, 5, 3), (24, 1, 8)),
        ({"layout": "mn_major", "mn": 1}, (1, 3), (1, 4)),
        ({"layout": "packed_ue8m0", "k": 640}, (5, 2), (1, 8)),
        ({"layout": "packed_ue8m0", "mn": 130, "is_sfa": False}, (130, 1), (1, 132)),
        ({"layout": "k_major", "mn": 130, "is_sfa": False}, (2, 3), (3, 1)),
    ],
)
def test_results_have_the_strides_that_the_gemm_reads(options, shape, stride):
    result = torch_copy(*inputs(Workload("w", SIZES | options), "cpu"))
    assert (result.shape, result.stride()) == (shape, stride)


def test_inputs_to_pack_include_scales_that_are_not_powers_of_two():
    sf, _ = inputs(Workload("w", {"mn": 64, "k": 7168, "layout": "packed_ue8m0"}), "cpu")
    assert 0 < (torch.frexp(sf).mantissa != 0.5).float().mean() < 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": 2}, "did you mean 'groups'"),
        ({"layout": "packed"}, "layout is 'packed'; write one of 'k_major', 'mn_major', 'packed_ue8m0'"),
        ({"recipe": [1, 128]}, r"write \[gran_m, gran_n, gran_k\]"),
        ({"target": "h100"}, "target: unknown arch 'h100'"),
        ({"mn": 0}, "mn is 0"),
    ],
)
def test_a_mistake_names_the_workload_the_value_and_the_fix(options, message):
    with pytest.raises(TunerError, match=f"scale_factors workload 'w': .*{message}"):
        OP.expand(Workload("w", SIZES | options))
