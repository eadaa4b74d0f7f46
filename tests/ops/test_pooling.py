import json

import pytest
import torch
from torch.nn import functional

from tuner import Space, TunerError, Workload
from tuner.ops.pooling import CK_TILE_RULES, OP
from tuner.ops.pooling.reference import inputs, reference
from tuner.ops.pooling.tiles import LAYOUT_RULES, TILE_PARAMETERS, tile_layout
from tuner.space.archs import get_arch

SM90 = get_arch("sm90")
SMALL = {"shape": [2, 4, 9, 11], "window": 3, "stride": 2, "padding": 1}


def tile(*values):
    return dict(zip(TILE_PARAMETERS, values, strict=True))


def failed_rule(rules, warp_size):
    space = Space({name: [1] for name in TILE_PARAMETERS}, rules, {"warp_size": warp_size})
    return lambda config: getattr(space.why(config), "rule", None)


@pytest.mark.parametrize(("warp_size", "key", "expressible"), [(64, "rule", 752), (32, "rule_w32", 1059)])
def test_rules_agree_with_ck_on_every_golden_tile(shared_data, warp_size, key, expressible):
    rows = [json.loads(line) for line in (shared_data / "ck_rules.jsonl").read_text().splitlines()]
    by_ck, by_all = failed_rule(CK_TILE_RULES, warp_size), failed_rule(CK_TILE_RULES | LAYOUT_RULES, warp_size)
    assert [by_ck(row["cfg"]) for row in rows] == [row[key] for row in rows]
    assert sum(by_all(row["cfg"]) is None for row in rows) == expressible


@pytest.mark.parametrize(
    ("config", "rule"),
    [
        (tile(256, 1, 2, 1, 128, 1, 2, 1), None),
        (tile(256, 1, 2, 1, 128, 1, 0, 1), "positive"),
        (tile(256, 1, 2, 1, 128, 1, 3, 1), "thread_div_m"),
        (tile(256, 1, 2, 1, 128, 1, 2, 2), "thread_div_n"),
        (tile(256, 1, 2, 1, 128, 1, 8, 1), "lane_multiple"),
        (tile(256, 1, 4, 1, 128, 1, 2, 1), "block_div_m"),
        (tile(256, 1, 2, 2, 128, 1, 2, 1), "block_div_n"),
        (tile(4096, 1, 32, 1, 128, 1, 2, 1), "block_size"),
        (tile(128, 128, 1, 1, 128, 128, 1, 1), "lanes_fill_warp"),
        (tile(384, 1, 1, 1, 128, 1, 2, 1), "block_pow2"),
        (tile(2**21, 1, 1, 1, 128, 1, 2, 1), "block_elements"),
    ],
)
def test_each_rule_rejects_its_own_fault(config, rule):
    assert failed_rule(CK_TILE_RULES | LAYOUT_RULES, 64)(config) == rule


def test_the_axis_with_more_threads_is_scaled_to_fit_the_warp():
    assert [tile_layout(tile(256, 4, 1, 1, 256, 4, 2, 1), size).lanes for size in (64, 32)] == [(16, 4), (8, 4)]
    assert [tile_layout(tile(8, 8, 1, 1, 8, 8, 1, 1), size).lanes for size in (64, 32)] == [(8, 8), (8, 4)]


def test_ck_order_lists_only_the_tiles_where_the_order_matters():
    space = OP.variants[2].space_for(Workload("w", SMALL), SM90)
    assert space.why(tile(1024, 1, 4, 1, 256, 1, 8, 1)).rule == "order_matters"
    assert space.why(tile(1024, 2, 4, 1, 256, 2, 8, 1)) is None


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
@pytest.mark.parametrize("rank", [2, 3])
def test_the_reference_agrees_with_torch(layout, rank):
    options = SMALL | {"shape": [2, 4, 9, 11, 8][: 2 + rank], "layout": layout, "dtype": "float32"}
    x, pooling = inputs(Workload("max", options | {"output_index": True, "dilation": 2}), "cpu")
    assert 0 < x.isnan().sum() < x.numel() / 50
    expected = getattr(functional, f"max_pool{rank}d")(x, 3, 2, 1, 2, return_indices=True)
    torch.testing.assert_close(reference(x, pooling), expected, rtol=0, atol=0, equal_nan=True)
    x, pooling = inputs(Workload("avg", options | {"reduce_op": "avg", "propagate_nan": False}), "cpu")
    torch.testing.assert_close(reference(x, pooling), getattr(functional, f"avg_pool{rank}d")(x.double(), 3, 2, 1))


def test_expand_spells_every_option_out_once():
    [workload] = OP.expand(Workload("w", {"shape": [1, 2, 8, 8], "window": 2, "padding": [1, [0, 1]], "dtype": "bf16"}))
    assert workload.options == {
        "shape": [1, 2, 8, 8],
        "window": [2, 2],
        "stride": [2, 2],
        "padding": [[1, 1], [0, 1]],
        "dilation": [1, 1],
        "reduce_op": "max",
        "output_index": False,
        "propagate_nan": True,
        "dtype": "bfloat16",
        "layout": "channels_last",
    }
    assert OP.expand(workload) == [workload]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (SMALL | {"strides": 2}, "unknown key 'strides'; did you mean 'stride'"),
        ({"window": 2}, r"shape is missing; write \[N, C, H, W\]"),
        (SMALL | {"shape": [9, 9]}, r"shape is \[9, 9\]"),
        (SMALL | {"dtype": "int8"}, "dtype is 'int8'; write one of 'float16'"),
        (SMALL | {"stride": 0}, "stride is 0; write a whole number above 0"),
        (SMALL | {"window": [3, 3, 3]}, "has 2 pooled axes"),
        (SMALL | {"window": 12}, "along H, the window spans 12 but the padded input only 11"),
        (SMALL | {"padding": [0, [3, 0]]}, "along W, padding .* no input in it"),
    ],
)
def test_a_mistake_names_the_workload_the_value_and_the_fix(options, message):
    with pytest.raises(TunerError, match=f"pooling workload 'w': .*{message}"):
        OP.expand(Workload("w", options))


def test_only_a_sum_has_no_index():
    def rule(reduce_op):
        return getattr(
            OP.why(Workload("w", SMALL | {"reduce_op": reduce_op, "output_index": True}), SM90), "rule", None
        )

    assert [rule(each) for each in ("max", "min", "avg", "sum")] == [None, None, *["index_needs_max_or_min"] * 2]
