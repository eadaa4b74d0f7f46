"""Triton kernels that corrupt, lie, crash, hang or do not compile. Without a GPU they run in the interpreter."""

import psutil
import pytest
import torch
import triton
import triton.language as tl

import tuner
from tuner.measure import shut_down

pytestmark = pytest.mark.triton


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def good(device):
    return "ok" if device == "cuda" else "compiled"


def statuses(frame, parameter):
    return dict(zip(frame[parameter], frame["status"], strict=True))


@triton.jit
def count(cell, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(cell, tl.sum((offsets < n).to(tl.float32)))


@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + offsets, 2 * tl.load(x + offsets, offsets < n), offsets < n)


def launch_double(x, BLOCK):
    y = torch.empty_like(x)
    double[(triton.cdiv(x.numel(), BLOCK),)](x, y, x.numel(), BLOCK)
    return y


BLOCKS = tuner.Space({"BLOCK": [16, 32, 64, 128]})


def test_an_atomic_kernel_is_checked_from_the_original_data(device, good):
    def launch(cell, BLOCK):
        count[(triton.cdiv(120, BLOCK),)](cell, 120, BLOCK)

    cell = torch.zeros(1, device=device)
    frame = tuner.tune(launch, BLOCKS, (cell,), reference=lambda cell: cell.add_(120))
    assert frame["status"].tolist() == [good] * 4
    assert frame["error"].tolist() == [0] * 4
    assert cell.item() == 0
    if device == "cuda":
        launch(cell, int(frame["BLOCK"][0]))
        assert cell.item() == 120


def test_an_in_place_kernel_is_checked_from_the_original_data(device, good):
    def launch(x, BLOCK):
        double[(1,)](x, x, 3, BLOCK)

    x = torch.tensor([1.0, 2.0, 3.0], device=device)
    frame = tuner.tune(launch, BLOCKS, (x,))
    assert frame["status"].tolist() == [good] * 4
    assert set(frame["reference"]) == {"majority"}
    assert x.tolist() == [1, 2, 3]
    if device == "cuda":
        launch(x, int(frame["BLOCK"][0]))
        assert x.tolist() == [2, 4, 6]


@triton.jit
def first_block_sum(x, y, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    tl.store(y + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * n + columns, columns < n, 0.0)))


def test_a_fast_but_wrong_config_is_not_ranked(device, good, tmp_path, caplog):
    def row_sums(x, BLOCK):
        y = x.new_empty(len(x))
        first_block_sum[(len(x),)](x, y, x.shape[1], BLOCK)
        return y

    def run(blocks):
        x = torch.ones(4, 1000, device=device)
        return tuner.tune(row_sums, {"BLOCK": blocks}, (x,), reference=lambda x: x.sum(1), out=tmp_path)

    frame = run([64, 256, 1024])
    assert statuses(frame, "BLOCK") == {64: "wrong", 256: "wrong", 1024: good}
    assert frame.set_index("BLOCK")["error"][64] == pytest.approx(936 / 2000)
    assert run([64, 256])["rank"].isna().all()
    assert "no winner" in caplog.text


@triton.jit
def stray(x, y, reach, MODE: tl.constexpr):
    offsets = tl.arange(0, 16)
    tl.store(y + offsets, 2 * tl.load(x + offsets))
    tl.store(y + reach, 2 * tl.load(x))


def test_an_illegal_access_costs_only_its_own_config(device, good):
    def launch(x, MODE):
        y = torch.empty_like(x)
        stray[(1,)](x, y, {2: 1 << 42, 5: 16}.get(MODE, 0), MODE)
        return y.clamp_(max=1000 + MODE)  # So that no two configs are duplicates.

    x = torch.arange(16.0, device=device)
    space = {"MODE": [1, 2, 3, 4, 5, 6]}
    frame = tuner.tune(launch, space, (x,), reference=lambda x: 2 * x, search="exhaustive")
    assert statuses(frame, "MODE") == {1: good, 2: "crashed", 3: good, 4: good, 5: "wrong", 6: good}
    assert "outside" in frame.set_index("MODE")["reason"][5]
    assert x.sum().item() == 120


