import gc
import weakref
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.tools.tensor_descriptor import TensorDescriptor

import tuner
from tuner.applying.replay import replay_of
from tuner.winners import Winner, dumps


@triton.jit
def add_kernel(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < n) + tl.load(y + at, at < n), at < n)


@triton.jit
def copy_kernel(source, target):
    target.store([0, 0], source.load([0, 0]))


def add_tails(x, y, skipped, BLOCK):
    out = torch.empty(len(x), dtype=x.dtype, device=x.device)
    n = len(x) - skipped
    add_kernel[(triton.cdiv(n, BLOCK),)](x[skipped:], y[skipped:], out[skipped:], n, BLOCK=BLOCK)
    return out[skipped:], None


def copy_block(x):
    out = torch.empty_like(x)
    copy_kernel[(1,)](*(TensorDescriptor.from_tensor(each, list(x.shape)) for each in (x, out)))
    return out


def add_op(**fields):
    def space(workload, arch):
        return tuner.Space({"BLOCK": [64, 128, 256]}, ["BLOCK <= n"], {"n": workload.options["n"]})

    variants = [
        tuner.Variant("torch", lambda x, y, skipped: (x[skipped:] + y[skipped:], None), baseline=True),
        tuner.Variant("kernel", add_tails, space),
    ]
    return tuner.Op("add", variants, lambda workload, device: (), **fields)


def winners_file(path, blocks, gpu="G", arch="sm90"):
    common = {"op": "add", "variant": "kernel", "gpu": gpu, "arch": arch, "time_us": 1.0}
    path.write_text(
        dumps([Winner(**common, workload=str(n), options={"n": n}, config={"BLOCK": b}) for n, b in blocks.items()])
    )
    return path


def first_choice(dispatcher, n):
    choice = next(dispatcher.choices(tuner.Workload("new", {"n": n}), torch.device("cuda", 0)))
    return choice.match, choice.config.get("BLOCK")


@pytest.fixture
def on(monkeypatch):
    def pretend(gpu, arch):
        monkeypatch.setattr("tuner.applying.dispatch.gpu_of", lambda _: (gpu, tuner.space.archs.get_arch(arch)))

    pretend("G", "sm90")
    return pretend


@pytest.fixture
def launched():
    """What a driver with no GPU is asked to launch."""
    calls = []
    driver = SimpleNamespace(
        get_current_device=lambda: "recorder",
        get_current_stream=lambda device: 77,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        launcher_cls=lambda source, metadata: lambda *arguments: calls.append(arguments),
        utils=SimpleNamespace(
            load_binary=lambda *_: (1, 2, 0, 0, 1024),
            unload_module=lambda _: None,
            get_device_properties=lambda _: {"max_shared_mem": 232448},
        ),
    )
    before = triton.runtime.driver._active
    triton.runtime.driver.set_active(driver)
    yield calls
    for kernel in (add_kernel, copy_kernel):
        kernel.device_caches.clear()
    gc.collect()
    triton.runtime.driver._active = before


def test_the_nearest_shipped_winner_that_passes_the_rules_is_chosen(tmp_path, on):
    dispatcher = tuner.Dispatcher(add_op(), winners_file(tmp_path / "s.json", {256: 256, 4096: 128}))
    assert first_choice(dispatcher, 256) == ("exact", 256)
    assert first_choice(dispatcher, 300) == ("nearest", 256)
    assert first_choice(dispatcher, 200) == ("nearest", 128)
    assert first_choice(dispatcher, 100) == ("default", None)


def test_an_applied_winner_beats_a_shipped_one_only_where_it_is_as_near(tmp_path, on):
    dispatcher = tuner.Dispatcher(add_op(), winners_file(tmp_path / "s.json", {256: 256, 4096: 128}))
    with tuner.apply(winners_file(tmp_path / "a.json", {256: 64})):
        assert first_choice(dispatcher, 256) == ("exact", 64)
        assert first_choice(dispatcher, 4000) == ("nearest", 128)


