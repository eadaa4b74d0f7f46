"""Seeded checks of the scan against a float64 loop.

Run as `python scan_checks.py DEVICE_OR_ARCH CHECK...`, because the interpreter needs a process of its own.
"""

import functools
import random
import sys
from pkgutil import resolve_name

import torch

from tuner import Workload
from tuner.measure import triton_api
from tuner.ops.scan import OP, ssm_scan
from tuner.ops.scan.reference import DTYPES
from tuner.space.archs import get_arch

ARCH = get_arch("gfx942" if torch.version.hip else "sm90")
TOLERANCES = {torch.float16: 2e-3, torch.bfloat16: 2e-2, torch.float32: 1e-5, torch.float64: 1e-11}
LENGTHS = [0, 1, 2, 7, 16, 29, 53, 67]


def loop(u, A, B, C, delta_t=0.1, initial_state=None):
    u, A, B, C = (each.double() for each in (u, A, B, C))
    h = u.new_zeros(len(u), len(A)) if initial_state is None else initial_state.double()
    ys = [u[:, :0]]
    for x in u.unbind(1):
        h = h + delta_t * (h @ A.T + x @ B.T)
        ys.append((h @ C.T)[:, None])
    return torch.cat(ys, 1), h


def system(device, batch, length, channels, hidden, dtype=torch.float32, seed=0):
    """`u, A, B, C, initial`. The state turns, and fades slowly."""
    generator = torch.Generator().manual_seed(seed)
    shapes = [(batch, length, channels), (hidden, hidden), (hidden, channels), (channels, hidden), (batch, hidden)]
    u, A, B, C, initial = (torch.randn(shape, generator=generator, dtype=torch.float64) for shape in shapes)
    A = 0.1 * (A - A.T) / max(hidden, 1) ** 0.5 - 0.02 * torch.eye(hidden)
    return [each.to(device, dtype) for each in (u, A, B / 4, C / 4, initial)]


def assert_close(results, expected, dtype, label=""):
    for number, (got, want) in enumerate(zip(results, expected, strict=True)):
        atol = TOLERANCES[dtype] * (float(want.detach().abs().max()) if want.numel() else 0)
        message = f"result {number} of {label}: {{}}".format
        torch.testing.assert_close(got.cpu().double(), want.cpu().double(), rtol=0, atol=atol, msg=message)


def with_gradients(scan, tensors, delta_t, weights):
    """The results, then the gradient of each of `u, A, B, C` and perhaps `initial`."""
    leaves = [each.detach().requires_grad_() for each in tensors]
    results = scan(*leaves[:4], delta_t, *leaves[4:])
    total = sum((result * weight.to(result)).sum() for result, weight in zip(results, weights, strict=True))
    return *results, *torch.autograd.grad(total, leaves, materialize_grads=True)


def variants(u, A, rng, **overrides):
    """Each variant that takes these sizes, under a random config of its space."""
    dtype = next(name for name, each in DTYPES.items() if each == u.dtype)
    options = {"batch": len(u), "length": 4096, "state_dim": u.shape[2], "hidden_dim": len(A), "dtype": dtype}
    for variant in OP.variants:
        if space := variant.space_for(Workload("case", options), ARCH):
            [config] = space.sample(1, seed=rng.randrange(2**32))
            if config:  # Larger tiles take long to compile, or do not fit.
                config["rows"] = min(config["rows"], 32 if dtype == "fp64" else 16 * config["num_warps"])
            config |= {name: value for name, value in overrides.items() if name in config}
            yield functools.partial(resolve_name(variant.fn), **config), f"{variant.name} {config} {options}"


def random_case(device, case):
    rng = random.Random(case)
    length, dtype = LENGTHS[case % len(LENGTHS)], [torch.float32, *DTYPES.values()][case % 5]
    if case % 3 == 2:
        channels, hidden = rng.choice([(5, 70), (67, 12), (72, 80)])
        length = min(length, 13)
    else:
        channels, hidden = rng.choice([1, 3, 16, 20]), rng.choice([1, 7, 16, 33, 64])
    if device == "cuda" and case >= len(LENGTHS):
        length = rng.randrange(100, 700)
    u, A, B, C, initial = system(
        device, rng.choice([1, 2, 3, 17 if length < 10 else 2]), length, channels, hidden, dtype, case
    )
    grad_y, *_, grad_final = system(device, *u.shape, hidden, dtype, case + 1000)
    start, delta_t = rng.choice([initial, None]), rng.choice([0.1, 0.37, 1e-3])
    given = [each.cpu().double() for each in (u, A, B, C, torch.zeros_like(initial) if start is None else start)]
    expected = with_gradients(loop, given, delta_t, (grad_y, grad_final))
    small = {"chunk": rng.choice([2, 3, 5]), "carry_chunk": rng.choice([2, 3])} if length < 100 else {}
    for scan, label in variants(u, A, rng, **small):
        label = f"case {case}, length {length}: {label}"
        y, final, states = scan(u, A, B, C, start, delta_t, "training")
        grads = scan(u, A, B, C, None, delta_t, "backward", states, grad_y, grad_final)
        assert [each.dtype for each in (y, final, *grads[:4])] == [dtype] * 6, label
        assert_close((y, final, *grads), expected, dtype, label)


