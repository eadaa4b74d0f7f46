"""Checks of the GEMM and of the attention example that need a process of their own.

Run as `python gemm_checks.py CHECK [DEVICE]`: the interpreter and the stub driver both stay for a process's life.
"""

import functools
import itertools
import runpy
import sys
from pathlib import Path

import torch

from tuner import Workload
from tuner.measure import triton_api
from tuner.ops.gemm import fp8_gemm, fp8_linear, preferred_layout
from tuner.ops.gemm.launcher import plain
from tuner.ops.gemm.reference import inputs, reference
from tuner.ops.gemm.space import untuned_plain
from tuner.ops.scale_factors import quantize
from tuner.space.archs import ARCHS

HERE = Path(__file__).parent
PARAMETERS = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M", "num_warps", "num_stages")
GEMMS = [
    ((1, 1, 1), (16, 32, 64, 1, 4, 2)),
    ((64, 128, 256), (64, 128, 128, 32, 4, 3)),
    ((70, 136, 176), (16, 64, 64, 2, 4, 2)),  # The last band of tiles is short.
    ((19, 300, 131), (64, 256, 128, 16, 8, 2)),  # A tile spans two blocks of weight scales.
]
ATTENTIONS = [(1, 32, 16, False), (128, 64, 32, True), (150, 32, 64, True), (97, 64, 64, False)]
TUNED_PARAMETERS = ("block_m", "block_n", "block_k", "swap", "split_k", "stages", "look_ahead", "take_turns")
TUNED = [
    ((1, 1, 16), (64, 16, 512, False, 1, 2, True, False)),
    ((2200, 4360, 400), (128, 256, 128, False, 1, 4, True, True)),  # Several tiles a program, and a short band.
    ((1000, 5001, 656), (192, 128, 128, False, 1, 2, True, True)),  # Rows of the result that TMA cannot store.
    ((300, 1000, 1168), (128, 192, 128, False, 1, 3, False, True)),  # Tiles that start inside a block of scales.
    ((7, 2051, 1152), (8, 64, 256, True, 1, 4, True, False)),
    ((45, 20000, 1152), (32, 128, 256, True, 1, 3, False, False)),
    ((13, 264, 2944), (16, 64, 256, True, 16, 4, False, False)),
    ((70, 131, 2944), (64, 64, 256, False, 4, 4, True, False)),  # The last split is short, and so is its last step.
]


def gemm_inputs(size, device, **options):
    return inputs(Workload("case", dict(zip("mnk", size, strict=True)) | options), device)


def tuned_gemm(args, values, layout):
    from tuner.ops.gemm.hopper_launcher import tuned

    return tuned(*args, **dict(zip(TUNED_PARAMETERS, values, strict=True)), scale_layout=layout)


def gemm(args, values, layout):
    return plain(*args, **dict(zip(PARAMETERS, values, strict=True)), scale_layout=layout)


def attention_example():
    return runpy.run_path(str(HERE.parents[1] / "examples/attention.py"))


def assert_close(result, expected, tolerance):
    torch.testing.assert_close(result.float(), expected, rtol=tolerance, atol=tolerance * expected.abs().mean().item())


def gemm_results(device):
    for size, values in GEMMS:
        for layout, unused in (("k_major", -1), ("mn_major", -2)):
            args = gemm_inputs(size, device)
            expected = reference(*args)
            if size[2] > 128:  # One column of scales is in both layouts.
                args[unused].fill_(torch.nan)
            result = gemm(args, values, layout)
            assert result.dtype == torch.bfloat16
            assert_close(result, expected, 2e-2)


def conversions(device):
    """However the activations arrive, and whichever layout the config reads."""
    for given in ("k_major", "mn_major", "packed_ue8m0", "bf16"):
        args = gemm_inputs((19, 136, 656), device, given=given, ue8m0=given == "packed_ue8m0")
        for layout in ("k_major", "mn_major"):
            assert_close(gemm(args, (32, 128, 128, 1, 4, 2), layout), reference(*args), 2e-2)


def tuned_results(device):
    for number, (size, values) in enumerate(TUNED):
        args = gemm_inputs(size, device, ue8m0=True)
        layouts = ["k_major", "mn_major", "packed_ue8m0"][: 3 if number in (1, 4) else 2]
        first, *others = (tuned_gemm(args, values, layout) for layout in layouts * 3)
        assert_close(first, reference(*args), 2e-2)
        assert all(torch.equal(first, other) for other in others), "the sums have one order"

    size, values = TUNED[4]
    a, b, sfb, _, packed = gemm_inputs(size, device, given="packed_ue8m0", ue8m0=True)
    packed[3, 1] |= 255 << 8
    is_nan = tuned_gemm((a, b, sfb, True, packed), values, "packed_ue8m0").isnan()
    assert is_nan[3].all() and is_nan.sum() == size[1]


