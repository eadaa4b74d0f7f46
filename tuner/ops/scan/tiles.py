"""What the kernels share: masked access to row-major tables, products, the check of a power, overlapped launches."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def follow(OVERLAP: tl.constexpr) -> None:
    """Under programmatic dependent launch, wait for the kernel before this one, and let the next get ready."""
    if OVERLAP:
        gdc_wait()
        gdc_launch_dependents()


@triton.jit
def load_rows(table: tl.tensor, rows: tl.tensor, live: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    offsets = rows.to(tl.int64)[:, None] * WIDTH + columns[None, :]
    return tl.load(table + offsets, live[:, None] & (columns < WIDTH)[None, :], 0.0)


@triton.jit
def store_rows(
    table: tl.tensor, rows: tl.tensor, live: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr, values: tl.tensor
) -> None:
    """A table that is None is not wanted."""
    if table is not None:
        offsets = rows.to(tl.int64)[:, None] * WIDTH + columns[None, :]
        tl.store(table + offsets, values, live[:, None] & (columns < WIDTH)[None, :])


@triton.jit
def load_block(
    matrix: tl.tensor, i: tl.tensor, j: tl.tensor, M: tl.constexpr, N: tl.constexpr, TRANSPOSED: tl.constexpr
) -> tl.tensor:
    """Part of an M x N matrix, which is stored as N x M if TRANSPOSED."""
    return tl.trans(load_rows(matrix, j, j < N, i, M)) if TRANSPOSED else load_rows(matrix, i, i < M, j, N)


@triton.jit
def scalar(value: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """A float64 argument, which the interpreter passes as a Python float."""
    return tl.full((), value, tl.float64).to(DTYPE)


@triton.jit
def times(left: tl.tensor, right: tl.tensor, DTYPE: tl.constexpr, PRECISION: tl.constexpr) -> tl.tensor:
    """`left @ right`, with the accuracy of DTYPE."""
    if PRECISION == "ieee" or DTYPE.is_fp64():
        product = tl.dot(left.to(DTYPE), right.to(DTYPE), input_precision="ieee", out_dtype=DTYPE)
    elif left.dtype == right.dtype and left.dtype.primitive_bitwidth == 16:
        product = tl.dot(left, right)  # Products of 16-bit values are exact in float32.
    elif PRECISION == "tf32x3":
        product = _tf32x3(left, right)
    else:
        product = tl.dot(left.to(DTYPE), right.to(DTYPE), input_precision=PRECISION)
    return product


@triton.jit
def _tf32x3(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """Triton's own `tf32x3` takes 40% more instructions, to turn some NaNs back into infinities."""
    CHAIN: tl.constexpr = left.shape[0] >= 64
    left_high, right_high = _to_tf32(left), _to_tf32(right)
    product = None
    if left.dtype.primitive_bitwidth > 16:
        product = _add_product(product, left.to(tl.float32) - left_high, right_high, CHAIN)
    if right.dtype.primitive_bitwidth > 16:
        product = _add_product(product, left_high, right.to(tl.float32) - right_high, CHAIN)
    return _add_product(product, left_high, right_high, CHAIN)


@triton.jit
def _add_product(total: tl.tensor, left: tl.tensor, right: tl.tensor, CHAIN: tl.constexpr) -> tl.tensor:
    """A short tile waits on latency, so its products run side by side. Triton would chain them if they met in a `+`."""
    if CHAIN or total is None:
        total = tl.dot(left, right, total, input_precision="tf32")
    else:
        total = tl.fma(total, 1.0, tl.dot(left, right, input_precision="tf32"))
    return total


@triton.jit
def _to_tf32(x: tl.tensor) -> tl.tensor:
    rounded = x.to(tl.float32)
    if x.dtype.primitive_bitwidth > 16:  # TF32 holds every 16-bit value.
        rounded = ((rounded.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)
    return rounded


@triton.jit
def to_float64(x: tl.tensor) -> tl.tensor:
    """Triton 3.6 cannot compile a float64 product of what it can trace to a 16-bit load. A reduction hides that."""
    return tl.sum(x.to(tl.float64)[:, :, None], 2) if x.dtype.primitive_bitwidth == 16 else x.to(tl.float64)


# fmt: off
@triton.jit
def table_times(
    table: tl.tensor, rows: tl.tensor, live: tl.tensor, matrix: tl.tensor, columns: tl.tensor,
    K: tl.constexpr, N: tl.constexpr, TRANSPOSED: tl.constexpr,
    DTYPE: tl.constexpr, DEPTH: tl.constexpr, PRECISION: tl.constexpr,
) -> tl.tensor:
    """`table[rows] @ matrix[:, columns]`, for a K x N matrix that need not fit on the chip."""
    total = tl.zeros((rows.shape[0], columns.shape[0]), DTYPE)
    for k in range(0, K, DEPTH):
        depths = k + tl.arange(0, DEPTH)
        block = load_block(matrix, depths, columns, K, N, TRANSPOSED)
        total += times(load_rows(table, rows, live, depths, K), block, DTYPE, PRECISION)
    return total
# fmt: on


@triton.jit
def check_power(power: tl.tensor, i: tl.tensor, j: tl.tensor, unstable: tl.tensor, GROWTH: tl.constexpr) -> None:
    """Sets `unstable` if this part of a power has grown too much to be used, or is not a number.

    GROWTH is an argument: if a shared callee read a global, Triton's cache keys would depend on which kernel ran first.
    """
    limit = tl.where(i[:, None] == j[None, :], GROWTH, 1e30)
    if tl.max(tl.where(tl.abs(power.to(tl.float32)) <= limit, 0, 1)) != 0:
        tl.store(unstable, 1)
