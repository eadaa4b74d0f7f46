import json
import logging
from dataclasses import replace

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import tuner
from tuner.launches import outcomes
from tuner.launches.grid_ties import tied_to_grid
from tuner.measure.fingerprint import kernel_digest
from tuner.records import Trial

pytestmark = pytest.mark.triton


def scale(x, n, seed, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + offsets, 2 * tl.load(x + offsets, offsets < n), offsets < n)


def row_scaled(x, scales, n: tl.constexpr, STEP: tl.constexpr, GROUP: tl.constexpr):
    row = x + tl.program_id(0) * n
    for start in range(0, n, STEP):
        offsets = start + tl.arange(0, STEP)
        tl.store(row + offsets, tl.load(row + offsets) * tl.load(scales + offsets // GROUP))


def autotuned(**options):
    configs = [triton.Config({"BLOCK": block}, num_warps=warps) for block in (32, 64) for warps in (2, 4)]
    return triton.autotune(configs, ["n"], restore_value=["x"], **options)(triton.jit(scale))


def launch(kernel, n=256, *, size=256, seed=3, device="cpu", **constants):
    x = torch.arange(size, dtype=torch.float32, device=device)
    kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, n, seed, **constants)
    return x


@pytest.fixture
def sweeps(monkeypatch):
    """Stands in for the workers, with trials that are the faster the larger their values. Lists the ops."""
    ops = []

    def trials_of(op, workload, settings, out):
        ops.append(op)
        place = {"op": op.name, "workload": workload.name, "options": workload.options, "gpu": "cpu", "arch": "cpu"}
        outcome = {"variant": "kernel", "status": "ok", "reference": "default"}
        return [
            Trial(**place, **outcome, config=each, time_us=0.9 ** sum(v for v in each.values() if v != "None"))
            for each in op.variants[0].space
        ]

    monkeypatch.setattr(outcomes, "trials_of", trials_of)
    return ops


def values(op):
    return {name: list(each) for name, each in op.variants[0].space.parameters.items()}


@pytest.fixture
def winners(tmp_path, sweeps):
    def tune(program, **options):
        with tuner.capture(**options) as session:
            program()
        session.export(tmp_path / "best.json")
        return tmp_path / "best.json"

    return tune


def test_a_constant_that_changes_the_result_is_wrong_even_on_uniform_inputs(device):
    kernel = triton.jit(row_scaled)
    x, scales = torch.arange(256.0, device=device), torch.full((4,), 3.0, device=device)
    with tuner.capture(sweep={"row_scaled": {"STEP": [16, 64], "GROUP": [16, 32]}}) as session:
        kernel[(4,)](x, scales, 64, 32, GROUP=16)
    (result,) = session.results
    assert result.original == {"STEP": 32, "GROUP": 16, "num_warps": 4, "num_stages": 3}
    verdicts = {(each.config["GROUP"], each.status.replace("compiled", "ok")) for each in result.trials}
    assert verdicts == {(16, "ok"), (32, "wrong")}
    assert torch.equal(x.cpu(), torch.arange(256.0) * (3 if device == "cuda" else 1))
    assert scales.tolist() == [3] * 4
    assert (result.speedup or 1) >= 1 and (result.config is None) == (device == "cpu")


def test_descriptors_get_their_block_shapes_from_the_hook_of_new_configs_too(device):
    def hook(args):
        args["source"].block_shape = args["target"].block_shape = [args["ROWS"], 32]

    @triton.autotune([triton.Config({"ROWS": rows}, pre_hook=hook) for rows in (8, 16)], [])
    @triton.jit
    def negate(source, target, ROWS: tl.constexpr):
        target.store([tl.program_id(0) * ROWS, 0], -source.load([tl.program_id(0) * ROWS, 0]))

    both = torch.randn(64, 64, device=device)
    with tuner.capture(sweep={"negate": {"ROWS": [4, 32]}}) as session:
        halves = [TensorDescriptor.from_tensor(each, [1, 1]) for each in both.chunk(2, 1)]
        for _ in range(2):
            negate[lambda meta: (64 // meta["ROWS"],)](*halves)
    assert [each.launches for each in session.results] == [2]
    assert [(each.status.replace("compiled", "ok"), each.error) for each in session.results[0].trials] == [
        ("ok", 0)
    ] * 3


def test_each_distinct_launch_is_tuned_once_with_its_arguments_as_they_were(no_gpu, sweeps):
    kernel = triton.jit(scale)
    with tuner.capture() as session:
        launch(kernel, 100, size=100, BLOCK=32).zero_()
        for seed in range(2, 9):
            launch(kernel, seed=seed, BLOCK=32, num_warps=32)
    assert [each.launches for each in session.results] == [5, 1, 1, 1]
    assert values(sweeps[0]) == {"num_warps": [8, 16, 32], "num_stages": [1, 2, 3, 4, 5]}
    assert torch.equal(sweeps[1].inputs.kwargs["x"], torch.arange(100.0))
    assert len(session.frame) == 3 * 15 + 25


def test_own_configs_are_widened_under_the_prune_hook(no_gpu, sweeps):
    def prune(configs, args, **_):
        return [each for each in configs if each.kwargs["BLOCK"] != 16]

    with tuner.capture() as session:
        launch(triton.heuristics({})(autotuned(prune_configs_by={"early_config_prune": prune})))
    assert values(sweeps[0]) == {"BLOCK": [32, 64, 128], "num_warps": [1, 2, 4], "num_stages": [1, 2, 3, 4, 5]}
    assert session.results[0].launches == 1


def test_what_a_fixed_grid_depends_on_is_never_varied(no_gpu, sweeps, caplog):
    x = torch.ones(256)
    with tuner.capture():
        autotuned()[(8,)](x, 256, 3)
        autotuned()[lambda meta: (8,)](x, 255, 3)
    with tuner.capture(sweep={"scale": {"BLOCK": [32, 64], "num_warps": [2]}}):
        triton.jit(scale)[(8,)](x, 256, 3, 32)
    assert [values(op)["BLOCK"] for op in sweeps] == [[32, 64], [32, 64], [32]]
    assert "does not follow BLOCK" in caplog.text


def test_a_fixed_axis_fixes_its_own_tile_but_no_other_constant(no_gpu, sweeps):
    def tiles(x, ROWS: tl.constexpr, COLUMNS: tl.constexpr, GROUP: tl.constexpr):
        rows = (tl.program_id(0) // GROUP * GROUP + tl.program_id(0) % GROUP) * ROWS + tl.arange(0, ROWS)
        tl.store(x + rows[:, None] * 32 + tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS), 1.0)

    with tuner.capture(sweep={"tiles": {"ROWS": [16, 32], "COLUMNS": [16, 32], "GROUP": [1, 2]}}):
        triton.jit(tiles)[lambda meta: (32 // meta["ROWS"], 2)](torch.zeros(32, 32), 16, 16, 1)
    assert [values(sweeps[0])[name] for name in ("ROWS", "COLUMNS", "GROUP")] == [[16, 32], [16], [1, 2]]


def test_heuristics_with_no_autotuner_follow_the_winner(no_gpu, winners, spy):
    rules = {"BLOCK": lambda args: 32, "num_warps": lambda args: 2, "seed": lambda args: args["BLOCK"] + 1}
    kernel = triton.heuristics(rules)(triton.jit(scale))

    def program():
        kernel[lambda meta: (256 // meta["BLOCK"],)](torch.ones(256), 256)

    path = winners(program, sweep={"scale": {"BLOCK": [64]}})
    launches = spy(kernel)
    with tuner.apply(path):
        program()
    assert [launches[0][name] for name in rules] == [64, 2, 65]


def test_a_pin_resets_as_the_autotuner_would_and_needs_a_verified_winner(no_gpu, winners):
    path = winners(lambda: launch(autotuned(reset_to_zero=["x"])))
    with tuner.apply(path):
        kernel = autotuned(reset_to_zero=["x"])
        assert [launch(kernel).any().item() for _ in range(2)] == [False, True]
        assert not kernel.cache
    path.write_text(path.read_text().replace('"default"', '""'))
    with tuner.apply(path):
        launch(kernel)
        assert kernel.cache


def test_ties_to_the_grid_are_followed_through_values():
    def body(x, A: tl.constexpr, B: tl.constexpr, C: tl.constexpr, D: tl.constexpr):
        both: tl.constexpr = A * 2
        start = tl.load(x + tl.program_id(0))
        start *= both
        tl.store(x + start // B + tl.arange(0, C), start * tl.load(x + tl.arange(0, D)))

    assert tied_to_grid(triton.jit(body)) == {"A", "B"}


def test_a_matrix_product_also_gets_a_limit_on_registers_and_keeps_the_callers(no_gpu, sweeps, winners, spy):
    @triton.jit
    def kernel(x):
        places = x + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)
        tl.store(places, tl.dot(tl.load(places), tl.load(places)))

    winners(lambda: kernel[(1,)](torch.ones(256)))
    path = winners(lambda: kernel[(1,)](torch.ones(256), maxnreg=64))
    assert [values(op)["maxnreg"] for op in sweeps] == [[255, "None"], [64, 255]]
    launches = spy(kernel)
    with tuner.apply(path):
        kernel[(1,)](torch.ones(256), maxnreg=64)
    assert launches[0]["maxnreg"] == 255


def test_a_pinned_winner_fits_only_its_own_launch(no_gpu, winners, spy):
    path = winners(lambda: launch(autotuned()))
    launches = spy(kernel := autotuned())

    def block(*args, **kwargs):
        launch(kernel, *args, **kwargs)
        return launches[-1]["BLOCK"]

    with tuner.apply(path):
        assert (block(), len(launches)) == (128, 1)
        assert kernel.best_config.all_kwargs() == {"BLOCK": 128, "num_warps": 4, "num_stages": 5}
        assert (block(200), block(size=300)) == (32, 32)
        kernel[(2,)](torch.ones(256), 256, 3)
        assert launches[-1]["BLOCK"] == 32
    assert block() == 32
    forbidding = {"early_config_prune": lambda configs, *_, **__: configs[:2]}
    launches = spy(kernel := autotuned(prune_configs_by=forbidding))
    with tuner.apply(path):
        assert block() == 32


def test_pinned_warps_also_fit_another_seed_but_not_other_constants(no_gpu, winners, spy):
    kernel = triton.jit(scale)
    path = winners(lambda: launch(kernel, BLOCK=32, num_warps=2))
    launches = spy(kernel)
    with tuner.apply(path):
        launch(kernel, seed=77, BLOCK=32, num_warps=2), launch(kernel, BLOCK=64, num_warps=2)
    assert [each["num_warps"] for each in launches] == [8, 2]


@pytest.mark.parametrize("extra", [{"ir_override": "other.ptx"}, {"n": 1}])
def test_a_file_cannot_set_what_is_no_constant(no_gpu, winners, spy, extra):
    path = winners(lambda: launch(triton.jit(scale), BLOCK=32))
    document = json.loads(path.read_text())
    document["winners"][0]["config"] |= extra
    path.write_text(json.dumps(document))
    launches = spy(kernel := triton.jit(scale))
    with tuner.apply(path):
        launch(kernel, BLOCK=32)
    assert "num_warps" not in launches[0]


def test_a_changed_kernel_is_ignored_with_one_warning(no_gpu, winners, spy, caplog):
    path = winners(lambda: launch(triton.jit(scale), BLOCK=32))
    commented, changed = triton.jit(scale), triton.jit(scale)
    commented._unsafe_update_src(commented.src + "    # A remark.\n")
    changed._unsafe_update_src(changed.src.replace("2 *", "3 *"))
    with tuner.apply(path):
        for kernel, warps in ((commented, 16), (changed, None)):
            launches = spy(kernel)
            launch(kernel, BLOCK=32), launch(kernel, size=512, BLOCK=32)
            assert launches[0].get("num_warps") == warps
    assert [each.levelno for each in caplog.records if "source has changed" in each.message] == [logging.WARNING]
    assert [each.status for each in tuner.check(path, tuner.Op("scale", [], print)).verdicts] == ["skipped"]


def test_a_kernels_digest_is_the_same_under_every_python_and_triton():
    assert kernel_digest(triton.jit(scale)) == "5c5dd398ce7f7537"


def test_the_original_stays_unless_another_is_clearly_faster(no_gpu, sweeps, monkeypatch):
    measured = outcomes.trials_of
    monkeypatch.setattr(outcomes, "trials_of", lambda *args: [replace(each, spread_us=1.0) for each in measured(*args)])
    with tuner.capture() as session:
        launch(triton.jit(scale), BLOCK=32)
    assert session.results[0].config == session.results[0].original


def test_sweep_files_for_kernels(no_gpu, sweeps, tmp_path, caplog):
    file = tmp_path / "kernels.toml"
    text = 'kernel = "scale"\nrules = ["BLOCK < n"]\n[parameters]\nBLOCK = [64, 128, 256]'

    def run(text):
        file.write_text(text)
        with tuner.capture(sweep=file):
            launch(triton.jit(scale), BLOCK=32)

    run(text)
    assert values(sweeps[0])["BLOCK"] == [32, 64, 128]
    run(text.replace("scale", "scal"))
    assert "did you mean 'scale'" in caplog.text
    with pytest.raises(tuner.TunerError, match=r"kernels\.toml.*did you mean 'BLOCK'"):
        run(text.replace("BLOCK =", "BLOK ="))
    with pytest.raises(tuner.TunerError, match="names no kernel"):
        run('op = "gemm"')


PROGRAM = """
import os, sys, tempfile

@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128})], ["n"], restore_value=["x"])
@triton.jit
def double(x, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + offsets, 2 * tl.load(x + offsets, offsets < n), offsets < n)

x = torch.ones(500, device="cuda" if torch.cuda.is_available() else "cpu")
double[lambda meta: (triton.cdiv(500, meta["BLOCK"]),)](x, 500)
print(__name__, sys.argv[1:], x.sum().item())
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
sys.exit(int(sys.argv[-1]))
"""


def test_the_command_runs_a_program_once_and_reports(python, tmp_path):
    on_gpu = torch.cuda.is_available()
    command = ["-m", "tuner", "run", "--trials", "3", "--export", "best.json", "--json"]
    environment = {} if on_gpu else {"TRITON_INTERPRET": "1"}
    done = python(PROGRAM, "--budget", "0", before=command, **environment)
    assert done.stderr.count("__main__ ['--budget', '0'] 1000.0") == 1
    (row,) = json.loads(done.stdout)["launches"]
    assert (done.returncode, row["kernel"], sum(row["trials"].values())) == (0, "double", 3)
    assert len(tuner.load(tmp_path / "results")) == 3
    assert (tmp_path / "best.json").exists() == on_gpu == (row["after_us"] is not None)
    assert python(PROGRAM, "7", before=command, **environment).returncode == 7


@pytest.mark.gpu
def test_the_slowest_launch_comes_first_and_a_pin_keeps_the_result(tmp_path):
    kernel = triton.jit(scale)
    with tuner.capture(trials=4) as session:
        launch(kernel, device="cuda", BLOCK=128), launch(kernel, device="cuda", BLOCK=128)
        expected = launch(kernel, 1 << 25, size=1 << 25, device="cuda", BLOCK=512, num_warps=16)
    assert [each.launches for each in session.results] == [1, 2]
    assert session.results[0].speedup > 1
    session.export(tmp_path / "best.json")
    with tuner.apply(tmp_path / "best.json"):
        assert torch.equal(launch(kernel, 1 << 25, size=1 << 25, device="cuda", BLOCK=512, num_warps=16), expected)


def test_torch_compile_still_traces_through_heuristics_while_launches_are_watched():
    class Inner:
        arg_names = ("x",)

        def run(self, x, grid, warmup, N):
            return x + N

    kernel = triton.heuristics({"N": lambda args: 2})(Inner())
    with tuner.capture():
        traced = torch.compile(lambda x: kernel[(1,)](x), backend="eager", fullgraph=True)
        assert traced(torch.ones(1)).item() == 3


def test_the_command_says_which_kernel_was_not_launched(python):
    done = python(PROGRAM, "0", before=["-m", "tuner", "run", "--kernel", "doubled"], TRITON_INTERPRET="1")
    assert "No Triton kernel named doubled was launched" in done.stdout
