import pytest
import torch

from tuner import TunerError, Workload
from tuner.ops.scale_factors import LAYOUTS, OP
from tuner.ops.scale_factors.reference import inputs
from tuner.space.archs import get_arch

SIZES = {"mn": 5, "k": 384}


def verdicts(arch, **options):
    """The rule that rejects K-major, MN-major and packed, or None for each that is kept."""
    rejections = [OP.why(each, get_arch(arch)) for each in OP.expand(Workload("w", SIZES | options))]
    return [rejection and rejection.rule for rejection in rejections[:3]]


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


MX = {"mn": 64, "k": 512, "recipe": [1, 1, 32]}


@pytest.mark.parametrize(
    ("arch", "options", "valid"),
    [
        ("sm90", {}, ["mn_major"]),
        ("sm100", {}, ["packed_ue8m0"]),
        ("sm100", MX, ["packed_ue8m0", "swizzle_128x4"]),
        ("sm100", {"recipe": [1, 64, 128], "is_sfa": False}, ["packed_ue8m0"]),
        ("sm120", MX | {"dtype": "uint8"}, ["swizzle_128x4"]),
        ("gfx950", MX | {"quantize": "bfloat16"}, ["cdna4_16", "cdna4_32"]),
        ("gfx950", MX | {"mn": 48}, []),
        ("gfx942", MX, []),
        ("sm90", {"ks": [128, 256]}, ["mn_major"]),
        ("sm100", {"ks": [128, 256], "mn": 8}, ["k_grouped"]),
        ("sm100", {"ks": [128, 256]}, []),
        ("sm80", {"any_reader": True}, ["k_major", "mn_major", "packed_ue8m0", "mn_major_dense", "swizzle_128x4"]),
    ],
)
def test_the_valid_ones_among_all_layouts(arch, options, valid):
    workloads = OP.expand(Workload("w", SIZES | options))
    assert [each.options["layout"] for each in workloads if not OP.why(each, get_arch(arch))] == valid


def test_a_workload_keeps_the_options_that_stores_know_it_by():
    [workload] = OP.expand(Workload("w", SIZES | {"layout": "mn_major"}))
    defaults = {"recipe": [1, 128, 128], "is_sfa": True, "dtype": "float32", "groups": None, "target": None}
    assert workload.options == SIZES | defaults | {
        "disable_ue8m0_cast": False,
        "source": "k_major",
        "layout": "mn_major",
    }


def test_a_reason_shows_its_values():
    [workload] = OP.expand(Workload("w", SIZES | {"layout": "packed_ue8m0"}))
    assert "sm90" in OP.why(workload, get_arch("sm90")).reason


def test_expand_gives_one_workload_for_each_layout_once():
    workloads = OP.expand(Workload("w", SIZES))
    assert [each.name for each in workloads] == [f"w/{name}" for name in LAYOUTS]
    assert [each.options["source"] for each in workloads[:3]] == ["mn_major", "k_major", "k_major"]
    assert OP.concrete(workloads) == workloads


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
        ({"ks": [128, 128]}, "write k = 256"),
        ({"ks": [384], "groups": 2}, "both ks and groups"),
        ({"ue8m0": True}, "add quantize"),
        ({"quantize": "float16", "dtype": "int32"}, "remove dtype"),
        ({"quantize": "float16", "recipe": [1, 1, 96]}, "powers of two"),
        ({"quantize": "float16", "ks": [64, 320]}, "span two groups"),
    ],
)
def test_a_mistake_names_the_workload_the_value_and_the_fix(options, message):
    with pytest.raises(TunerError, match=f"scale_factors workload 'w': .*{message}"):
        OP.expand(Workload("w", SIZES | options))


def test_dtypes_may_have_their_short_names():
    short, long = (
        OP.concrete([Workload("w", {"mn": 4, "k": 128, "quantize": operand, "dtype": dtype})])
        for operand, dtype in (("bf16", "fp32"), ("bfloat16", "float32"))
    )
    assert short == long
