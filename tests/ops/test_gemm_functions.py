"""fp8_gemm, fp8_linear and preferred_layout: what they refuse, and which config they choose."""

import runpy
from pathlib import Path

import pytest
import torch

import tuner
from tuner.ops.gemm import OP, fp8_gemm, fp8_linear, preferred_layout
from tuner.ops.gemm.choosing import revise
from tuner.ops.gemm.reference import inputs
from tuner.ops.scale_factors import quantize
from tuner.space.archs import get_arch
from tuner.winners import Winner, dumps

GPU = torch.device("cuda", 0)
WIDE = {"block_m": 128, "block_n": 256, "block_k": 128, "swap": False, "split_k": 1, "stages": 4}
WIDE |= {"look_ahead": True, "take_turns": True, "scale_layout": "mn_major"}
TALL = WIDE | {"block_m": 192, "block_n": 128}


@pytest.fixture
def operands():
    a, b, sfb, _, sfa, _ = inputs(tuner.Workload("w", {"m": 5, "n": 130, "k": 200}), "cpu")
    return {"a": a, "b": b, "sfa": sfa, "sfb": sfb}


def test_results_on_the_cpu():
    runpy.run_path(str(Path(__file__).with_name("gemm_checks.py")))["function_results"]("cpu")


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("a", lambda a: a.float(), "a is torch.float32; pass torch.float8_e4m3fn"),
        ("b", lambda b: b.t(), r"b is \(200, 130\); pass \(m, k\) and \(n, k\)"),
        ("sfa", lambda sfa: sfa[:, :1], r"sfa has shape \(5, 1\); for m=5, n=130 and k=200, pass \(5, 2\)"),
        ("sfa", lambda sfa: None, "must be tensors, not NoneType"),
        ("sfb", lambda sfb: sfb.to("meta"), "put them on one device"),
        ("sfb", lambda sfb: sfb.requires_grad_(), "no gradient"),
    ],
)
def test_a_mistake_gives_the_value_and_the_fix(operands, name, spoil, message):
    with pytest.raises(tuner.TunerError, match=message):
        fp8_gemm(**operands | {name: spoil(operands[name])})


def test_empty_sizes(operands):
    a, b, sfa, sfb = operands.values()
    assert fp8_gemm(a[:0], b, sfa[:0], sfb).shape == (0, 130)
    assert torch.equal(fp8_gemm(a[:, :0], b[:, :0], sfa[:, :0], sfb[:, :0]), torch.zeros(5, 130, dtype=torch.bfloat16))
    assert preferred_layout(0, 130, 200) in ("k_major", "mn_major")
    assert fp8_linear(torch.empty(2, 0, 200), b, sfb).shape == (2, 0, 130)


def test_autocast_changes_nothing(operands):
    x, weights = torch.randn(5, 200) * 1e4, (operands["b"], operands["sfb"])
    with torch.autocast("cpu", dtype=torch.float16):
        result = fp8_linear(x, *weights)
    assert result.isfinite().all() and torch.equal(result, fp8_linear(x, *weights))


def test_torch_compile_takes_both_whole(operands):
    def both(x, a, b, sfa, sfb):
        return fp8_linear(x, b, sfb) + fp8_gemm(a, b, sfa, sfb)

    x = torch.randn(2, 5, 200)
    assert torch.equal(torch.compile(both, backend="aot_eager", fullgraph=True)(x, **operands), both(x, **operands))


@pytest.fixture
def choose(tmp_path, monkeypatch):
    def first(winners, size, arch="sm90", **options):
        monkeypatch.setattr("tuner.applying.dispatch.gpu_of", lambda _: (f"some {arch}", get_arch(arch)))
        monkeypatch.setattr("tuner.ops.gemm.choosing.sm_count", lambda _: 132)
        common = {"op": "gemm", "gpu": "some sm90", "arch": "sm90", "time_us": 1.0}
        rows = [
            Winner(
                **common,
                workload=str(each),
                options=dict(zip(["m", "n", "k", "given"], each, strict=False)),
                variant="tuned" if "swap" in config else "cublas",
                config=config,
            )
            for each, config in winners.items()
        ]
        (tmp_path / "winners.json").write_text(dumps(rows))
        workload = tuner.Workload("new", dict(zip("mnk", size, strict=True)) | options)
        return next(tuner.Dispatcher(OP, tmp_path / "winners.json", revise=revise).choices(workload, GPU))

    return first