def function_results(device):
    sizes = [(5, 136, 656), (20, 144, 512)]
    for size in sizes if device == "cpu" else [*sizes, (1, 2112, 7168), (700, 3001, 1024)]:
        a, b, sfb, _, *held = args = gemm_inputs(size, device, ue8m0=True)
        expected = reference(*args)
        for sfa in (*held, held[0].t().contiguous().t(), shifted(held[0]), held[2].contiguous()):
            for _ in range(2):  # The second call finds a plan.
                assert_close(fp8_gemm(a, b, sfa, sfb), expected, 2e-2)
        assert_close(fp8_gemm(shifted(a), b.t().contiguous().t(), held[0], shifted(sfb)), expected, 2e-2)

        x = torch.randn(1, size[0], size[2], dtype=torch.bfloat16, device=device)
        for ue8m0 in (False, True):
            q, sfa = quantize(x[0], layout=preferred_layout(*size, ue8m0=ue8m0, device=device), ue8m0=ue8m0)
            expected = reference(x[0], b, sfb, ue8m0)
            assert_close(fp8_gemm(q, b, sfa, sfb), expected, 2e-2)
            assert_close(fp8_linear(x, b, sfb, ue8m0=ue8m0), expected[None], 2e-2)


def shifted(tensor):
    """A copy that is not aligned to 16 bytes."""
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


def chained_in_a_graph(device):
    """Each kernel may start before the last has ended, and must still read what that one wrote."""
    _, b, sfb, _ = gemm_inputs((1, 2048, 2048), device, given="bf16")
    sfb /= 32
    x = torch.randn(64, 2048, dtype=torch.bfloat16, device=device)

    def layers(x, between):
        for _ in range(8):
            x = fp8_linear(x, b, sfb)
            between()
        return x

    layers(x, lambda: None)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = layers(x, lambda: None)
    for _ in range(5):
        expected = layers(x.normal_(), torch.cuda.synchronize)
        graph.replay()
        assert expected.abs().mean() > 0 and torch.equal(captured, expected)


def attention_results(device):
    example = attention_example()
    for length, block_q, block_kv, longest_first in ATTENTIONS:
        args = example["inputs"](Workload("case", {"shape": [2, 2, length, 32]}), device)
        expected = example["reference"](*args)
        by_torch = torch.nn.functional.scaled_dot_product_attention(*(x.cpu().double() for x in args), is_causal=True)
        assert_close(expected.cpu(), by_torch.float(), 1e-4)
        config = {"block_q": block_q, "block_kv": block_kv, "longest_first": longest_first}
        assert_close(example["attention"](*args, **config, num_warps=4, num_stages=2), expected, 5e-3)


def compiled(arch, call, *args):
    """The binaries that a call would launch."""
    triton_api.compile_for(ARCHS[arch])
    kernels = []
    with triton_api.intercept(lambda launch, proceed: kernels.append(launch.compile())):
        call(*args)
    return kernels


def tuned_compiles():
    for size, values in (TUNED[1], TUNED[2], TUNED[6]):
        kernel, *adding = compiled("sm90", tuned_gemm, gemm_inputs(size, "meta"), values, "mn_major")
        assert all(word in kernel.asm["ptx"] for word in ("wgmma.mma_async", "cp.async.bulk.tensor", "griddepcontrol"))
        assert triton_api.describe(kernel).spills == 0 and len(adding) == (values[4] > 1)

    cases = [((1, 8, 16), "k_major"), ((4096, 7168, 2048), "mn_major"), ((333, 2112, 7168), "k_major")]
    found = [compiled("sm90", tuned_gemm, gemm_inputs(size, "meta"), TUNED[1][1], layout) for size, layout in cases]
    assert len({kernel.hash for [kernel] in found}) == 1, "one binary serves every shape and float32 layout"


def untuned_plain_fits_everywhere():
    for arch, m in itertools.product(("sm89", "sm100", "sm120", "gfx950"), (1, 4096)):
        [kernel] = compiled(arch, functools.partial(plain, **untuned_plain(m)), *gemm_inputs((m, 2112, 7168), "meta"))
        assert kernel.metadata.shared <= ARCHS[arch].max_smem_bytes


def compiled_for_sm90():
    kernels = []
    for layout in ("k_major", "mn_major"):
        for m in (1, 24, 4096):
            kernels += compiled("sm90", gemm, gemm_inputs((m, 4096, 7168), "meta"), (64, 128, 128, 32, 4, 3), layout)
        assert len({kernel.hash for kernel in kernels[-3:]}) == 1, "one binary serves every M"
    assert kernels[0].asm["ptx"] != kernels[-1].asm["ptx"]

    example = attention_example()
    args = example["inputs"](Workload("case", {"shape": [4, 16, 2048, 128]}), "meta")
    config = {"block_q": 64, "block_kv": 64, "longest_first": True, "num_warps": 4, "num_stages": 3}
    kernels += compiled("sm90", functools.partial(example["attention"], **config), *args)
    for kernel in kernels:
        assert "wgmma.mma_async" in kernel.asm["ptx"] and "cp.async.cg" in kernel.asm["ptx"], kernel.name


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
