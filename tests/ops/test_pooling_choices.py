"""Which config a layer gets on a GPU, judged without one."""

import random
from itertools import accumulate

import pytest
import torch

import tuner
from tuner import Workload
from tuner.applying import dispatch
from tuner.ops.pooling import OP, layers
from tuner.ops.pooling.patches import schedule
from tuner.space.archs import ARCHS
from tuner.winners import Winner, dumps

STEM = {"shape": [64, 64, 112, 112], "window": 3, "stride": 2, "padding": 1}
FIRST = {"layout": "channels_first"}


@pytest.fixture(params=[("NVIDIA H100 80GB HBM3", "sm90"), ("NVIDIA H200", "sm90"), ("AMD Instinct MI300X", "gfx942")])
def choose(request, monkeypatch):
    gpu, arch = request.param
    monkeypatch.setattr(dispatch, "gpu_of", lambda device: (gpu, ARCHS[arch]))
    return lambda options: next(layers.DISPATCHER.choices(Workload("w", options), torch.device("cuda")))


def test_every_layer_gets_a_kernel_and_no_backward_is_torchs(choose):
    rng = random.Random(0)
    for _ in range(40):
        rank, window = rng.randint(1, 3), rng.choice([1, 2, 3, 7, 40, 300])
        options = {
            "shape": [rng.choice([1, 64]), rng.choice([1, 3, 43, 256]), *[window + rng.randint(0, 70)] * rank],
            "window": window,
            "stride": rng.choice([1, 2, window]),
            "reduce_op": rng.choice(["max", "avg"]),
            "dtype": rng.choice(["bf16", "fp32", "fp64"]),
            "layout": rng.choice(["channels_last", "channels_first"]),
            "backward": rng.random() < 0.5,
        }
        assert "aten" not in choose(options).variant, options


def test_torch_is_taken_where_it_wins_but_never_for_the_backward(choose, tmp_path):
    workloads = OP.concrete([Workload("forward", STEM), Workload("backward", STEM | {"backward": True})])
    gpu, arch = dispatch.gpu_of(None)
    place = {"op": "pooling", "variant": "aten", "gpu": gpu, "arch": arch.name, "config": {}, "time_us": 1.0}
    path = tmp_path / "best.json"
    path.write_text(dumps([Winner(workload=each.name, options=each.options, **place) for each in workloads]))
    with tuner.apply(path):
        assert ["aten" in choose(each.options).variant for each in workloads] == [True, False]


def test_distance_puts_another_batch_nearer_than_another_window_and_keeps_layouts_apart():
    def far(**changes):
        return OP.distance(
            *(each.options for each in OP.concrete([Workload("a", STEM), Workload("b", STEM | changes)]))
        )

    assert 0 == far() < far(shape=[32, 64, 112, 112]) < far(dtype="fp32") < far(window=7, stride=1)
    assert far(**FIRST) == far(backward=True) == float("inf")


@pytest.mark.parametrize(("window", "stride", "outputs"), [(3, 1, 8), (3, 2, 4), (13, 1, 16), (31, 1, 32), (5, 5, 2)])
def test_a_schedule_joins_each_windows_items_in_order_at_about_three_steps_a_window(window, stride, outputs):
    windows = [tuple(range(start, start + window)) for start in accumulate([0] + [stride] * (outputs - 1))]
    items = [(item,) for item in range(windows[-1][-1] + 1)]
    joins, results = schedule(windows, len(items))
    assert len(joins) <= 3 * len(items)
    for left, right in joins:
        items.append(items[left] + items[right])
    assert [items[each] for each in results] == windows


def test_a_patch_too_large_to_unroll_does_not_apply():
    workload = Workload("w", {"shape": [1, 8, 600, 600], "window": 100, "stride": 1})
    applying = [each.name for each in OP.variants if each.space_for(workload, ARCHS["sm90"]) is not None]
    assert applying == ["aten", "tile", "tile_ck_order", "separable", "team"]