@pytest.mark.gpu
def test_an_illegal_access_on_the_tenth_launch_is_blamed_on_its_config():
    calls = []

    def launch(x, MODE):
        calls.append(MODE)
        y = torch.empty_like(x)
        stray[(1,)](x, y, 1 << 42 if MODE == 2 and calls.count(2) == 10 else 0, MODE)
        return y.clamp_(max=1000 + MODE)  # So that no two configs are duplicates.

    x = torch.arange(16.0, device="cuda")
    frame = tuner.tune(launch, {"MODE": [1, 2, 3, 4, 5]}, (x,), reference=lambda x: 2 * x, search="exhaustive")
    assert statuses(frame, "MODE") == {1: "ok", 2: "crashed", 3: "ok", 4: "ok", 5: "ok"}


@triton.constexpr_function
def sabotage(mode):
    import os  # Triton refuses a global that it cannot hash.

    if mode == "abort":
        os.abort()
    while mode == "compile_forever":
        pass
    return mode == "run_forever"


@triton.jit
def sabotaged(x, y, MODE: tl.constexpr, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    if sabotage(MODE):
        while tl.load(x, volatile=True) == 0:
            tl.atomic_add(y, 1.0)
    tl.store(y + offsets, 2 * tl.load(x + offsets, offsets < 16), offsets < 16)


@triton.jit
def big_dot(x, y, n):
    rows, inner = tl.arange(0, 64), tl.arange(0, 256)
    total = tl.zeros((64, 64), tl.float32)
    for step in range(n):
        a = tl.load(x + step * 16 + rows[:, None] * 256 + inner[None, :])
        b = tl.load(x + step * 32 + inner[:, None] * 64 + rows[None, :])
        total += tl.dot(a, b)
    tl.store(y + rows[:, None] * 64 + rows[None, :], total)


def launch_sabotaged(x, MODE):
    y = torch.empty_like(x)
    if MODE == "shared_memory":
        big_dot[(1,)](x.half(), y, 8, num_stages=5)
    else:
        sabotaged[(1,)](
            x, y, MODE, {"good_too": 64, "refused": 24}.get(MODE, 16), num_warps=64 if MODE == "wide" else 4
        )
    return y


@pytest.mark.parametrize("hang", ["compile_forever", "run_forever"])
def test_a_hang_is_timed_out_and_leaves_no_process(device, good, hang):
    x = torch.arange(16.0, device=device)
    space = {"MODE": ["good", hang, "good_too"]}
    frame = tuner.tune(launch_sabotaged, space, (x,), reference=lambda x: 2 * x, search="exhaustive", timeout=5)
    assert statuses(frame, "MODE") == {"good": good, hang: "timeout", "good_too": good}
    if device == "cuda":
        assert frame["time_us"].max() < 50
    children = psutil.Process().children(recursive=True)
    shut_down()
    assert not [child for child in children if child.is_running() and "tuner" in " ".join(child.cmdline())]


def test_each_compiler_failure_is_a_row_with_its_own_reason(device, good):
    space = {"MODE": ["shared_memory", "good", "refused", "abort", "wide", "good_too"]}
    frame = tuner.tune(launch_sabotaged, space, (torch.arange(16.0, device=device),), reference=lambda x: 2 * x)
    assert statuses(frame, "MODE") == {
        "good": good,
        "good_too": good,
        "shared_memory": "too_large",
        "wide": "too_large",
        "refused": "compile_error",
        "abort": "compile_error",
    }
    reasons = frame.set_index("MODE")["reason"]
    assert "shared memory" in reasons["shared_memory"]
    assert "2,048 threads" in reasons["wide"]
    assert "power of 2" in reasons["refused"]
    assert "signal 6" in reasons["abort"]


def test_configs_with_the_same_launches_are_run_once(device, good):
    def launch(x, BLOCK, num_stages):
        y = torch.empty_like(x)
        double[(triton.cdiv(x.numel(), BLOCK),)](x, y, x.numel(), BLOCK, num_stages=num_stages)
        return y

    space = {"BLOCK": [64, 128], "num_stages": [1, 2, 3]}
    frame = tuner.tune(launch, space, (torch.randn(200, device=device),), reference=lambda x: 2 * x)
    assert frame["status"].value_counts().to_dict() == {"duplicate": 4, good: 2}
    assert all(f"BLOCK={row.BLOCK}" in row.reason for row in frame[frame["status"] == "duplicate"].itertuples())
    assert (frame["registers"] > 0).all()


def test_the_same_binary_with_another_grid_argument_or_torch_call_is_no_duplicate(device, good):
    def launch(x, grid, n, scale):
        y = torch.empty_like(x)
        double[(grid,)](x, y, n, 64)
        return y * scale

    space = tuner.Space({"grid": [1, 2], "n": [112, 128], "scale": [1, 2]})
    frame = tuner.tune(launch, space, (torch.randn(128, device=device),), reference=lambda x: 2 * x)
    assert frame["status"].value_counts().to_dict() == {"wrong": 7, good: 1}


def test_a_launcher_that_needs_real_tensors_takes_the_slower_way_and_says_so_once(device, good, caplog):
    def launch(x, length, BLOCK):
        assert x.device.type == device
        y = torch.empty_like(x)
        double[(triton.cdiv(length.item(), BLOCK),)](x, y, length.item(), BLOCK)
        return y

    args = (torch.randn(200, device=device), torch.tensor(200, device=device))
    frame = tuner.tune(launch, BLOCKS, args, reference=lambda x, length: 2 * x)
    assert frame["status"].tolist() == [good] * 4
    assert (frame["compile_s"] > 0).all()
    assert caplog.text.count("does not run on meta tensors") == 1
    if device == "cuda":
        assert set(frame["timing"]) == {"eager"}


@pytest.mark.gpu
def test_one_call_that_cannot_be_captured_makes_the_whole_workload_eager():
    def launch(x, BLOCK):
        assert BLOCK < 128 or x[0].item() == 1
        return launch_double(x, BLOCK)

    x = torch.ones(4096, device="cuda")
    frame = tuner.tune(launch, BLOCKS, (x,), reference=lambda x: 2 * x, search="exhaustive")
    assert frame["timing"].tolist() == ["eager"] * 4


@pytest.mark.gpu
def test_a_pass_over_memory_is_not_served_from_the_cache():
    x = torch.randn(1 << 21, device="cuda")
    frame = tuner.tune(launch_double, {"BLOCK": [32, 1024, 2048]}, (x,), reference=lambda x: 2 * x)
    assert frame["timing"].tolist() == ["graph"] * 3
    assert frame["moved_bytes"].tolist() == [1 << 24] * 3
    assert frame["BLOCK"].iloc[-1] == 32
    assert frame["floor_ratio"][0] > 0.8


@triton.jit
def square_dot(a, b, c, PRECISION: tl.constexpr, K: tl.constexpr):
    rows, inner = tl.arange(0, 64), tl.arange(0, K)
    left, right = tl.load(a + rows[:, None] * 64 + inner), tl.load(b + inner[:, None] * 64 + rows)
    tl.store(c + rows[:, None] * 64 + rows, tl.dot(left, right, input_precision=PRECISION))


@pytest.mark.gpu
def test_tf32_gets_its_own_tolerance():
    def launch(a, b, PRECISION, K):
        c = torch.empty_like(a)
        square_dot[(1,)](a, b, c, PRECISION, K)
        return c

    args = torch.randn(2, 64, 64, device="cuda").unbind()
    space = {"PRECISION": ["ieee", "tf32"], "K": [32, 64]}
    frame = tuner.tune(launch, space, args, reference=lambda a, b: a.double() @ b.double())
    assert sorted(zip(frame["K"], frame["status"], strict=True)) == [(32, "wrong")] * 2 + [(64, "ok")] * 2


@pytest.mark.gpu
def test_an_input_too_large_to_copy_is_used_in_place_and_left_unchanged(fill_gpu):
    def launch(x, BLOCK):
        y = launch_double(x[:1024], BLOCK)
        if BLOCK == 32:
            x[-1:].add_(1)
        if BLOCK == 64:
            x.new_empty(1 << 40)
        return y

    x = torch.ones(1 << 29, device="cuda")
    fill_gpu(leaving=3 << 30)
    frame = tuner.tune(launch, BLOCKS, (x,), reference=lambda x: 2 * x[:1024], search="exhaustive")
    assert statuses(frame, "BLOCK") == {16: "ok", 32: "wrong", 64: "out_of_memory", 128: "ok"}
    assert x[-1].item() == 1


def test_the_default_search_abandons_a_compile_that_runs_far_past_the_rest(tmp_path, monkeypatch):
    def launch(x, n):
        y = torch.empty_like(x)
        sabotaged[(1,)](x, y, "compile_forever" if n % 10 == 9 else f"good{n}", 64)
        return y

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    frame = tuner.tune(
        launch, {"n": range(50)}, (torch.arange(16.0),), reference=lambda x: 2 * x, trials=50, timeout=15
    )
    slow = frame[frame["n"] % 10 == 9]
    assert "abandoned" in set(slow["status"]) <= {"abandoned", "timeout"}
