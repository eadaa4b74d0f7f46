"""`ssm_scan` and its variants: on the CPU, in the interpreter, and on a GPU where there is one."""

import functools
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import tuner
from tuner.applying import dispatch
from tuner.ops.scan import OP, ssm_scan
from tuner.ops.scan.function import dispatcher
from tuner.ops.scan.schedule import joins
from tuner.space.archs import get_arch

CHECKS = Path(__file__).with_name("scan_checks.py")
checks = SimpleNamespace(**runpy.run_path(str(CHECKS)))
system, loop, assert_close, with_gradients = checks.system, checks.loop, checks.assert_close, checks.with_gradients

on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@pytest.mark.triton
@pytest.mark.parametrize("names", [["random_cases"], [each.__name__ for each in checks.EDGES]], ids=["random", "edges"])
def test_every_variant_in_the_interpreter(names):
    command = [sys.executable, CHECKS, "cpu", *names]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.triton
@pytest.mark.parametrize("arch", ["sm90", "gfx942"])
def test_one_set_of_binaries_serves_every_batch_and_length(arch):
    done = subprocess.run([sys.executable, CHECKS, arch, "compiles"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.gpu
@pytest.mark.parametrize("case", range(16))
def test_random_cases_on_the_gpu(case):
    checks.random_case("cuda", case)


@pytest.mark.gpu
@pytest.mark.parametrize("check", checks.EDGES, ids=lambda check: check.__name__)
def test_edge_cases_on_the_gpu(check):
    check("cuda")


def test_the_schedule_gives_every_prefix_in_linear_work():
    for slots in range(1, 200):
        covered, work = [[slot] for slot in range(slots)], 0
        for level, first, count in joins(slots):
            for slot in range(first, slots, 2 << level)[:count]:
                assert len(covered[slot]) == 1 << level
                covered[slot], work = covered[slot - (1 << level)] + covered[slot], work + 1
        assert covered == [list(range(slot + 1)) for slot in range(slots)]
        assert work <= 2 * slots


@on_each_device
@pytest.mark.parametrize("dtype", checks.DTYPES.values(), ids=checks.DTYPES)
def test_results_and_gradients_are_those_of_the_loop(device, dtype):
    tensors = system(device, 3, 301, 5, 9, dtype)
    weights = tensors[0].flip(1), tensors[4]
    results = with_gradients(ssm_scan, tensors, 0.2, weights)
    assert {each.dtype for each in results} == {dtype}
    assert_close(results, with_gradients(loop, [each.double() for each in tensors], 0.2, weights), dtype)


@on_each_device
@pytest.mark.parametrize("sizes", [(2, 0, 3, 4), (0, 5, 3, 4), (2, 5, 0, 4), (2, 5, 3, 0)])
def test_empty_inputs(device, sizes):
    tensors = system(device, *sizes)
    weights = tensors[0], tensors[4]
    expected = with_gradients(loop, tensors, 0.1, weights)
    assert_close(with_gradients(ssm_scan, tensors, 0.1, weights), expected, torch.float32)
    assert ssm_scan(*tensors[:4], 0.1, tensors[4])[1] is not tensors[4]


def test_a_sequence_can_be_scanned_in_pieces():
    u, *matrices, _ = system("cpu", 2, 50, 3, 4)
    head, state = ssm_scan(u[:, :21], *matrices)
    tail, state = ssm_scan(u[:, 21:], *matrices, initial_state=state)
    assert_close((torch.cat([head, tail], 1), state), loop(u, *matrices), torch.float32)


@on_each_device
def test_an_undamped_system_does_not_drift(device):
    u, A, B, C, initial = system(device, 1, 65_536, 2, 2)
    A.copy_(torch.tensor([[-0.0501256, 1.0], [-1.0, -0.0501256]]))
    step = torch.eye(2, dtype=torch.float64) + 0.1 * A.cpu().double()
    expected = initial.cpu().double() @ torch.linalg.matrix_power(step, 65_536).T
    assert_close(ssm_scan(0 * u, A, B, C, 0.1, initial)[1:], [expected], torch.float32)


def test_every_kind_of_derivative_with_a_tensor_for_delta_t():
    *tensors, initial = (each.requires_grad_() for each in system("cpu", 2, 6, 2, 3, torch.float64))
    inputs = (*tensors, torch.tensor(0.3, dtype=torch.float64, requires_grad=True), initial)
    assert_close(ssm_scan(*inputs), loop(*inputs), torch.float64)
    assert torch.autograd.gradcheck(ssm_scan, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(ssm_scan, inputs)


def test_function_transforms():
    u, A, B, C, _ = system("cpu", 4, 11, 2, 3)

    def per_sample(scan):
        gradient = torch.func.grad(lambda A, u: scan(u[None], A, B, C)[0].square().sum())
        return torch.func.vmap(gradient, (None, 0))(A, u)

    def ensemble(scan):
        return torch.func.vmap(lambda A: scan(u, A, B, C)[0])(torch.stack([A, A.T]))

    assert_close((per_sample(ssm_scan), ensemble(ssm_scan)), (per_sample(loop), ensemble(loop)), torch.float32)


def test_the_op_keeps_the_contract_of_torch_library():
    tensors = [each.requires_grad_() for each in system("cpu", 2, 9, 3, 4)]
    torch.library.opcheck(torch.ops.tuner.ssm_scan, (*tensors, 0.1, True))
    y, final = ssm_scan(*(each.detach().to("meta") for each in tensors[:4]))
    assert (y.shape, final.shape, y.is_meta) == ((2, 9, 3), (2, 4), True)


@on_each_device
def test_torch_compile_takes_it_in_one_graph_for_every_length(device):
    torch.compiler.reset()
    compiled = torch.compile(ssm_scan, fullgraph=True, dynamic=True, backend="aot_eager")
    for length, stance in ((301, "default"), (290, "fail_on_recompile")):
        tensors = system(device, 3, length, 5, 9)
        weights = tensors[0].flip(1), tensors[4]
        with torch.compiler.set_stance(stance):
            results = with_gradients(compiled, tensors, 0.1, weights)
        assert_close(results, with_gradients(loop, tensors, 0.1, weights), torch.float32)


def test_autocast_takes_no_digits():
    tensors = system("cpu", 2, 40, 3, 4)[:4]
    with torch.autocast("cpu"):
        assert_close(ssm_scan(*tensors), loop(*tensors), torch.float32)


@pytest.mark.gpu
@pytest.mark.parametrize("hidden", [9, 70])
def test_a_cuda_graph_follows_new_data_even_into_an_unstable_system(hidden):
    tensors = system("cuda", 3, 301, 5, hidden)
    u, A, B, C, initial = tensors
    weights = u.flip(1), initial
    step = functools.partial(with_gradients, ssm_scan, tensors, 0.1, weights)
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step()
    A[0], A[:, 0], B[0], C[:, 0], initial[:, 0] = 0, 0, 0, 0, 0
    for growth in (100, 0):
        A[0, 0] = growth
        graph.replay()
        assert_close(results, with_gradients(loop, tensors, 0.1, weights), torch.float32)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("u", torch.zeros(5, 3), r"u has shape \(5, 3\); it must be 3D"),
        ("u", [1.0], "u is a list"),
        ("A", torch.zeros(4, 5), r"A has shape \(4, 5\); it must be square"),
        ("A", torch.zeros(()), r"A has shape \(\)"),
        ("B", torch.zeros(3, 4), r"B has shape \(3, 4\); .* = \(4, 3\)"),
        ("C", torch.zeros(4, 3), r"C has shape \(4, 3\); .* = \(3, 4\)"),
        ("initial_state", torch.zeros(4), r"initial_state has shape \(4,\); .* = \(2, 4\)"),
        ("B", torch.zeros(4, 3, device="meta"), "B is on device meta"),
        ("C", torch.zeros(3, 4, dtype=torch.int32), "C has dtype torch.int32"),
        ("u", torch.zeros(2, 5, 3, dtype=torch.complex64), "u has dtype torch.complex64"),
        ("delta_t", "0.1", "delta_t is '0.1'"),
        ("delta_t", torch.zeros(2), r"delta_t is .* shape \(2,\)"),
        ("u", torch.zeros(2, 1, 3).expand(2, 2**30, 3), "1,073,741,824 at most"),
    ],
)
def test_a_mistake_names_its_argument(name, value, message):
    arguments = dict(zip("uABC", system("cpu", 2, 5, 3, 4), strict=False))
    with pytest.raises(RuntimeError, match=message):
        ssm_scan(**arguments | {name: value})


@pytest.mark.parametrize(
    ("arch", "options", "variant", "precision"),
    [
        ("sm90", {}, "chunked", "tf32x3"),
        ("sm90", {"length": 1, "hidden_dim": 5}, "sequential", "tf32x3"),
        ("sm90", {"batch": 1, "length": 10**6, "hidden_dim": 5, "state_dim": 1}, "chunked", "tf32x3"),
        ("sm90", {"state_dim": 65, "mode": "training", "dtype": "fp16"}, "tree", "tf32x3"),
        ("sm90", {"dtype": "fp64"}, "chunked", "ieee"),
        ("sm80", {"mode": "backward"}, "chunked", "tf32x3"),
        ("gfx942", {"hidden_dim": 1000, "dtype": "fp64"}, "tree", "ieee"),
    ],
)
def test_a_call_gets_a_config_that_suits_it(monkeypatch, arch, options, variant, precision):
    monkeypatch.setattr(dispatch, "gpu_of", lambda device: ("some GPU", get_arch(arch)))
    workload = tuner.Workload("call", {"batch": 8, "length": 2000, "state_dim": 64, "hidden_dim": 64} | options)
    choice = next(dispatcher.choices(workload, torch.device("cuda")))
    assert (choice.variant, choice.config["precision"]) == (variant, precision)


def test_variants_that_lose_accuracy_or_overflow_fail_verification():
    def doubling(u, A, B, C, initial, delta_t, mode, *, bits):
        x, power = delta_t * u.double() @ B.double().T, torch.eye(len(A)) + delta_t * A.double().T
        for level in range((u.shape[1] - 1).bit_length()):
            rounded = (power.float().view(torch.int32) & -(1 << 23 - bits)).view(torch.float32).double()
            x[:, 1 << level :] += x[:, : -(1 << level)] @ rounded
            power = power @ power
        return (x @ C.double().T).float(), x[:, -1].float()

    variants = [tuner.Variant("doubling", doubling, {"bits": [23, 10]}), OP.variants[-1]]
    op = tuner.Op("careless", variants, OP.inputs, OP.reference, OP.tolerance, expand=OP.expand)
    sizes = {"batch": 2, "length": 300, "state_dim": 4, "hidden_dim": 8}
    frame = tuner.sweep(op, [tuner.Workload("plain", sizes), tuner.Workload("unstable", sizes | {"unstable": True})])
    passed = frame[frame["status"] != "wrong"].fillna({"bits": 0})
    assert sorted(zip(passed["workload"], passed["variant"], passed["bits"], passed["status"], strict=True)) == [
        ("plain", "doubling", 23, "ok"),
        ("plain", "torch", 0, "ok"),
        ("unstable", "torch", 0, "ok"),
    ]
