"""A user's function that calls into the package must have one digest, or its trials would never be reused."""

import os
import subprocess
import sys

PROGRAM = """
import tuner
from tuner.measure.fingerprint import fingerprint
from tuner.ops.gemm import fp8_linear
from tuner.ops.pooling import max_pool2d
from tuner.ops.scale_factors import quantize
from tuner.ops.scan import ssm_scan

fast = tuner.tuned(lambda x, c=1: x, {"c": [1]})
print(fingerprint(lambda: (fast, fp8_linear, max_pool2d, quantize, ssm_scan)))
"""


def test_a_caller_of_drop_ins_has_the_same_digest_in_every_process():
    first, second = (
        subprocess.check_output([sys.executable, "-c", PROGRAM], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second
