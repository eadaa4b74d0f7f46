import pytest

from tuner import Space, TensorSpec, TunerError
from tuner.space import triton_rules as rules
from tuner.space.archs import get_arch
from tuner.space.triton_rules import Blocked, TensorType


def verdict(named, arch="sm90", **config):
    space = Space({name: [value] for name, value in config.items()}, named, get_arch(arch).constants())
    rejection = space.why(config)
    return rejection and rejection.rule


@pytest.mark.parametrize(
    ("m", "n", "rule"),
    [(1024, 511, None), (2048, 511, "acc_elements"), (3000, 511, "acc_elements"), (48, 1, "acc_pow2")],
)
def test_a_tensor_takes_names_expressions_and_ints(m, n, rule):
    assert verdict(rules.tensor("acc", ["M", "N + 1", 2]), M=m, N=n) == rule


def test_the_thread_limit_follows_the_warp_size():
    def allowed(arch):
        space = Space({"num_warps": range(1, 65)}, rules.thread_limit(), get_arch(arch).constants())
        return [config["num_warps"] for config in space]

    assert allowed("sm90") == [1, 2, 4, 8, 16, 32]
    assert allowed("gfx942") == [1, 2, 4, 8, 16]


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        ({}, None),
        ({"vector": 3}, "tile_pow2"),
        ({"first": 0}, "tile_order"),
        ({"lanes": 16}, "tile_lanes"),
        ({"lanes": 16, "arch": "gfx942"}, None),
        ({"warps": 2}, "tile_warps"),
    ],
)
def test_a_blocked_layout(change, rule):
    layout = Blocked(["vector", 1], ["lanes", 4], ["warps", 1], ["first", 0])
    named = rules.blocked_layout("tile", layout, shape=[16, 16], num_warps=4)
    assert verdict(named, **{"vector": 2, "lanes": 8, "warps": 4, "first": 1} | change) == rule


@pytest.mark.parametrize(
    ("change", "rule"),
    [({}, None), ({"N": 32}, "acc_shape"), ({"dtype": "fp16"}, "acc_dtype"), ({"vector": 2}, "acc_encoding")],
)
def test_tensors_that_meet(change, rule):
    named = rules.equivalent_types(
        "acc",
        TensorType([64], "'fp32'", Blocked([1], [32], [4], [0])),
        TensorType([64]),
        TensorType(["N"], "dtype", Blocked(["vector"], [32], [4], [0])),
    )
    assert verdict(named, **{"N": 64, "dtype": "fp32", "vector": 1} | change) == rule


def test_the_least_k_of_a_dot():
    def least(arch, bits):
        return Space({"K": [1, 8, 16, 32]}, rules.dot("K", bits=bits), get_arch(arch).constants())[0]["K"]

    assert [least("sm90", 16), least("sm90", 8), least("gfx942", 16)] == [16, 32, 1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rules.tensor("x", "BLOCK"), r"write \['BLOCK'\]"),
        (lambda: rules.same_shape("store", ["M"], ["M", "N"]), "differ in rank"),
        (lambda: Blocked([1, 1], [32], [4], [0]), "differ in length"),
        (lambda: rules.blocked_layout("x", Blocked([1], [32], [4], [0]), shape=["M", "N"]), "has 1 axes"),
    ],
)
def test_a_mistake_in_the_description_is_refused(make, message):
    with pytest.raises(TunerError, match=message):
        make()


@pytest.mark.parametrize(
    ("change", "rule"),
    [({}, None), ({"dtype": "float16"}, None), ({"dtype": "bf16"}, "acc_dtype"), ({"N": 32}, "acc_shape")],
)
def test_a_workload_s_tensor_stands_for_a_type(change, rule):
    spec = TensorSpec(element="float16", shape=(16, 64), order="row_major")
    named = rules.tensor("x", spec) | rules.equivalent_types("acc", spec, TensorType([16, "N"], "dtype"), spec)
    assert verdict(named, **{"N": 64, "dtype": "fp16"} | change) == rule


@pytest.mark.parametrize(
    ("order", "block", "rule"),
    [
        ((24, 1), 8, None),
        ((20, 1), 8, "a_strides"),
        ("column_major", 8, "a_strides"),
        ((24, 1), 4, "a_row_bytes"),
        ((24, 1), 12, "a_pow2"),
    ],
)
def test_what_tma_asks_of_a_tensor_and_its_block(order, block, rule):
    spec = TensorSpec(element="bf16", shape=(8, 20), order=order)
    assert verdict(rules.descriptor("a", spec, [8, "K"]), K=block) == rule