def test_a_new_shape_gets_the_tile_that_fills_the_sms_and_a_tuned_one_its_own(choose):
    winners = {(1024, 4096, 7168): WIDE, (1024, 2112, 7168): TALL}
    assert choose(winners, (1024, 2816, 7168)).config == TALL  # 132 tiles.
    assert choose(winners, (1024, 2824, 7168)).config == WIDE  # It is nearer the tall one, which would need 138.
    assert choose({(1024, 2112, 7168): WIDE, (1024, 2100, 7168): TALL}, (1024, 2112, 7168)).config == WIDE


def test_cublas_is_chosen_only_near_its_wins_and_for_scales_that_it_reads(choose):
    winners = {(512, 4096, 7168): {"scale_layout": "mn_major"}, (1024, 2112, 7168): TALL}
    assert choose(winners, (512, 4000, 7168), given="mn_major").variant == "cublas"
    assert choose(winners, (512, 4000, 7168), given="k_major").variant == "tuned"
    assert choose(winners, (512, 4352, 7168), given="mn_major").variant == "tuned"  # 136 of its tiles, or 102.


def test_scales_are_converted_only_where_that_was_timed(choose):
    size = (1024, 4096, 7168)
    assert choose({size: WIDE}, size).config["scale_layout"] == "mn_major"
    assert choose({size: WIDE}, size, given="k_major").config["scale_layout"] == "k_major"
    assert choose({size: TALL, (*size, "k_major"): WIDE}, size, given="k_major").config == WIDE


@pytest.mark.parametrize(("size", "arch"), [((512, 512, 500), "sm90"), ((512, 512, 512), "sm100")])
def test_what_the_tuned_kernel_cannot_take_goes_to_the_plain_one(choose, size, arch):
    choice = choose({(512, 512, 512): WIDE}, size, arch, given="mn_major")
    assert (choice.variant, choice.config["scale_layout"]) == ("plain", "mn_major")
    assert (
        OP.variants[0].space_for(tuner.Workload("w", {"m": 1, "n": 1, "k": 1}), get_arch(arch)).why(choice.config)
        is None
    )


def test_the_preferred_layout_follows_applied_winners_and_needs_no_fp8_units(monkeypatch, tmp_path):
    monkeypatch.setattr("tuner.applying.dispatch.gpu_of", lambda device: ("G", get_arch(f"sm{90 - 10 * device.index}")))
    monkeypatch.setattr("tuner.ops.gemm.choosing.sm_count", lambda _: 132)
    assert preferred_layout(1000, 4000, 7168, device="cuda:1") == "k_major"
    place = {"op": "gemm", "workload": "w", "variant": "tuned", "gpu": "G", "arch": "sm90", "time_us": 1.0}
    for layout in ("k_major", "mn_major"):
        winner = Winner(**place, options={"m": 1000, "n": 4000, "k": 7168}, config=WIDE | {"scale_layout": layout})
        (tmp_path / "best.json").write_text(dumps([winner]))
        with tuner.apply(tmp_path / "best.json"):
            assert preferred_layout(1000, 4000, 7168, device="cuda:0") == layout


def test_the_preferred_layout_is_the_fastest_recorded_or_ties_with_it(monkeypatch):
    monkeypatch.setattr("tuner.applying.dispatch.gpu_of", lambda _: ("NVIDIA H100 80GB HBM3", get_arch("sm90")))
    monkeypatch.setattr("tuner.ops.gemm.choosing.sm_count", lambda _: 132)
    frame = tuner.load(Path(__file__).parents[2] / "results/h100").query("op == 'gemm' and status == 'ok'")
    shapes = frame[frame["workload"].str.fullmatch(r"\d+x\d+x\d+")].groupby("workload", observed=True)
    assert len(shapes) >= 5
    for name, rows in shapes:
        layout = preferred_layout(*map(int, name.split("x")), device=GPU)
        assert rows[rows["scale_layout"] == layout]["time_us"].min() <= 1.02 * rows["time_us"].min(), name


@pytest.mark.parametrize("strict", [False, True])
def test_batch_and_length_stay_dynamic_in_a_traced_layer(strict):
    b, sfb = quantize(torch.randn(256, 256), "per_block")

    class Layer(torch.nn.Module):
        def forward(self, x):
            a, sfa = quantize(x[0], layout=preferred_layout(x.shape[1], 256, 256))
            return fp8_linear(x, b, sfb) + fp8_gemm(a, b, sfa, sfb)

    dynamic = (dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC),)
    exported = torch.export.export(Layer(), (torch.randn(2, 5, 256),), dynamic_shapes=dynamic, strict=strict)
    x = torch.randn(3, 7, 256)
    assert torch.equal(exported.module()(x), Layer()(x))
    assert torch.equal(torch.compile(Layer(), backend="eager", fullgraph=True, dynamic=strict)(x), Layer()(x))