def random_cases(device):
    for case in range(16):
        random_case(device, case)


def _each_variant(device, length):
    """On and off the chip."""
    for hidden in (6, 66):
        tensors = system(device, 2, length, 3, hidden)
        config = {"chunk": 4, "carry_chunk": 2, "rows": 16, "num_warps": 4, "num_stages": 2, "tile": 64}
        for scan, label in variants(*tensors[:2], random.Random(0), **config):
            if hidden > 64 or not label.startswith("tree"):
                yield [each.clone() for each in tensors], scan, label


def modes_at_rest(device):
    """Each system has a mode that grows past float64 within the length, but that nothing excites."""
    for (u, A, B, C, initial), scan, label in _each_variant(device, 17):
        A[0], A[:, 0], B[0], initial[:, 0] = 0, 0, 0, 0
        A[0, 0] = 1e25
        assert_close(scan(u, A, B, C, initial, 0.1, "forward"), loop(u, A, B, C, 0.1, initial), u.dtype, label)
        assert not any(each.any() for each in scan(0 * u, A + 1e25, B, C, None, 0.1, "forward")), label

        A[:2], A[:, :2], B[1] = 0, 0, 0  # Now the mode is (1, 1), and the state has only (1, -1).
        A[0, 0], A[0, 1], A[1, 0], A[1, 1], initial[:, 0], initial[:, 1] = 32, 32, 32, 32, 1, -1
        assert_close(scan(u, A, B, C, initial, 0.1, "forward"), loop(u, A, B, C, 0.1, initial), u.dtype, label)


def later_inputs_stay_later(device):
    for (u, A, B, C, initial), scan, label in _each_variant(device, 17):
        expected, _ = loop(u, A, B, C, 0.1, initial)
        u[0, 10, 1], u[1, 16, 0] = torch.nan, torch.inf
        y, _ = scan(u, A, B, C, initial, 0.1, "forward")
        assert_close((y[0, :10], y[1, :16]), (expected[0, :10], expected[1, :16]), u.dtype, label)
        assert not y[0, 10:].isfinite().any() and not y[1, 16].isfinite().any(), label


def fading_states_keep_their_digits(device):
    for (u, A, B, C, initial), scan, label in _each_variant(device, 17):
        u, A = 0 * u, A - 7 * torch.eye(len(A), device=device)
        assert_close(scan(u, A, B, C, initial, 0.1, "forward")[1:], loop(u, A, B, C, 0.1, initial)[1:], u.dtype, label)


def small_steps_add_up(device):
    """In float32, `I + delta_t * A` is `I` here."""
    u, A, B, C, initial = system(device, 1, 2048, 3, 5)
    A, B = -0.2 * torch.eye(5, device=device), 0 * B
    for scan, label in variants(u, A, random.Random(0), chunk=16, carry_chunk=4, rows=64):
        if not label.startswith("sequential"):  # Like a float32 loop, it rounds the state after every step.
            assert_close(scan(u, A, B, C, initial, 1e-7, "forward"), loop(u, A, B, C, 1e-7, initial), u.dtype, label)


def public_call(device):
    """Strided, misaligned and of mixed dtypes."""
    for hidden, dtype in ((12, torch.float32), (12, torch.float16), (70, torch.float32)):
        u, A, B, C, initial = system(device, 2, 140 if hidden < 64 else 18, 5, hidden)
        shifted = torch.cat([C.new_zeros(1), C.flatten()])[1:].view(C.shape)
        tensors = u.to(dtype)[:, ::2], A.T, B.T.contiguous().T, shifted, initial[:1].expand(2, -1)
        weights = tensors[0].flip(1), initial.to(dtype)
        expected = with_gradients(loop, [each.double() for each in tensors], 0.1, weights)
        assert_close(with_gradients(ssm_scan, tensors, 0.1, weights), expected, dtype, hidden)
        assert_close(ssm_scan(*tensors[:4]), loop(*tensors[:4]), dtype, hidden)


def compiles(arch):
    """With no GPU. Triton 3.6 is apt to refuse a float64 product of 16-bit matrices, which the interpreter takes."""
    triton_api.compile_for(get_arch(arch))
    binaries = set()
    for variant, size in zip(OP.variants[:2], (16, 80), strict=True):
        counts = []
        for batch, length, chunk in ((2, 300, 4), (1, 257, 2), (3, 64, 3)):
            options = {"batch": batch, "length": length, "state_dim": 16, "hidden_dim": size, "dtype": "bf16"}
            config = variant.default | ({"precision": "tf32x3", "overlap": True} if arch == "sm90" else {})
            config |= {"chunk": chunk} if "chunk" in config else {}
            with triton_api.intercept(lambda launch, _: binaries.add(launch.compile().hash)):
                resolve_name(variant.fn)(*resolve_name(OP.inputs)(Workload("case", options), "meta"), **config)
            counts.append(len(binaries))
        assert counts[0] == counts[-1] > 0, f"{variant.name} compiles again for another batch or length"


EDGES = [modes_at_rest, later_inputs_stay_later, fading_states_keep_their_digits, small_steps_add_up, public_call]

if __name__ == "__main__":
    for name in sys.argv[2:]:
        globals()[name](sys.argv[1])
