"""Times the public scale-factor functions beside the floor, eager Torch and Inductor, in CUDA graphs.

python scripts/bench_scale_factors.py [--inductor small|all|none] [CASE...]

The peers do not check that a scale is a power of two, and ours does. Cases marked * have no shipped winner of their
own.
"""

import argparse
import functools

import torch
from gpu_bench import eager_us, graph_us, inductor, side_by_side
from torch.nn.functional import pad

from tuner.measure.compare import leaves
from tuner.ops import scale_factors as ours


def mn_major(sf):
    rows = sf.shape[-2]
    return pad(sf.mT, (0, -rows % 4)).contiguous().mT[..., :rows, :]


def words(sf):
    exponents = (sf.view(torch.int32) >> 23).unflatten(-1, (-1, 4))
    return exponents[..., 0] | exponents[..., 1] << 8 | exponents[..., 2] << 16 | exponents[..., 3] << 24


def swizzled(sf):
    return sf.view(-1, 4, 32, sf.shape[1] // 4, 4).permute(0, 3, 2, 1, 4).flatten()


def preshuffled(sf, size):
    split, order = ((2, 16, -1, 2, 4), (0, 3, 5, 2, 4, 1)) if size == 16 else ((32, -1, 4, 2), (0, 2, 4, 1, 3))
    return sf.view(len(sf) // 32, *split).permute(order).reshape(len(sf) // 32, -1)


def quantized(x, gran_mn, gran_k, lay_out, rounds=False):
    blocks = x.float().view(-1, gran_mn, x.shape[1] // gran_k, gran_k)
    sf = blocks.abs().amax((1, 3), keepdim=True).clamp(min=1e-4) / 448
    if rounds:
        sf = ((sf.view(torch.int32) + 0x7FFFFF) & 0x7F800000).view(torch.float32)
    return (blocks * (1 / sf)).to(torch.float8_e4m3fn).view(x.shape), lay_out(sf[:, 0, :, 0])


def scales(*shape):
    return lambda: (torch.randint(1, 255, shape, dtype=torch.int32, device="cuda") << 23).view(torch.float32)


def scale_bytes(*shape):
    return lambda: torch.randint(0, 255, shape, dtype=torch.uint8, device="cuda")


def operand(*shape):
    return lambda: torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def required(arch):
    return lambda sf: ours.transform_sf_into_required_layout(sf, len(sf), sf.shape[1] * 128, (1, 128), arch=arch)


@functools.cache
def on_gpu(ks):
    return torch.tensor(ks, dtype=torch.int32, device="cuda")


KS = (8064, 8320, 0, 16384, 7680, 8704, 8192, 8192)
FEWER_KS = (1152, 0, 896, 2048)
TO_MN_MAJOR = required("sm90"), mn_major
TO_PACKED = required("sm100"), lambda sf: mn_major(words(sf))
TO_K_GROUPED = (
    lambda sf: ours.transform_k_grouped_sf_into_required_layout(sf, KS, on_gpu(KS), (1, 1, 128), arch="sm100"),
    None,
)
SWIZZLE = ours.swizzle_128x4, swizzled
CDNA4 = {
    size: (lambda sf, n=size: ours.preshuffle_cdna4(sf, n), lambda sf, n=size: preshuffled(sf, n)) for size in (16, 32)
}
PER_TOKEN = lambda x: ours.quantize(x, layout="mn_major"), lambda x: quantized(x, 1, 128, mn_major)
PER_BLOCK = lambda x: ours.quantize(x, "per_block"), lambda x: quantized(x, 128, 128, torch.Tensor.contiguous)
PACKED = lambda x: ours.quantize(x, layout="packed_ue8m0"), lambda x: quantized(x, 1, 128, TO_PACKED[1], True)
MX = (
    lambda x: ours.quantize(x, "mx", layout="swizzle_128x4"),
    lambda x: quantized(x, 1, 32, lambda sf: swizzled((sf.view(torch.int32) >> 23).to(torch.uint8)), True),
)
MX_CDNA4 = lambda x: ours.quantize(x, "mx", layout="cdna4_16"), None
BY_EXPERT = lambda x: ours.quantize(x, layout="k_grouped", ks=FEWER_KS, ks_tensor=on_gpu(FEWER_KS)), None

CASES = {
    "mn_major 131072x56": (scales(131072, 56), *TO_MN_MAJOR),
    "mn_major 50001x128*": (scales(50001, 128), *TO_MN_MAJOR),
    "mn_major 200000x12*": (scales(200000, 12), *TO_MN_MAJOR),
    "packed 131072x56": (scales(131072, 56), *TO_PACKED),
    "packed 50001x128*": (scales(50001, 128), *TO_PACKED),
    "k_grouped 512x7168": (scales(512, 7168), *TO_K_GROUPED),
    "swizzle 16384x512": (scale_bytes(16384, 512), *SWIZZLE),
    "swizzle 65536x224*": (scale_bytes(65536, 224), *SWIZZLE),
    "cdna4_16 16384x512": (scale_bytes(16384, 512), *CDNA4[16]),
    "cdna4_32 16384x512": (scale_bytes(16384, 512), *CDNA4[32]),
    "per_token 4096x7168": (operand(4096, 7168), *PER_TOKEN),
    "per_token 3001x1536*": (operand(3001, 1536), *PER_TOKEN),
    "per_token_packed 4096x7168*": (operand(4096, 7168), *PACKED),
    "per_block 4096x7168": (operand(4096, 7168), *PER_BLOCK),
    "mx_swizzle 4096x7168": (operand(4096, 7168), *MX),
    "mx_cdna4 4096x7168*": (operand(4096, 7168), *MX_CDNA4),
    "by_expert 4096x7168": (operand(4096, 7168), *BY_EXPERT),
}
SMALL = {
    "mn_major 4096x56": (scales(4096, 56), *TO_MN_MAJOR),
    "mn_major 128x56*": (scales(128, 56), *TO_MN_MAJOR),
    "packed 4097x56": (scales(4097, 56), *TO_PACKED),
    "swizzle 1024x224": (scale_bytes(1024, 224), *SWIZZLE),
    "cdna4_16 1024x224": (scale_bytes(1024, 224), *CDNA4[16]),
    "per_token 16x7168": (operand(16, 7168), *PER_TOKEN),
    "per_token 128x7168": (operand(128, 7168), *PER_TOKEN),
    "mx_swizzle 128x7168*": (operand(128, 7168), *MX),
}


def table_row(name, with_inductor):
    make, own, peer = (CASES | SMALL)[name]
    x = make()
    functions = {"ours": own} | ({"torch": peer} if peer else {})
    functions |= {"inductor": inductor(peer)} if peer and with_inductor else {}
    results, *others = (leaves(fn(x)) for fn in functions.values())
    for other in others:
        for got, wanted in zip(other, results, strict=True):
            # On a GPU the peers multiply by 1 / 448, which moves a few values by one step.
            assert torch.isclose(got.double(), wanted.double(), rtol=1e-6).double().mean() > 0.99, name
    moved_bytes = x.nbytes + sum(each.nbytes for each in results)

    def measure():
        us = graph_us({key: (fn, (x,)) for key, fn in functions.items()}, moved_bytes)
        eager = eager_us({"ours": (own, (x,))})["ours"]
        cells = [f"{us[key]:.2f}" if key in us else "" for key in ("ours", "floor", "torch", "inductor")]
        return f"| {name} | {x.nbytes / 1e6:.1f} | {' | '.join(cells)} | {us['ours'] / us['floor']:.2f} | {eager:.1f} |"

    return measure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="the start of a case's name")
    parser.add_argument("--inductor", choices=["small", "all", "none"], default="small")
    arguments = parser.parse_args()
    names = [name for name in SMALL | CASES if name.startswith(tuple(arguments.cases) or "")]
    compiled = {"small": SMALL, "all": names, "none": ()}[arguments.inductor]
    rows = side_by_side([functools.partial(table_row, name, name in compiled) for name in names])
    header = "| case | input, MB | ours, us | floor | Torch | Inductor | ours / floor | an eager call, us |"
    print(header, *rows, sep="\n")
    return None in rows


if __name__ == "__main__":
    raise SystemExit(main())
