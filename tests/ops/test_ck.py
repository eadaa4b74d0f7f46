import json

import pytest

from tuner import TunerError
from tuner.ops.pooling import OP
from tuner.ops.pooling.ck import is_ck_config, read_ck_config
from tuner.space.archs import get_arch

WAVE64, WAVE32 = get_arch("gfx942"), get_arch("sm90")
PROBLEM = {"N": 2, "C": 8, "H": 9, "W": 7, "Y": 3, "X": 2, "stride_h": 2, "pad_w_right": 1, "_comment": "ignored"}


def test_counts_match_ck(shared_data):
    folder = shared_data / "ck_configs"
    for name, counts in json.loads((folder / "counts.json").read_text()).items():
        document = json.loads((folder / name).read_text())
        assert is_ck_config(document)
        config = read_ck_config(document, name)
        traits = config.traits()
        assert (traits.cartesian, traits.size) == (counts["trait_combinations"], counts["valid_traits"])
        for arch, suffix in ((WAVE64, ""), (WAVE32, "_w32")):
            tiles = config.tiles(arch)
            assert (tiles.cartesian, tiles.size) == (counts["tile_combinations"], counts[f"valid_tiles{suffix}"])
            assert tiles.size * traits.size == counts[f"kernels{suffix}"]
            assert {rule: count for rule, count in tiles.rejected.items() if count} == counts[f"rejected{suffix}"]
        if name.startswith("comprehensive"):
            assert (config.kernels(WAVE64), config.kernels(WAVE32), len(config.workloads())) == (18, 26, 90)


def test_what_is_left_out_takes_the_defaults_of_ck():
    config = read_ck_config({"tile_config": {}, "trait_config": {}}, "f.json")
    assert (config.tiles(WAVE64).size, config.traits().rejected) == (10, {"index_needs_max": 8, "pooling_dim": 0})
    assert len(config.workloads()) == 16
    assert list(read_ck_config({"tile_config": {}}, "f.json").traits()) == [
        {"reduce_op": "max", "output_index": True, "propagate_nan": False, "pooling_dim": "2d"}
    ]
    assert not is_ck_config({"ConfigurationSpace": {}})


def test_a_range_includes_both_ends_less_what_it_excludes():
    document = {"tile_config": {"block_m": {"min": 64, "max": 256, "step": 64, "exclude": [192]}}}
    assert read_ck_config(document, "f.json").parameters["block_m"] == [64, 128, 256]


def test_tiles_with_one_layout_are_one_kernel():
    tiles = {"block_m": [128], "block_n": [1], "warp_tile_m": [64, 128, 192], "thread_tile_m": [1]}
    config = read_ck_config({"tile_config": {name: {"values": values} for name, values in tiles.items()}}, "f.json")
    assert (config.tiles(WAVE64).size, config.kernels(WAVE64)) == (3, 1)


def test_traits_and_problems_become_workloads_and_avg_is_a_sum():
    traits = {"reduce_op": ["avg"], "propagate_nan": [False], "pooling_dim": ["2d"]}
    document = {
        "tile_config": {},
        "trait_config": {name: {"values": values} for name, values in traits.items()},
        "test_params": {"problem_sizes_2d": [PROBLEM]},
    }
    [workload] = read_ck_config(document, "f.json").workloads()
    assert workload.name == "sum_noidx_nonan/2x8x9x7_k3x2_s2x1_p0x0x0x1"
    assert (workload.options["reduce_op"], workload.options["padding"]) == ("sum", [[0, 0], [0, 1]])
    assert OP.expand(workload) == [workload]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"trait_confg": {}}, "did you mean 'trait_config'"),
        ({"tile_config": {"blok_m": {"values": [1]}}}, "tile_config: unknown key 'blok_m'; did you mean 'block_m'"),
        ({"tile_config": {"block_m": [64]}}, r"tile_config.block_m: got \[64\]; write a table"),
        ({"tile_config": {"block_m": {"values": ["64"]}}}, "write a list of whole numbers"),
        ({"tile_config": {"block_m": {"values": [1], "max": 2}}}, "keep one of them"),
        ({"tile_config": {"block_m": {"min": 4, "max": 2}}}, "has no values"),
        ({"tile_config": {"block_m": {"min": 1, "max": 2, "step": 0}}}, "step is 0"),
        ({"tile_config": {"block_m": {"min": 1, "max": 10**12}}}, "raise step"),
        ({"trait_config": {"output_index": {"values": ["yes"]}}}, r"write \[true\]"),
        ({"trait_config": {"reduce_op": {"values": ["mean"]}}}, "has 'mean'; choose from max"),
        ({"trait_config": {"pooling_dim": {"values": ["1d"]}}}, "reject every combination"),
        ({"test_params": {"problem_sizes_2d": [PROBLEM | {"Y": 10}]}}, r"problem_sizes_2d\[0\]: along H"),
    ],
)
def test_a_mistake_names_its_place(sections, message):
    with pytest.raises(TunerError, match=f"^f.json.*{message}"):
        read_ck_config({"tile_config": {}} | sections, "f.json").workloads()
