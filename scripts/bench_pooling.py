"""Times the drop-in pooling functions, with their shipped winners, beside their peers. It needs a GPU.

    python scripts/bench_pooling.py cases           spaces/pooling.toml: ATen, Inductor's max-autotune and the floor
    python scripts/bench_pooling.py unseen          pooling_unseen.toml: ATen and the floor
    python scripts/bench_pooling.py host            the host's time for one eager call
    python scripts/bench_pooling.py training        a training step, before and after `swap_modules` (needs torchvision)

Several parts may be named at once. With `--tuned DIR`, `unseen` also times each layer's own winner, from
`tuner sweep scripts/pooling_unseen.toml --out DIR`.
"""

import argparse
import copy
import statistics
import time
import tomllib
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import torch
from gpu_bench import graph_us, host_us, inductor, side_by_side
from torch.nn import functional

import tuner
from tuner.measure.compare import leaves
from tuner.ops import pooling
from tuner.ops.pooling import library
from tuner.ops.pooling.reference import inputs, reference
from tuner.store import config_of

SCRIPTS = Path(__file__).parent


def workloads(path):
    tables = tomllib.loads(path.read_text())["workloads"]
    return pooling.OP.concrete([tuner.Workload(table.pop("name"), table) for table in tables])


def kind(geometry):
    if geometry.backward or geometry.output_index:
        return "backward" if geometry.backward else "indices"
    if max(axis.window for axis in geometry.axes) > 5:
        return "large window"
    return "overlapping" if all(axis.stride == 1 for axis in geometry.axes) else "small window"


def call_of(module, geometry):
    """The call that a user would write, of `torch.nn.functional` or of ours."""
    rank, axes = len(geometry.axes), geometry.axes
    sizes = [tuple(getattr(axis, name) for axis in axes) for name in ("window", "stride", "pad_left")]
    if geometry.selects:
        options = (*sizes, tuple(axis.dilation for axis in axes), axes[0].ceil_mode)
    else:
        options = (*sizes, axes[0].ceil_mode, geometry.count_include_pad)
    if not geometry.backward:
        function = getattr(module, f"{geometry.reduce_op}_pool{rank}d")
        return lambda x: function(x, *options, *[True] * geometry.output_index)
    if module is pooling:
        index_format = geometry.index_format if geometry.selects else None
        problem = library.options_of(axes, geometry.reduce_op, geometry.count_include_pad, None, index_format)
        return lambda g, i=None: library.pool_backward(g, i, geometry.shape, geometry.channels_last, *problem)
    if geometry.selects:
        return lambda x, g, i: getattr(torch.ops.aten, f"max_pool{rank}d_with_indices_backward")(g, x, *options, i)
    return lambda x, g: getattr(torch.ops.aten, f"avg_pool{rank}d_backward")(g, x, *options, None)


def kernel_times(workload, tuned=None, with_inductor=False):
    """`tuned` is a variant and its config, to time as one more peer."""
    source, geometry, *indices = inputs(workload, "cuda")
    tensors = theirs = [source, *indices]
    if geometry.backward:
        x = source.new_empty_strided(geometry.shape, geometry.strides(geometry.shape))
        theirs = [x, source, *(each.long() for each in indices)]
    calls = {"ours": (call_of(pooling, geometry), tensors), "aten": (call_of(functional, geometry), theirs)}
    if tuned:
        fn = next(resolve_name(each.fn) for each in pooling.OP.variants if each.name == tuned[0])
        calls["tuned"] = (lambda x, *rest: fn(x, geometry, *rest, **tuned[1]), tensors)
    if with_inductor:
        calls["inductor"] = (inductor(call_of(functional, geometry)), theirs)
    results = {name: leaves(function(*arguments)) for name, (function, arguments) in calls.items()}["ours"]
    for got, want in zip(results, leaves(reference(source, geometry, *indices)), strict=True):
        torch.testing.assert_close(got, want.to(got.dtype), equal_nan=True)
    moved_bytes = sum(each.nbytes for each in (*tensors, *results))
    return lambda: {"case": workload.name, "class": kind(geometry), **graph_us(calls, moved_bytes)}


def host_times(name, gradient):
    x = torch.randn(1, 8, 16, 16, device="cuda", requires_grad=gradient)
    calls = {"ours": (getattr(pooling, name), (x, 3, 2, 1)), "aten": (getattr(functional, name), (x, 3, 2, 1))}
    getattr(pooling, name)(x, 3, 2, 1)
    return lambda: {"case": name + ", with a gradient" * gradient, **host_us(calls)}


def training_times(name, options, batch):
    """Milliseconds a step, in channels-last with bfloat16 autocast. At a small batch, the host may set the pace."""
    import torchvision

    model = torchvision.models.get_model(name, **options).to("cuda", memory_format=torch.channels_last)
    images = torch.randn(batch, 3, 224, 224, device="cuda").to(memory_format=torch.channels_last)
    labels = torch.randint(1000, (batch,), device="cuda")

    def steps(model, optimizer, count=4):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / count * 1e3

    models = {"ours": pooling.swap_modules(copy.deepcopy(model)), "aten": model}
    runs = {who: partial(steps, each, torch.optim.SGD(each.parameters(), 1e-3)) for who, each in models.items()}
    for run in runs.values():
        run(1)

    def measure():
        samples = pd.DataFrame({who: run() for who, run in runs.items()} for _ in range(7))
        return {"case": f"{name}, batch {batch}", **samples.median()}

    return measure


def tasks(part, tuned):
    if part == "cases":
        cases = workloads(SCRIPTS.parent / "spaces/pooling.toml")
        return [partial(kernel_times, each, with_inductor=True) for each in cases]
    if part == "unseen":
        rows = tuner.load(tuned).query("rank == 1").iterrows() if tuned else ()
        best = {row["workload"]: (row["variant"], config_of(row)) for _, row in rows}
        return [partial(kernel_times, each, best.get(each.name)) for each in workloads(SCRIPTS / "pooling_unseen.toml")]
    if part == "host":
        return [partial(host_times, name, each) for name in ("max_pool2d", "avg_pool2d") for each in (False, True)]
    googlenet = {"aux_logits": False, "init_weights": False}
    models = [("resnet50", {}, 128), ("googlenet", googlenet, 128), ("googlenet", googlenet, 512)]
    return [partial(training_times, *each) for each in models]


def report(part, rows):
    frame = pd.DataFrame(rows).set_index("case")
    ratios = pd.DataFrame(
        {f"ours/{peer}": frame["ours"] / frame[peer] for peer in frame if peer not in ("ours", "class")}
    )
    print(f"\n{part}\n{frame.join(ratios).round(2).to_string()}")
    if "class" in frame:
        means = ratios.groupby(frame["class"]).agg(statistics.geometric_mean)
        means.loc["all"], means.loc["worst case"] = ratios.agg(statistics.geometric_mean), ratios.max()
        print(f"\ngeometric means\n{means.round(3).to_string()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=["cases", "unseen", "host", "training"])
    parser.add_argument("--tuned", type=Path)
    arguments = parser.parse_args()
    listed = [(part, task) for part in arguments.parts for task in tasks(part, arguments.tuned)]
    rows = side_by_side([task for _, task in listed])
    for part in arguments.parts:
        if its_rows := [row for (its_part, _), row in zip(listed, rows, strict=True) if row and its_part == part]:
            report(part, its_rows)
    return None in rows


if __name__ == "__main__":
    raise SystemExit(main())
