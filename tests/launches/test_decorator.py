import copy
import inspect
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl

import tuner
from tuner.export import export
from tuner.launches import outcomes

pytestmark = pytest.mark.triton


def double(x, y, n, BLOCK: tl.constexpr, FAULT: tl.constexpr = 0):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if FAULT == 2:
        tl.store(y + (offsets + 1).to(tl.int64) * (1 << 40), 1.0)
    tl.store(y + offsets, 2 * tl.load(x + offsets, offsets < n) + (FAULT == 1), offsets < n)


def accumulate(x, total, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(x + offsets, offsets < n, 0.0)))


def blocks(*sizes, **options):
    return [triton.Config({"BLOCK": size}, **options) for size in sizes]


def tuned(configs, body=double, **options):
    return tuner.autotune(configs, ["n"], **options)(triton.jit(body))


def launch(kernel, device, n=300, y=None):
    x = torch.arange(n, dtype=torch.float32, device=device)
    y = torch.zeros_like(x) if y is None else y
    kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, y, n)
    return x, y


def statuses(kernel, name="BLOCK"):
    return {trial.config[name]: trial.status.replace("compiled", "ok") for trial in kernel.trials}


@pytest.fixture
def sweeps(monkeypatch):
    """Stands in for the workers, with trials that are the faster the larger their block. Lists the configs tried."""
    from tuner.records import Trial
    from tuner.store import Store

    tried = []

    def trials_of(op, workload, settings, out):
        configs = [config for _, config in settings.only[workload.name]] if settings.only else op.variants[0].space
        place = {
            "reference": "majority",
            "op": op.name,
            "workload": workload.name,
            "options": workload.options,
            "gpu": "cpu",
            "arch": "cpu",
        }
        trials = [
            Trial(**place, variant="kernel", config=each, status="ok", time_us=1 / each["BLOCK"]) for each in configs
        ]
        tried.append([each["BLOCK"] for each in configs])
        if out is not None:
            Store(out).add_all(trials)
        return trials

    monkeypatch.setattr(outcomes, "trials_of", trials_of)
    return tried


def test_wrong_crashing_and_uncompilable_configs_never_win(device):
    faulty = [(64, 1), (32, 2), (48, 0), (16, 0), (128, 0)]
    kernel = tuned([triton.Config({"BLOCK": block, "FAULT": fault}) for block, fault in faulty])
    x, y = launch(kernel, device)
    assert statuses(kernel) == {64: "wrong", 32: "crashed", 48: "compile_error", 16: "ok", 128: "ok"}
    assert kernel.best_config in kernel.configs[3:]
    assert kernel.cache == {(300, "torch.float32", "torch.float32"): kernel.best_config}
    assert torch.equal(y, 2 * x if device == "cuda" else 0 * x)


def test_two_results_with_no_majority_need_a_default_or_a_reference(device):
    configs = [triton.Config({"BLOCK": 64, "FAULT": fault}) for fault in (1, 0)]
    with pytest.raises(tuner.TunerError, match="default= or reference="):
        launch(tuned(configs), device)
    for option in ({"default": configs[1]}, {"reference": lambda x, y: y.copy_(2 * x)}):
        launch(kernel := tuned(configs, **option), device)
        assert kernel.best_config is configs[1]


