"""Every variant against the reference, under any config of its space."""

import random
from pkgutil import resolve_name

import pytest
import torch

from tuner import Workload
from tuner.measure import triton_api
from tuner.ops.scale_factors import LAYOUTS, OP, quantize, swizzle_128x4
from tuner.ops.scale_factors.launcher import fused
from tuner.ops.scale_factors.problems import Quantization
from tuner.ops.scale_factors.reference import inputs, reference
from tuner.space.archs import get_arch

ARCH = get_arch("sm90")


def check(workload, device, seed, full=None):
    args = inputs(workload, device)
    expected = reference(*args)
    for variant in OP.variants:
        if (space := variant.space_for(full or workload, ARCH)) is not None:
            small = [each for each in space if each.get("block_mn", 0) * each.get("block_k", 0) <= 2**15]
            config = random.Random(seed).choice(small)
            result = resolve_name(variant.fn)(*args, **config)
            pairs = zip(result, expected, strict=True) if isinstance(result, tuple) else [(result, expected)]
            for got, wanted in pairs:
                assert got.dtype == wanted.dtype
                assert torch.equal(got.double(), wanted.double()), (variant.name, config, workload.options)


def random_workload(rng, layout, quantizes):
    while True:
        gran_k = rng.choice([32, 128])
        ks = [gran_k * rng.randint(0, 6) for _ in range(rng.choice([2, 5]))] + [gran_k]
        options = {"mn": rng.choice([1, 5, 32, 131, 160]), "k": gran_k * rng.choice([1, 5, 8, 24]) - rng.choice([0, 7])}
        options |= {"ks": ks, "k": sum(ks)} if layout == "k_grouped" else {"groups": rng.choice([None, 1, 2])}
        options |= {"recipe": [rng.choice([1, 1, 16, 128]), 1, gran_k], "source": rng.choice(["k_major", "mn_major"])}
        if quantizes:
            options |= {"quantize": rng.choice(["bfloat16", "float16", "float32"]), "ue8m0": rng.random() < 0.5}
        else:
            options["dtype"] = rng.choice(["float32", "float32", "uint8", "int32"])
        [workload] = OP.expand(Workload("random", options | {"layout": layout, "any_reader": True}))
        if OP.why(workload, ARCH) is None and inputs(workload, "meta")[0].numel() < 30_000:
            return workload


@pytest.mark.parametrize(("seed", "quantizes"), [(0, False), (1, False), (2, False), (3, False), (4, True), (5, True)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_random_workloads(layout, seed, quantizes, kernel_device, poisoned):
    check(random_workload(random.Random(f"{layout}{seed}"), layout, quantizes), kernel_device, seed)


@pytest.mark.parametrize("quantize", [None, "bfloat16"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_what_a_sweep_with_no_gpu_checks(layout, quantize, kernel_device):
    options = {"mn": 131072, "k": 7168, "layout": layout, "quantize": quantize, "any_reader": True}
    [full] = OP.expand(Workload("full", options | ({"ks": [1024] * 7} if layout == "k_grouped" else {"groups": 8})))
    [small] = OP.expand(OP.shrink(full))
    assert OP.why(small, ARCH) is None
    check(small, kernel_device, 0, full)


def test_more_rows_of_blocks_than_one_axis_of_a_grid_holds(kernel_device, monkeypatch):
    monkeypatch.setattr("tuner.ops.scale_factors.launcher._LONGEST_GRID_AXIS", 4)
    x = torch.randn(3, 5, 128, device=kernel_device)
    problem = Quantization(1, 128, LAYOUTS["k_major"])
    assert torch.equal(fused(x, problem, block_mn=2, block_k=128, num_warps=1)[1], reference(x, problem)[1])
    assert torch.equal(fused(x[0], problem, block_mn=1, block_k=128, num_warps=1)[1], reference(x[0], problem)[1])


def test_a_public_call_is_one_kernel(kernel_device):
    if kernel_device == "cuda":
        pytest.skip("a plan on a GPU goes around Triton's launch path")
    launches = []
    with triton_api.intercept(lambda launch, proceed: launches.append(launch.kernel.fn.__name__) or proceed()):
        quantize(torch.ones(3, 128), "mx", layout="swizzle_128x4")
        swizzle_128x4(torch.ones(3, 5, dtype=torch.uint8))
    assert launches == ["quantize", "lay_out"]
