from dataclasses import replace

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from tuner import Layout, TunerError
from tuner.ops.scale_factors import LAYOUTS, dequantize, lay_out, quantize, restore

BLOCKS = {"per_token": (1, 128), "per_block": (128, 128), "mx": (1, 32)}


def block_by_block(x, gran_mn, gran_k, rounds):
    x, rows = x.cpu().float(), []
    for top in range(0, x.shape[0], gran_mn):
        rows.append([])
        for left in range(0, x.shape[1], gran_k):
            block = x[top : top + gran_mn, left : left + gran_k]
            scale = block.abs().max().clamp(min=1e-4) / 448
            rows[-1].append(scale.double().log2().ceil().exp2().float() if rounds else scale)
    sf = torch.tensor(rows)
    spread = sf.repeat_interleave(gran_mn, 0).repeat_interleave(gran_k, 1)[: x.shape[0], : x.shape[1]]
    return (x * (1 / spread)).to(torch.float8_e4m3fn), sf, spread


@pytest.mark.parametrize("recipe", BLOCKS)
@pytest.mark.parametrize("name", [name for name in LAYOUTS if name != "k_grouped"])
def test_every_recipe_goes_straight_into_every_layout(name, recipe, device):
    layout, (gran_mn, gran_k) = LAYOUTS[name], BLOCKS[recipe]
    shape = (gran_mn + 4, 4 * gran_k + 40) if all(layout.pads) else (gran_mn // 128 * 128 + 32, 8 * gran_k - 3)
    x = (torch.randn(shape, device=device) ** 3).bfloat16()
    expected, scales, spread = block_by_block(x, gran_mn, gran_k, recipe == "mx" or layout.element == "ue8m0")
    if layout.element == "ue8m0":
        scales = scales.repeat_interleave(gran_mn, 0)[: shape[0]]
    q, sf = quantize(x, recipe, layout=name)
    assert q.is_contiguous() and torch.equal(q.cpu().view(torch.uint8), expected.view(torch.uint8))
    assert torch.equal(sf.cpu(), lay_out(scales, name)) and sf.stride() == layout.spec(scales.shape).stride
    assert torch.equal(dequantize(q, sf, recipe, layout=name).cpu(), expected.float() * spread)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_groups_and_strides_change_nothing(dtype, device):
    x = torch.randn(2, 300, 14, device=device, dtype=dtype, requires_grad=True).mT[:, ::2, 1:]
    q, sf = quantize(x, layout="mn_major")
    assert sf.stride() == (24, 1, 8) and not sf.requires_grad
    for group in range(2):
        expected, scales, _ = block_by_block(x[group].detach(), 1, 128, False)
        assert torch.equal(q[group].cpu().float(), expected.float()) and torch.equal(sf[group].cpu(), scales)


def test_groups_along_k_are_packed_one_by_one(device):
    x, ks = torch.randn(768, 12, device=device), [128, 0, 640]
    q, sf = quantize(x, layout="k_grouped", ks=ks)
    expected, scales, spread = block_by_block(x.t(), 1, 128, True)
    assert q.is_contiguous() and torch.equal(q.cpu().float(), expected.float().t())
    assert sf.shape == (3, 12) and (sf[0] >> 8 == 0).all()
    assert torch.equal(restore(sf, "k_grouped", (12, 6), ks=ks).cpu(), scales)
    assert torch.equal(dequantize(q, sf, layout="k_grouped", ks=ks).cpu(), (expected.float() * spread).t())


def test_scales_are_rounded_up_before_the_values_are_divided(device):
    just_above = torch.tensor(2.0**-10).nextafter(torch.tensor(1.0))
    x = (torch.tensor([0.75, 2.0**-10, just_above]) * 448)[:, None].repeat(1, 128).to(device)
    q, sf = quantize(x, ue8m0=True)
    assert sf.flatten().tolist() == [1, 2.0**-10, 2.0**-9]
    assert q[:, 0].float().tolist() == [320, 448, 224]


def test_every_tie_and_subnormal_rounds_as_torch_does(device):
    values = torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
    ties = torch.cat([(values[1:] + values[:-1]) / 2, torch.tensor([0.0, 448.0])])
    x = torch.stack([ties, -ties, ties.nextafter(ties * 2), ties.nextafter(ties * 0)]).clamp(max=448)
    x[:, -1] = 448
    q, _ = quantize(x.to(device))
    assert torch.equal(q.cpu().view(torch.uint8), x.to(torch.float8_e4m3fn).view(torch.uint8))


@pytest.mark.parametrize("layout", ["k_major", "packed_ue8m0"])
@pytest.mark.parametrize("value", [float("nan"), -float("nan"), float("inf")])
def test_a_value_that_is_not_finite_spoils_its_block_and_no_other(value, layout, device):
    x = torch.zeros(2, 256, device=device)
    x[1, 3] = value
    back = dequantize(*quantize(x, layout=layout), layout=layout)
    assert back[1, :128].isnan().all() and not back[0].any() and not back[1, 128:].any()


def test_a_lazily_negated_view_keeps_its_sign(device):
    ones = torch.ones(2, 128, device=device)
    assert (dequantize(*quantize(torch.complex(ones, ones).conj().imag, ue8m0=True)) == -1).all()


def test_no_rows_are_no_error(device):
    q, sf = quantize(torch.ones(0, 256, device=device), layout="mn_major")
    assert (q.shape, sf.shape, dequantize(q, sf, layout="mn_major").shape) == ((0, 256), (0, 2), (0, 256))


def test_torch_compile_takes_quantize_whole_and_steps_around_a_transform(device):
    def both(x):
        q, sf = quantize(x * 2, layout="packed_ue8m0")
        return q.float(), sf + 0

    compiled = torch.compile(both, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows in (5, 8):
        x = torch.randn(rows, 256, device=device)
        assert all(map(torch.equal, compiled(x), both(x)))
    assert torch.equal(torch.compile(lambda sf: lay_out(sf + 1, "mn_major"), backend="eager")(x), x + 1)


@pytest.mark.parametrize("name", ["mn_major", "mine"])
def test_a_layout_that_a_user_built_is_kept_when_torch_traces(name, device):
    layout, x = replace(LAYOUTS["mn_major"], name=name, tile=Layout((16, 1))), torch.randn(5, 256, device=device)
    _, expected = quantize(x, layout=layout)
    with FlopCounterMode(display=False):
        _, watched = quantize(x, layout=layout)
    _, compiled = torch.compile(lambda x: quantize(x, layout=layout), backend="eager")(x)
    for sf in (watched, compiled):
        assert sf.stride() == (1, 16)
        torch.testing.assert_close(sf, expected)


@pytest.mark.gpu
def test_offsets_past_int32():
    x = torch.zeros(2**17 + 1, 2**14, dtype=torch.bfloat16, device="cuda")
    x[-1, -1] = 896
    q, sf = quantize(x, layout="mn_major")
    assert (q[-1, -1].item(), sf[-1, -1].item(), q[0, -1].item()) == (448, 2, 0)


@pytest.mark.gpu
def test_each_kernel_of_a_graph_waits_for_the_one_before():
    x, graph = torch.zeros(2048, 2048, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [lay_out(quantize(x.add_(448))[1], "mn_major") for _ in range(20)]
    graph.replay()
    assert [each.unique().tolist() for each in results] == [[step + 1] for step in range(20)]


X = torch.ones(4, 256)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quantize(X, "per_row"), "pass 'per_token', 'per_block', 'mx' or"),
        (lambda: quantize(X, (1, 96)), "powers of two"),
        (lambda: quantize(X, (1024, 1024)), "at most 65536"),
        (lambda: quantize(X.double()), "pass bfloat16"),
        (lambda: quantize(X[0]), "view it as"),
        (lambda: quantize(X, layout="packed_ue8m0", ue8m0=False), "only powers of two"),
        (lambda: quantize(X, "mx", layout="cdna4_16"), "rows_not_multiple_of_32"),
        (lambda: quantize(X, layout="k_grouped"), "pass ks"),
        (lambda: quantize(X, ks=[4]), "only for k_grouped"),
        (lambda: quantize(X.t(), layout="k_grouped", ks=[64, 192]), "span two groups"),
        (lambda: dequantize(*quantize(X), "mx"), "the layout and the shape"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(call, message):
    with pytest.raises(TunerError, match=message):
        call()