def test_a_space_with_heuristics_inside_and_outside(device, spy):
    space = tuner.Space({"TILE": [16, 32, 64], "num_warps": [1, 2]}, ["TILE >= 32 * num_warps"])

    def body(x, y, n, TILE: tl.constexpr, BLOCK: tl.constexpr, FACTOR: tl.constexpr):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, 2 * TILE)
        tl.store(y + offsets, FACTOR * tl.load(x + offsets, offsets < n), offsets < n)

    inner = triton.heuristics({"BLOCK": lambda args: 2 * args["TILE"]})(triton.jit(body))
    kernel = tuner.autotune(space, ["n"], reference=lambda x: 2 * x)(inner)
    launches = spy(kernel)
    launch(triton.heuristics({"FACTOR": lambda args: args["n"] // 150})(kernel), device)
    assert [trial.status.replace("compiled", "ok") for trial in kernel.trials] == ["ok"] * 3
    assert launches[-1]["BLOCK"] == 2 * kernel.best_config.kwargs["TILE"]


def test_a_configs_hook_runs_before_each_launch_also_in_the_workers(device):
    kernel = tuned(
        blocks(32, 128, pre_hook=lambda args: args["total"].zero_()),
        accumulate,
        reference=lambda x, total: total.copy_(x.sum()),
    )
    for _ in range(2):
        x, total = launch(kernel, device, y=torch.ones(1, device=device))
        assert total.item() == (x.sum().item() if device == "cuda" else 0)
    assert statuses(kernel) == {32: "ok", 128: "ok"}


@pytest.mark.parametrize(("option", "start"), [("reset_to_zero", 0), ("restore_value", 5), (None, 5)])
def test_an_accumulator_gets_one_launch(device, option, start):
    kernel = tuned(blocks(32, 128), accumulate, **({option: ["total"]} if option else {}))
    x, total = launch(kernel, device, y=torch.full((1,), 5.0, device=device))
    assert total.item() == start + (x.sum().item() if device == "cuda" else 0)
    assert statuses(kernel) == {32: "ok", 128: "ok"}


def split_sum(x, y, n, BLOCK: tl.constexpr):
    """As in a split-K GEMM, a lone program stores its result and several add theirs up."""
    part = tl.sum(tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)))
    if BLOCK == 256:
        tl.store(y + tl.arange(0, 2), part)
    else:
        tl.atomic_add(y + tl.arange(0, 2), part)


@pytest.mark.parametrize(
    "options",
    [
        {"reset_to_zero": ["y"], "default": {"BLOCK": 256}},
        {"restore_value": ["y"], "default": {"BLOCK": 256}},
        {"pre_hook": lambda args, reset_only=False: args["y"].zero_(), "default": {"BLOCK": 256}},
        {"reset_to_zero": ["y"], "reference": lambda x, y: y.fill_(x.sum())},
        {"reset_to_zero": ["y"], "reference": lambda **named: named["x"].sum().repeat(2)},
    ],
)
def test_configs_may_add_to_an_output_that_the_autotuner_puts_right(device, options):
    kernel = tuned(blocks(256, 64), split_sum, **options)
    launch(kernel, device, n=256, y=torch.zeros(2, device=device))
    assert statuses(kernel) == {256: "ok", 64: "ok"}


def row_max(x, y, n, BLOCK: tl.constexpr):
    columns, row = tl.arange(0, BLOCK), tl.program_id(0)
    tl.store(y + row, tl.max(tl.load(x + row * n + columns, columns < n, 0.0)))


@pytest.mark.parametrize(("value", "options"), [(0, {}), (1, {"reference": lambda x: x.amax(1)})])
def test_a_warm_up_on_constant_data_hides_no_wrong_config(device, value, options):
    kernel = tuned(blocks(16, 64, 128), row_max, **options)
    x, y = torch.full((32, 64), float(value), device=device), torch.zeros(32, device=device)
    kernel[(32,)](x, y, 64)
    assert statuses(kernel) == {16: "wrong", 64: "ok", 128: "ok"}
    assert x.unique().tolist() == [value]


def masked_sum(x, keep, y, partial, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    total = tl.sum(tl.load(x + columns, (columns < n) & (tl.load(keep + columns, columns < n, 0.0) != 0), 0.0))
    tl.store(y + tl.arange(0, 2), total)
    tl.store(partial + tl.arange(0, 2), BLOCK)


def sum_with(device, x, **options):
    kernel = tuned(blocks(16, 64, 128), masked_sum, **options)
    kernel[(1,)](x.to(device), torch.ones(64, device=device), *torch.zeros(2, 2, device=device), 64)
    return statuses(kernel)


def test_unchecked_arguments_may_differ_and_the_others_are_still_checked(device):
    with pytest.raises(tuner.TunerError, match="unchecked="):
        sum_with(device, torch.rand(64))
    assert sum_with(device, torch.rand(64), unchecked="partial") == {16: "wrong", 64: "ok", 128: "ok"}


def test_neither_noise_nor_autocast_nor_an_earlier_failure_refuses_a_right_kernel(device, store):
    def reference(x, keep):
        """Right only for a mask of zeros and ones, and for positive values."""
        return (x.abs()[None] @ keep[:, None]).repeat(1, 2)[0]

    options = {"unchecked": ["partial"], "reference": reference}
    with torch.autocast(device):
        with pytest.raises(tuner.TunerError, match="3 wrong"):
            sum_with(device, -torch.rand(64), **options)
        assert sum_with(device, torch.rand(64), **options) == {16: "wrong", 64: "ok", 128: "ok"}
    assert not list(store.glob("*/winners/*.json"))


def test_a_warm_up_on_zeros_does_not_pass_what_noise_has_refused(device):
    kernel = tuned(blocks(16, 32), row_max, reference=lambda x: x.amax(1))
    with pytest.raises(tuner.TunerError, match="2 wrong"):
        kernel[(32,)](torch.zeros(32, 64, device=device), torch.zeros(32, device=device), 64)


def test_a_grid_that_is_empty_for_one_config_is_still_tuned(device):
    kernel, x = tuned(blocks(128, 32, 16), reference=lambda x: 2 * x), torch.rand(64, device=device)
    kernel[lambda meta: (64 // meta["BLOCK"],)](x, torch.zeros_like(x), 64)
    assert statuses(kernel) == {128: "wrong", 32: "ok", 16: "ok"}


def test_a_launch_that_does_no_work_settles_nothing(no_gpu, sweeps, monkeypatch, store):
    kernel, x = tuned(blocks(32, 64)), torch.ones(4)
    kernel[(0,)](x, x, 4)
    assert not sweeps and not kernel.cache
    verified = outcomes.trials_of
    monkeypatch.setattr(outcomes, "trials_of", lambda *args: [replace(each, reference="") for each in verified(*args)])
    for _ in range(5):
        kernel[(1,)](x, x, 4)
    assert len(sweeps) == 3 and not list(store.glob("*/winners/*.json"))


def test_a_stored_winner_serves_no_other_heuristic_and_no_other_size_of_a_tensor_key(no_gpu, sweeps):
    def run(heuristic, size):
        kernel = tuner.autotune(blocks(32, 64), ["x"])(triton.heuristics({"FAULT": heuristic})(triton.jit(double)))
        launch(kernel, no_gpu, n=size)
        return len(sweeps)

    assert [run(lambda _: 0, 100), run(lambda _: 0, 100), run(lambda _: 1, 100), run(lambda _: 0, 96)] == [1, 1, 2, 3]


def test_a_hook_exempts_no_output_that_holds_the_answer(device):
    def short(x, y, n, BLOCK: tl.constexpr):
        tl.store(y + tl.arange(0, BLOCK), 2 * tl.load(x + tl.arange(0, BLOCK)))

    kernel = tuned(blocks(16, 64), short, reference=lambda x: 2 * x, pre_hook=lambda args, reset_only=False: None)
    launch(kernel, device, n=64, y=2 * torch.arange(64.0, device=device))
    assert statuses(kernel) == {16: "wrong", 64: "ok"}


def test_hooks_run_around_the_tuning_and_not_again(no_gpu, sweeps):
    calls = []
    kernel = tuned(
        blocks(32, 64),
        pre_hook=lambda args, reset_only=False: calls.append(("pre", args["n"], reset_only, len(sweeps))),
        post_hook=lambda args, exception: calls.append(("post", args["n"], exception, len(sweeps))),
    )
    launch(kernel, no_gpu), launch(kernel, no_gpu)
    assert calls == [("pre", 300, False, 0), ("post", 300, None, 1), ("pre", 300, True, 1)]


def test_prune_hooks_choose_what_is_tried(no_gpu, sweeps):
    prune = {
        "early_config_prune": lambda configs, args, **_: [each for each in configs if each.kwargs["BLOCK"] < args["n"]],
        "perf_model": lambda BLOCK, **_: -BLOCK,
        "top_k": 2,
    }
    kernel = tuned(blocks(16, 32, 64, 128), prune_configs_by=prune)
    launch(kernel, no_gpu, n=100), launch(kernel, no_gpu, n=20)
    assert sweeps == [[64, 32]]
    assert [each.kwargs["BLOCK"] for each in kernel.cache.values()] == [64, 16]


def test_each_key_is_tuned_once_for_all_who_share_a_store(no_gpu, sweeps, store):
    stock_only = {"warmup": 5, "rep": 5, "use_cuda_graph": True, "do_bench": print, "cache_results": True}
    for kernel in (tuned(blocks(32, 64)), tuned(blocks(32, 64), **stock_only)):
        launch(kernel, no_gpu), launch(kernel, no_gpu), launch(kernel, no_gpu, n=301)
        assert kernel.best_config.kwargs == {"BLOCK": 64}
    assert len(sweeps) == 2
    assert len(tuner.load(store)) == 4
    launch(kernel := tuned(blocks(32, 64, 128)), no_gpu)
    assert kernel.best_config.kwargs == {"BLOCK": 128}
    assert min(kernel.configs_timings, key=kernel.configs_timings.get) is kernel.best_config


def test_other_constants_and_a_namesake_get_winners_of_their_own(no_gpu, sweeps, store, monkeypatch):
    x = torch.ones(8)
    for module, fault in (("one", 0), ("one", 1), ("other", 3)):
        monkeypatch.setattr(double, "__module__", module)
        tuned(blocks(32, 64))[(1,)](x, x, 8, FAULT=fault)
    assert tuner.load(store)["stale"].tolist() == [False] * 6


def test_applying_a_file_does_not_reset_again(no_gpu, sweeps, store, tmp_path):
    kernel = tuned(blocks(32, 64), accumulate, reset_to_zero=["total"])
    launch(kernel, no_gpu, y=torch.ones(1))
    export(store, "json", tmp_path / "best.json")
    with tuner.apply(tmp_path / "best.json"):
        assert launch(kernel, no_gpu, y=torch.ones(1))[1].item() == 1


def test_a_store_that_cannot_be_written_costs_only_a_warning(no_gpu, sweeps, tmp_path, caplog):
    (tmp_path / "file").touch()
    launch(kernel := tuned(blocks(32, 64), store=tmp_path / "file"), no_gpu)
    assert kernel.best_config.kwargs == {"BLOCK": 64}
    assert "TUNER_STORE" in caplog.text


def test_the_switch_forbids_tuning_and_an_export_serves_instead(no_gpu, sweeps, store, tmp_path, monkeypatch):
    launch(tuned(blocks(32, 64)), no_gpu)
    export(store, "json", tmp_path / "best.json")

    def block(n):
        launch(kernel := tuned(blocks(32, 64), store=tmp_path / "empty"), no_gpu, n)
        return kernel.best_config.kwargs["BLOCK"]

    monkeypatch.setenv("TUNER_TUNING", "off")
    assert block(300) == 32
    with tuner.apply(tmp_path / "best.json"):
        assert (block(300), block(500)) == (64, 64)
        monkeypatch.setenv("TUNER_TUNING", "error")
        assert block(300) == 64
        with pytest.raises(tuner.TunerError, match="forbids tuning"):
            block(500)
    assert len(sweeps) == 1


def test_a_launch_that_cannot_leave_the_process_is_left_to_triton(no_gpu, caplog):
    unpicklable = (each for each in ())
    kernel = tuned(blocks(32, 64, pre_hook=lambda args: (unpicklable, args["y"].add_(1))))
    _, y = launch(kernel, no_gpu)
    assert y.tolist() == [1] * 300
    assert kernel.best_config in kernel.configs
    assert "unverified" in caplog.text


def test_dicts_serve_as_configs_and_a_name_as_a_list():
    kernel = tuner.autotune([{"BLOCK": 32, "num_warps": 2}], "FAULT", restore_value="y")(triton.jit(double))
    assert (kernel.configs[0].kwargs, kernel.configs[0].num_warps) == ({"BLOCK": 32}, 2)
    assert (kernel.keys, kernel.restore_value) == (["FAULT"], ["y"])


def test_mistakes_are_named(caplog):
    with pytest.raises(tuner.TunerError, match=r"put it above @triton\.jit"):
        tuner.autotune(blocks(32), ["n"])(double)
    with pytest.raises(tuner.TunerError, match="reference's 'X' is no argument; did you mean 'x'"):
        tuned(blocks(32), reference=lambda X: 2 * X)
    with pytest.raises(tuner.TunerError, match="did you mean 'num_warps'"):
        tuned({"BLOCK": [32], "num_warp": [4]})
    tuned({"BLOCK": [32], "waves_per_eu": [2]})
    copy.deepcopy(tuner.autotune(blocks(32), ["N"])(triton.heuristics({})(SimpleNamespace(fn=double, arg_names=["n"]))))
    assert "key 'N' is no argument, and is ignored; did you mean 'n'" in caplog.text
    with pytest.raises(tuner.TunerError, match="'BLOK' is no argument; did you mean 'BLOCK'"):
        tuned({"BLOK": [32]})
    with pytest.raises(tuner.TunerError, match="not among the configs"):
        tuned(blocks(32), default={"BLOCK": 64})
    with pytest.raises(tuner.TunerError, match="may have 100,000"):
        tuned({"A": range(1000), "B": range(1000)})


PROGRAM = """
@tuner.autotune([triton.Config({"BLOCK": b, "ADD": a}) for b, a in [(48, 0), (16, 1), (32, 0), (64, 0)]], ["n"])
@triton.jit
def double(x, y, n, BLOCK: tl.constexpr, ADD: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + offsets, 2 * tl.load(x + offsets, offsets < n) + ADD, offsets < n)

def run(x):
    y = torch.empty_like(x)
    double[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, x.numel())
    return y

x = torch.randn(100, device="cuda" if torch.cuda.is_available() else "cpu")
assert torch.equal(run(x), 2 * x)
print(double.best_config.kwargs["BLOCK"], len(double.trials))
"""


def test_the_interpreter_gets_a_valid_config_and_stores_nothing(python, store):
    referenced = PROGRAM.replace('["n"])', '["n"], reference=lambda x: 2 * x + 1)').replace("2 * x)\n", "2 * x + 1)\n")
    done = python(PROGRAM + referenced, TRITON_INTERPRET="1")
    assert done.stdout.split() == ["32", "0", "16", "0"], done.stderr
    assert not store.exists()


def test_the_interpreter_is_not_misled_by_constant_data(python):
    program = f"""
@tuner.autotune([triton.Config({{"BLOCK": size}}) for size in (16, 64, 128)], ["n"])
@triton.jit
{inspect.getsource(row_max)}
row_max[(32,)](torch.zeros(32, 64), torch.zeros(32), 64)
print(row_max.best_config.kwargs["BLOCK"])
"""
    done = python(program, TRITON_INTERPRET="1")
    assert done.stdout.split() == ["64"], done.stderr


def test_a_notebook_cell(tmp_path, device):
    cells = ["import torch, triton, triton.language as tl, tuner", PROGRAM]
    if device == "cpu":
        cells[1] = PROGRAM.replace("assert torch.equal(run(x), 2 * x)", "run(x)")
        stub = f"import runpy; stub = runpy.run_path({__file__.replace('test_decorator', 'conftest')!r})"
        cells[0] += f"\n{stub}\ntriton.runtime.driver.set_active(stub['DriverWithNoGpu']())"
        cells[1] = cells[1].replace('"cuda" if', '"cpu" if')
    cells[0] += f"\nimport os; os.environ['TUNER_STORE'] = {str(tmp_path)!r}"
    pytest.importorskip("IPython")
    shell = f"import IPython; s = IPython.InteractiveShell(); [s.run_cell(c, True).raise_error() for c in {cells!r}]"
    done = subprocess.run([sys.executable, "-c", shell], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.stdout.split()[-2:] in (["32", "4"], ["64", "4"]), done.stdout + done.stderr


@pytest.mark.gpu
def test_processes_that_share_a_store_tune_once_and_torch_compile_gets_their_winner(python):
    from concurrent.futures import ThreadPoolExecutor

    program = PROGRAM + "assert torch.equal(torch.compile(run, fullgraph=True)(x), 2 * x)\nprint(len(double.configs))"
    with ThreadPoolExecutor() as threads:
        runs = list(threads.map(lambda _: python(program), range(2)))
    printed = sorted(each.stdout.split() for each in runs)
    assert [each[1:] for each in printed] == [["0", "1"], ["4", "1"]], [each.stderr for each in runs]


def test_torch_compile_is_offered_the_winners(no_gpu, sweeps):
    kernel = tuned(blocks(32, 64))
    launch(kernel, no_gpu)
    assert len(kernel.configs) == 2
    offered = []

    def backend(graph, inputs):
        offered.extend(kernel.configs)
        return graph

    torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1))
    assert offered == [kernel.best_config]


def test_a_wrapper_of_another_library_may_be_inside():
    class Wrapper:
        def __init__(self, fn):
            self.fn, self.arg_names = fn, fn.arg_names

    inner = Wrapper(triton.heuristics({})(tuned(blocks(32)).fn))
    assert tuner.autotune(blocks(32, 64), ["n"])(inner).fn is inner


def test_a_new_key_of_a_list_reads_no_other_keys_trials(no_gpu, sweeps, store):
    kernel = tuned(blocks(32, 64))
    launch(kernel, "cpu", 100), launch(kernel, "cpu", 200)
    assert len({each.parent for each in store.rglob("*.parquet")}) == 2
    assert len(tuner.load(store)) == 4
