"""Compiles the kernels for a GPU that is not there.

Run as `python compile_checks.py ARCH`, because the stub driver stays for the life of the process.
"""

import os
import re
import sys
from pkgutil import resolve_name

from tuner import Workload
from tuner.measure import triton_api
from tuner.ops import get_op
from tuner.ops.pooling.tiles import TILE_PARAMETERS
from tuner.space.archs import get_arch

WIDE_LOAD = {"sm90": r"ld\.global\.v4\.b32", "gfx942": r"_load_dwordx4 v"}
STEM = {"shape": [64, 64, 112, 112], "window": 3, "stride": 2, "padding": 1}


def main(arch):
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
    triton_api.compile_for(get_arch(arch))
    kernels = []

    def assembly(op_name, variant_name, options, config):
        op, workload = get_op(op_name), Workload("case", options)
        [variant] = (each for each in op.variants if each.name == variant_name)
        assert variant.space_for(workload, get_arch(arch)).why(config) is None, config
        with triton_api.intercept(lambda launch, _: kernels.append(launch.compile())):
            resolve_name(variant.fn)(*resolve_name(op.inputs)(workload, "meta"), **config)
        return kernels[-1].asm["ptx" if arch == "sm90" else "amdgcn"]

    def pooling(tile, variant="tile", **options):
        return assembly("pooling", variant, STEM | options, dict(zip(TILE_PARAMETERS, tile, strict=True)))

    # A warp tile shapes the kernel only along the axis that CK does not scale, so each needs its own starting point.
    tall, wide = (512, 8, 1, 1, 128, 2, 1, 1), (32, 32, 1, 1, 4, 16, 1, 1)
    for position, name in enumerate(TILE_PARAMETERS):
        before = wide if name == "warp_tile_m" else tall
        after = tuple(value * 2 if i == position else value for i, value in enumerate(before))
        assert pooling(before) != pooling(after), name
    assert pooling(tall) != pooling(tall, "tile_ck_order")
    assert pooling(tall) == pooling((512, 8, 1, 1, 64, 2, 1, 1)), "tiles with one layout are one kernel"

    vector = (128 * get_arch(arch).warp_size // 8, 1, 2, 1, 512, 1, 8, 1)
    assert len(re.findall(WIDE_LOAD[arch], pooling(vector))) == 9
    assert kernels[-1].metadata.shared == 0
    for options in ({"shape": [2049, 8, 1024, 1024]}, {"shape": [2, 8, 9, 9, 9], "reduce_op": "avg", "dtype": "bf16"}):
        assert re.search(WIDE_LOAD[arch], pooling(vector, output_index="dtype" not in options, **options))

    patch = {"patch_d": 1, "patch_h": 2, "patch_w": 4, "num_warps": 4}
    channels, first = patch | {"patch_w": 2, "vector": 8, "slab": 64}, {"layout": "channels_first"}
    passes = {"length": 8, "row_length": 8, "vector": 4, "chunk_mib": 16, "num_warps": 4}
    for variant, options, config, wide_loads in (
        ("patch", {}, channels, 25),  # Four windows of nine share them.
        ("patch", {"dtype": "bf16", "reduce_op": "min"}, channels, 25),
        ("row", first, patch, 5),
        ("row", first | {"backward": True, "dtype": "fp32", "index_format": "compact"}, patch, 3),
        ("separable", first | {"reduce_op": "avg"}, passes, 17),
        ("team", {"output_index": True}, {"loads": 16, "num_warps": 4}, 9),
        ("gather", {"backward": True, "reduce_op": "avg"}, {"elements": 8, "num_warps": 4}, 4),
    ):
        code = assembly("pooling", variant, STEM | options, config)
        assert len(re.findall(WIDE_LOAD[arch], code)) == wide_loads, (variant, options)
        assert kernels[-1].metadata.shared == 0 and "atom" not in code, (variant, options)
        binary = kernels[-1].hash
        for batch in (1, 3, 16):
            assembly("pooling", variant, STEM | options | {"shape": [batch, *STEM["shape"][1:]]}, config)
            assert kernels[-1].hash == binary, (variant, batch)

    # Where LLVM sees that int16 indices come in pairs, these abort the process.
    routed = first | {"shape": [2, 8, 28, 28], "backward": True, "dtype": "fp32", "index_format": "compact"}
    for stride, width in ((1, 4), (2, 8)):
        assembly("pooling", "row", STEM | routed | {"stride": stride}, patch | {"patch_h": 1, "patch_w": width})

    for stride, dilation in ((2, 3), (3, 2), (4, 6), (5, 9), (7, 512)):
        options = {"shape": [1, 1, dilation + 40], "window": 2, "stride": stride, "dilation": dilation, "padding": 1}
        code = assembly("pooling", "gather", options | {"backward": True}, {"elements": 8, "num_warps": 8})
        assert "s16x2" not in code, "ptxas 12.8 drops a constant that is added to such a pair"


if __name__ == "__main__":
    main(sys.argv[1])
