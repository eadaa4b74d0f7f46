"""The rules reject exactly what Triton's own compiler refuses. No GPU is needed."""

import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.compiler.errors import CompilationError
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource

from tuner import Space
from tuner.space import triton_rules as rules
from tuner.space.archs import get_arch
from tuner.space.triton_rules import Blocked, TensorType

pytestmark = pytest.mark.triton

TARGETS = {"sm90": GPUTarget("cuda", 90, 32), "gfx942": GPUTarget("hip", "gfx942", 64)}


@triton.jit
def outer_sum(x, M: tl.constexpr, N: tl.constexpr):
    _ = tl.arange(0, M)[:, None] + tl.arange(0, N)[None, :]


@triton.jit
def copy(x, M: tl.constexpr, N: tl.constexpr):
    tl.store(x + tl.arange(0, M), tl.load(x + tl.arange(0, N)))


@triton.jit
def carry(x, M: tl.constexpr, HALF: tl.constexpr):
    value = tl.zeros([32], tl.float32)
    for _ in range(tl.program_id(0)):
        value = tl.zeros([M], tl.float16 if HALF else tl.float32)
    tl.store(x, tl.sum(value))


@triton.jit
def matmul(x, K: tl.constexpr, BITS: tl.constexpr):
    dtype: tl.constexpr = tl.int8 if BITS == 8 else tl.float16
    _ = tl.dot(tl.zeros([16, K], dtype), tl.zeros([K, 16], dtype))


@gluon.jit
def add(x, VECTOR: gl.constexpr, OTHER: gl.constexpr, LANES: gl.constexpr, WARPS: gl.constexpr):
    a = gl.arange(0, 64, layout=gl.BlockedLayout([VECTOR], [LANES], [WARPS], [0]))
    b = gl.arange(0, 64, layout=gl.BlockedLayout([OTHER], [LANES], [WARPS], [0]))
    gl.store(x + (a + b), 0.0)


def compiles(kernel, config, arch):
    source = GluonASTSource if kernel is add else ASTSource
    signature = {"x": "*fp32"} | dict.fromkeys(config, "constexpr")
    try:
        triton.compile(source(kernel, signature, config), target=TARGETS[arch], options={"num_warps": 2})
    except (CompilationError, RuntimeError):
        return False
    return True


FIRST, SECOND = (Blocked([vector], ["LANES"], ["WARPS"], [0]) for vector in ("VECTOR", "OTHER"))
CASES = {
    "tensor": (outer_sum, {"M": [48, 1024, 2048], "N": [1024]}, rules.tensor("sum", ["M", "N"])),
    "store": (copy, {"M": [16], "N": [16, 32]}, rules.same_shape("store", ["M"], ["N"])),
    "types": (
        carry,
        {"M": [16, 32], "HALF": [False, True]},
        rules.equivalent_types("value", TensorType([32], "'fp32'"), TensorType(["M"], "'fp16' if HALF else 'fp32'")),
    ),
    "dot": (matmul, {"K": [4, 8, 16, 32], "BITS": [8, 16]}, rules.dot("K", bits="BITS")),
    "layouts": (
        add,
        {"VECTOR": [1, 3], "OTHER": [1, 2], "LANES": [32, 64], "WARPS": [1, 2]},
        rules.blocked_layout("a", FIRST, num_warps=2) | rules.same_encoding("add", FIRST, SECOND),
    ),
}


@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize(("kernel", "parameters", "named"), CASES.values(), ids=CASES)
def test_the_rules_agree_with_the_compiler(kernel, parameters, named, arch, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    members = list(Space(parameters, named, get_arch(arch).constants()))
    assert members
    assert members == [config for config in Space(parameters) if compiles(kernel, config, arch)]