def test_this_shape_on_a_sister_gpu_beats_a_distant_shape_on_this_one(tmp_path, on):
    dispatcher = tuner.Dispatcher(add_op(), winners_file(tmp_path / "sister.json", {1000: 64, 90000: 128}, gpu="S"))
    with tuner.apply(winners_file(tmp_path / "own.json", {100000: 256})):
        assert first_choice(dispatcher, 1000) == ("arch", 64)
        assert first_choice(dispatcher, 90000) == ("nearest", 256)


def test_an_op_says_what_is_near(tmp_path, on):
    op = add_op(distance=lambda tuned, new: 0.0 if tuned["n"] % 2 == new["n"] % 2 else 9.0)
    dispatcher = tuner.Dispatcher(op, winners_file(tmp_path / "s.json", {256: 256, 4097: 128}))
    assert first_choice(dispatcher, 257) == ("nearest", 128)


def test_a_look_up_that_finds_its_own_winner_measures_no_distance(tmp_path):
    op = add_op(distance=lambda tuned, new: pytest.fail("measured"))
    with tuner.apply(winners_file(tmp_path / "a.json", {256: 64, 4096: 128})):
        assert tuner.lookup(op, {"n": 4096}, gpu="G").config == {"BLOCK": 128}


def test_an_op_revises_its_choices_and_the_rules_have_the_last_word(tmp_path, on):
    def halved_last_first(winners, workload, device):
        return [replace(each, config={"BLOCK": each.config["BLOCK"] // 2}) for each in reversed(winners)]

    shipped = winners_file(tmp_path / "s.json", {256: 128, 4096: 1024})
    dispatcher = tuner.Dispatcher(add_op(), shipped, revise=halved_last_first)
    assert first_choice(dispatcher, 600) == ("nearest", 512)
    assert first_choice(dispatcher, 256) == ("exact", 64)


def test_another_arch_borrows_winners_only_if_the_op_allows_it(tmp_path, on):
    shipped = winners_file(tmp_path / "s.json", {256: 256})
    on("Other", "sm80")
    assert first_choice(tuner.Dispatcher(add_op(), shipped), 256) == ("default", None)
    assert first_choice(tuner.Dispatcher(add_op(), shipped, any_arch=True), 256) == ("arch", 256)


def test_cpu_tensors_take_the_torch_variant_and_plans_end_with_an_apply(tmp_path):
    shipped = winners_file(tmp_path / "s.json", {256: 256})
    dispatcher, x = tuner.Dispatcher(add_op(), shipped, any_arch=True), torch.arange(256.0)
    plan = dispatcher.plan("key", tuner.Workload("w", {"n": 256}), x, x, 254)
    assert (plan.choice.variant, plan(x, x + 1)[0].tolist()) == ("torch", [509, 511])
    assert dispatcher.get("key") is plan
    with tuner.apply(shipped):
        assert dispatcher.get("key") is None


@pytest.mark.triton
def test_a_replay_launches_what_the_call_does_on_the_new_tensors(launched):
    first = torch.zeros(100)
    play = replay_of(lambda x, y: add_tails(x, y, 4, 64), [first, first])
    assert not launched
    x, y = torch.zeros(100), torch.zeros(104)[4:]
    out, nothing = play(x, y)
    add_tails(x, y, 4, 64)
    replayed, stock = launched
    assert replayed[:6] == stock[:6] and replayed[:4] == (2, 1, 1, 77)
    assert replayed[9:] == (x[4:].data_ptr(), y[4:].data_ptr(), out.data_ptr(), 96, 64)
    assert (out.shape, out.storage_offset(), nothing) == ((96,), 4, None)


@pytest.mark.triton
def test_a_replay_points_descriptors_at_the_new_tensors_and_keeps_no_old_one(launched):
    first = torch.zeros(16, 16)
    storage = weakref.ref(first.untyped_storage())
    play = replay_of(copy_block, [first])
    del first
    gc.collect()
    assert storage() is None
    x = torch.zeros(16, 16)
    out = play(x)
    assert [each.base.data_ptr() for each in launched[0][9:]] == [x.data_ptr(), out.data_ptr()]


@pytest.mark.triton
def test_a_replays_scratch_tensors_are_aligned_and_do_not_overlap(launched):
    def through_two(x):
        first, second, out = x.new_empty(131), x.new_empty(200), torch.empty_like(x)
        add_kernel[(1,)](x, first, second[4:], 100, BLOCK=128)
        add_kernel[(1,)](first, second, out, 100, BLOCK=128)
        return out

    out = replay_of(through_two, [torch.zeros(100)])(torch.zeros(100))
    (_, first, inside_second), (first_again, second, last) = (each[9:12] for each in launched)
    assert (first_again, inside_second, last) == (first, second + 16, out.data_ptr())
    assert first % 16 == second % 16 == 0 and (second - first >= 131 * 4 or first - second >= 200 * 4)
    assert out.untyped_storage().nbytes() == 400


@pytest.mark.triton
def test_a_call_that_passes_an_address_as_a_number_is_not_replayed(launched):
    assert replay_of(lambda x: add_kernel[(1,)](x, x, x, 4, BLOCK=64) and None, [torch.zeros(4)])
    assert not replay_of(lambda x: add_kernel[(1,)](x, x, x, x.data_ptr() + 4, BLOCK=64) and None, [torch.zeros(4)])


CAPTURED = torch.zeros(4)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x + 1,
        lambda x: x.zero_(),
        lambda x: x.t().contiguous(),
        lambda x: x.t().reshape(-1),
        lambda x: x[torch.empty(0, dtype=torch.int64)],
        lambda x: torch.empty(int(x[0, 0])),
        lambda x: CAPTURED,
    ],
)
def test_a_call_that_computes_copies_or_captures_is_not_replayed(call):
    x = torch.ones(2, 2)
    assert replay_of(call, [x]) is None
    assert x.sum() == 4


@pytest.mark.gpu
def test_plans_run_on_the_current_stream_and_in_graphs(tmp_path):
    gpu = torch.cuda.get_device_name()
    dispatcher = tuner.Dispatcher(add_op(), winners_file(tmp_path / "s.json", {1000: 128}, gpu))
    x, y = torch.rand(2, 1000, device="cuda")
    plan = dispatcher.plan("key", tuner.Workload("w", {"n": 1000}), y, y, 4)
    assert plan.choice.config == {"BLOCK": 128}
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out, _ = plan(x, y)
    x.add_(1)
    graph.replay()
    assert torch.equal(out, (x + y)[4:])
    block = torch.rand(16, 16, device="cuda")
    assert torch.equal(replay_of(copy_block, [block + 1])(block), block)


@pytest.mark.triton
@pytest.mark.skipif(not triton.__version__.startswith("3.6."), reason="only this release's launcher is gone around")
def test_going_around_tritons_launcher_passes_on_what_it_would(launched, monkeypatch):
    from triton.backends.nvidia import driver

    from tuner.measure import triton_api

    module = SimpleNamespace(launch=lambda *arguments: launched.append(arguments))
    monkeypatch.setattr(driver, "compile_module_from_src", lambda **_: module)
    monkeypatch.setattr(driver, "library_dirs", list)
    triton.runtime.driver.active.launcher_cls = driver.CudaLauncher
    arguments = (torch.ones(64), torch.ones(64), torch.ones(64), 64)
    compiled, launcher, template = triton_api.Launch(
        add_kernel, arguments, {"BLOCK": 64, "launch_pdl": True}, (3,)
    ).load()
    compiled.run(3, 1, 1, None, compiled.function, compiled.packed_metadata, None, None, None, *arguments, 64)
    assert launcher is module.launch
    assert launched == [tuple(template)]
