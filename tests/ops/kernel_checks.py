"""Seeded checks of every variant on random workloads and configs.

Run as `python kernel_checks.py CHECK DEVICE [ARGUMENT]`, because the interpreter needs a process of its own.
"""

import random
import sys
from pkgutil import resolve_name

import torch

from tuner import TunerError, Workload
from tuner.ops import get_op
from tuner.ops.pooling.tiles import TILE_PARAMETERS
from tuner.space.archs import get_arch

POOLING = get_op("pooling")
ARCH = get_arch("gfx942" if torch.version.hip else "sm90")
KERNELS = [each for each in POOLING.variants if not each.baseline]
KERNELS += [each for each in KERNELS if each.name in ("patch", "row")]  # They have the most cases.
TRAITS = [
    {"reduce_op": reduce_op, "output_index": index, "propagate_nan": nan}
    for reduce_op in ("max", "min", "avg", "sum")
    for index in ((False, True) if reduce_op in ("max", "min") else (False,))
    for nan in (False, True)
]


def random_pooling(rng, traits, variant):
    """A workload that the variant applies to."""
    while True:
        axes = range(rng.choice([1, 2, 2, 2, 3]))
        sizes = [rng.choice([rng.randint(1, 18 - 4 * len(axes)), 8, 48 // len(axes) ** 2]) for _ in axes]
        options = {
            "shape": [rng.randint(1, 2), rng.choice([1, 2, 3, 8, 12]), *sizes],
            "window": rng.choice([[rng.randint(1, 6 - len(axes)) for _ in axes]] * 7 + [sizes]),
            "stride": [rng.choice([1, 1, 2, 2, 3]) for _ in axes],
            "dilation": [rng.choice([1, 1, 1, 1, 2, 3]) for _ in axes],
            "padding": rng.choice([0, 1, [[rng.randint(0, 2), rng.randint(0, 2)] for _ in axes]]),
            "dtype": rng.choice(["float16", "float16", "bfloat16", "float32", "float64"]),
            "layout": rng.choice(["channels_last", "channels_first"]),
            "ceil_mode": rng.random() < 0.3,
            "count_include_pad": rng.random() < 0.5,
            "divisor_override": rng.choice([0, 0, 0, 5]) if traits["reduce_op"] == "avg" else 0,
            "backward": rng.random() < 0.4,
        }
        formats = ["plane", "compact"] if options["backward"] else ["plane", "compact", "tensor"]
        try:
            [workload] = POOLING.expand(Workload("random", options | traits | {"index_format": rng.choice(formats)}))
        except TunerError:
            continue
        if variant.space_for(workload, ARCH):
            return workload


def assert_same(result, expected, tolerance, label):
    results, expected = (each if isinstance(each, tuple) else (each,) for each in (result, expected))
    for got, want in zip(results, expected, strict=True):
        got, want = got.cpu().double(), want.cpu().double()
        torch.testing.assert_close(
            got, want, rtol=tolerance, atol=tolerance, equal_nan=True, msg=lambda text: f"{label}: {text}"
        )


def run_variants(op, workload, args, rng, triton_variants):
    """Each variant's result for a random config of its own space."""
    for variant in op.variants:
        if variant.baseline or variant.name in triton_variants:
            [config] = variant.space_for(workload, ARCH).sample(1, seed=rng.randrange(2**32))
            yield variant, resolve_name(variant.fn)(*args, **config), f"{variant.name} {config} {workload.options}"


def pooling(device, case):
    rng = random.Random(case)
    kernel = KERNELS[case % len(KERNELS)]
    traits = rng.choice([each for each in TRAITS if kernel.name != "separable" or not each["output_index"]])
    workload = random_pooling(rng, traits, kernel)
    args = x, geometry, *indices = resolve_name(POOLING.inputs)(workload, device)
    expected = resolve_name(POOLING.reference)(x.cpu(), geometry, *(each.cpu() for each in indices))
    exact = geometry.selects and not geometry.backward
    tolerance = 0 if exact else torch.finfo(x.dtype).eps * (1 if x.element_size() == 2 else 100)
    assert_same(resolve_name(POOLING.reference)(*args), expected, tolerance, workload)
    for variant, result, label in run_variants(POOLING, workload, args, rng, [kernel.name]):
        if variant.baseline and not (exact and geometry.output_index) and x.element_size() == 2:
            assert_same(result, expected, 8 * tolerance, label)  # Some of torch's kernels sum in half precision.
        else:
            assert_same(result, expected, tolerance, label)
        y = result[0] if isinstance(result, tuple) else result
        assert (y.dtype, y.stride()) == (x.dtype, geometry.strides(tuple(y.shape))), label


def pool(rows, tile, device, dtype=torch.float16, **options):
    x = torch.tensor(rows, dtype=dtype, device=device)[None, None]
    workload = Workload("case", {"shape": list(x.shape), "layout": "channels_first"} | options)
    _, geometry = resolve_name(POOLING.inputs)(workload, "meta")
    result = resolve_name(POOLING.variants[1].fn)(x, geometry, **dict(zip(TILE_PARAMETERS, tile, strict=True)))
    return tuple(each[0, 0] for each in result) if geometry.output_index else result[0, 0]


def pooling_edges(device):
    inf, nan = float("inf"), float("nan")
    whole_window, split_window = (64, 1, 1, 1, 64, 1, 1, 1), (32, 4, 1, 2, 32, 2, 1, 1)
    cases = [
        ([[-inf] * 3] * 3, {"window": 2, "padding": 1}, [[-inf] * 2] * 2, [[0, 1], [3, 4]]),
        ([[1, nan, nan, 5, 9, 2, 9, 4]], {"window": [1, 4]}, [[nan, 9]], [[2, 4]]),
        (
            [[-3, -1, -4, -2, -5, -9]],
            {"window": [1, 3], "stride": 1, "padding": [0, 1], "dilation": [1, 2]},
            [[-1, -3, -1, -4]],
            [[1, 0, 1, 2]],
        ),
    ]
    for tile in (whole_window, split_window):
        for rows, options, values, indices in cases:
            result = pool(rows, tile, device, output_index=True, **options)
            assert_same(result, (torch.tensor(values), torch.tensor(indices)), 0, (tile, rows))
    assert pool([[60000] * 2] * 2, whole_window, device, window=2, reduce_op="avg").item() == 60000
    assert pool([[1] * 32] * 16, split_window, device, torch.bfloat16, window=[16, 32], reduce_op="sum").item() == 512


def pooling_with_a_tap_past_the_window(device):
    """ptxas once turned such a tap's -inf into +inf, where one thread held two columns of packed halves."""
    [workload] = POOLING.expand(Workload("case", {"shape": [32, 512, 20, 20], "window": 5, "stride": 1, "padding": 2}))
    args = resolve_name(POOLING.inputs)(workload, device)
    expected = resolve_name(POOLING.reference)(*args)
    for tile in ((256, 2, 4, 1, 256, 1, 2, 1), (512, 2, 4, 1, 256, 2, 4, 2)):
        result = resolve_name(POOLING.variants[1].fn)(*args, **dict(zip(TILE_PARAMETERS, tile, strict=True)))
        assert_same(result, expected, 0, tile)
    for shape, layout in (([8, 16, 2, 2], "channels_last"), ([8, 16, 2, 3], "channels_first")):
        workload = Workload("case", {"shape": shape, "window": 5, "stride": 3, "padding": 2, "layout": layout})
        args = resolve_name(POOLING.inputs)(workload, device)
        for _, result, label in run_variants(POOLING, workload, args, random.Random(0), ["tile", "team"]):
            assert_same(result, resolve_name(POOLING.reference)(*args), 0, label)


def pooling_backward_with_dilation(device):
    [gather] = (resolve_name(each.fn) for each in POOLING.variants if each.name == "gather")
    for stride, dilation in [(1, 2), (2, 2), (2, 3), (3, 2), (4, 6), (6, 4), (5, 9), (7, 512), (3, 50_002)]:
        options = {"shape": [1, 1, dilation + 40], "window": 2, "stride": stride, "dilation": dilation, "padding": 1}
        args = resolve_name(POOLING.inputs)(Workload("case", options | {"reduce_op": "sum", "backward": True}), device)
        assert_same(gather(*args, elements=8, num_warps=8), resolve_name(POOLING.reference)(*args), 1e-3, options)


def pooling_in_chunks(device):
    options = {"shape": [3, 3, 255, 257], "window": 3, "stride": 1, "reduce_op": "avg", "layout": "channels_first"}
    args = resolve_name(POOLING.inputs)(Workload("case", options), device)
    [separable] = (resolve_name(each.fn) for each in POOLING.variants if each.name == "separable")
    result = separable(*args, length=8, row_length=8, vector=1, chunk_mib=1, num_warps=32)
    assert_same(result, resolve_name(POOLING.reference)(*args), 1e-3, "chunks")


def pooling_past_int32(device):
    workload = Workload("huge", {"shape": [2049, 1, 1024, 1024], "window": 8, "output_index": True})
    x, geometry = resolve_name(POOLING.inputs)(workload, "meta")
    x = torch.zeros_like(x, device=device)
    x[-1, 0, -1, -1] = 5
    tile = dict(zip(TILE_PARAMETERS, (256, 1, 4, 1, 64, 1, 1, 1), strict=True))
    y, indices = resolve_name(POOLING.variants[1].fn)(x, geometry, **tile)
    assert (y[-1, 0, -1, -1].item(), y.count_nonzero().item(), indices[-1, 0, -1, -1].item()) == (5, 1, 2**20 - 1)


def shrunken(device):
    """What a sweep with no GPU checks: the small workload under a config of the full one."""
    rng = random.Random(0)
    full = [(POOLING, {"shape": [8, 64, 32, 56, 56], "window": 3, "stride": 2, "padding": 1, "output_index": True})]
    full += [(POOLING, {"shape": [32, 512, 20, 20], "window": 13, "stride": 1, "padding": 6})]
    for op, options in full:
        [workload] = op.expand(Workload("full", options))
        args = resolve_name(op.inputs)(op.shrink(workload), device)
        assert args[0].numel() < 1000
        for _, result, label in run_variants(op, workload, args, rng, ["tile"]):
            assert_same(result, resolve_name(op.reference)(*args), 0, label)


def many(device):
    for case in range(180):
        pooling(device, case)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
