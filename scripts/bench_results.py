"""Time all that reads or writes results, as a whole command and as a Python call, on SYNTHETIC trials.

    python scripts/bench_results.py [sizes] [check] [million] [sweeps] [--only NAME]... [--keep DIR]

sizes    load, rank, compare, report, each export and each import, on 1,000, 10,000 and 100,000 trials
check    `tuner check` of 1, 10 and 100 winners of a Torch function, on the CPU
million  load, rank, compare and report on a million trials; it exits non-zero when one is over its limit
sweeps   what a sweep of 30 trials spends on a store that 10, 100 and 1,000 such sweeps have added to

No kernel runs: the trials' times are made up, and their GPUs are named "synthetic". What is measured is the tool's own
speed. A command starts Python and loads the store; a call has its imports done and is given the loaded frame.
"""

import argparse
import itertools
import math
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import tuner
from tuner.analysis import rank
from tuner.export import FORMATS, export
from tuner.records import Trial
from tuner.store import Store

WORKLOADS = (1, 10, 100)
CONFIGS = 500
SMALL_SWEEP = 30
VALUES = [1, 2, 4, 8, 16, 32, 64, 128]
LIMIT_S = 3.0
LIMIT_MB = 15.0


@dataclass(frozen=True)
class Kind:
    """What the trials pretend to be of, since some formats take only one kernel's."""

    op: str
    variant: str
    parameters: list[str]
    options: Callable[[int], dict[str, Any]]


def gemm(package: str) -> Kind:
    parameters = ["BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M", "num_warps", "num_stages"]
    weight = {"n": 4096, "k": 7168, "dtype": "fp8_w8a8", "block_n": 128, "block_k": 128}
    return Kind("synthetic", f"{package}_gemm", parameters, lambda number: weight | {"m": number + 1})


def pooling() -> Kind:
    parameters = [f"{pair}_{axis}" for pair in ("block", "warp", "warp_tile", "thread_tile") for axis in "mn"]
    window = {"window": [2, 2], "stride": [2, 2], "padding": [[0, 0], [0, 0]], "dilation": [1, 1]}
    traits = {"reduce_op": "max", "output_index": False, "propagate_nan": False}
    options = window | traits | {"dtype": "float16", "layout": "channels_last"}
    return Kind("pooling", "tile", parameters, lambda number: options | {"shape": [number + 1, 64, 56, 56]})


KINDS = {"vllm": gemm("vllm"), "sglang": gemm("sglang"), "ck": pooling()}


def synthetic(kind: Kind, workloads: int, gpus: str, configs: int) -> Iterator[Trial]:
    generator = random.Random(0)
    numbers = generator.sample(range(8 ** len(kind.parameters)), configs)
    space = [{name: VALUES[each >> 3 * i & 7] for i, name in enumerate(kind.parameters)} for each in numbers]
    for workload, gpu in itertools.product(range(workloads), gpus):
        liked, options = generator.choices(VALUES, k=len(kind.parameters)), kind.options(workload)
        for number, config in enumerate(space):
            distance = sum(abs(math.log2(value / best)) for value, best in zip(config.values(), liked, strict=True))
            status = "duplicate" if number % 10 == 9 else "too_large" if number % 25 == 3 else "ok"
            yield Trial(
                op=kind.op,
                workload=f"shape_{workload}",
                variant=kind.variant,
                gpu=f"synthetic {gpu}",
                arch="gfx942",
                config=config,
                status=status,
                time_us=(10 + distance) * generator.uniform(1, 1.05) if status == "ok" else None,
                spread_us=0.02 if status == "ok" else None,
                compile_s=generator.uniform(0.2, 2),
                floor_us=10.0,
                timing="graph",
                reference="reference",
                launches=f"{workload:08x}{number - (status == 'duplicate'):08x}",
                options=options,
                recorded_at=1.8e9 + number / 100,
                elapsed_s=number / 100,
            )


def stored(folder: Path, trials: Iterator[Trial], in_a_file: int) -> Path:
    if not folder.exists():
        with Store(folder) as store:
            while batch := list(itertools.islice(trials, in_a_file)):
                store.add_all(batch)
    return folder


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(call: Callable[[], object], repeats: int = 1) -> tuple[float, float]:
    """Wall time and CPU time of the fastest run."""
    runs = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), cpu_seconds()
        call()
        runs.append((time.perf_counter() - wall, cpu_seconds() - cpu))
    return min(runs)


def command(*args: object) -> Callable[[], object]:
    return partial(subprocess.run, [sys.executable, "-m", "tuner", *map(str, args)], check=True, capture_output=True)


def row(name: str, runs: list[tuple[float, float]]) -> None:
    print(f"{name:30}" + "".join(f"{wall_s:9.3f} ({cpu_s:5.2f})" for wall_s, cpu_s in runs), flush=True)


def ways(feature: str, workloads: int, inputs: Path, out: Path) -> dict[str, Callable[[], object]]:
    """A feature's command and call, which write only under `out`."""
    job, _, name = feature.partition(" ")
    if job == "import":
        file = inputs / f"{name}-{workloads}.{'csv' if name == 'csv' else 'json'}"
        if not file.exists():  # Such a file holds one workload on one GPU.
            trials = synthetic(KINDS["vllm"], 1, "A", 2 * CONFIGS * workloads)
            export(stored(inputs / f"lone-{workloads}", trials, 10**6), name, file)
        return {
            "command": command("import", file, "--out", out / "a"),
            "call": partial(tuner.import_file, file, out / "b"),
        }
    kind = name if name in KINDS else "vllm"
    folder = stored(inputs / f"{kind}-{workloads}", synthetic(KINDS[kind], workloads, "AB", CONFIGS), 10 * CONFIGS)
    frame = tuner.load(folder)
    if job == "load":
        return {"call": partial(tuner.load, folder)}
    options, call = {
        "rank": ([], partial(rank, frame, 5)),
        "compare": ([], partial(tuner.compare, frame)),
        "report": (["--out", out / "a"], partial(tuner.report, frame, out / "b")),
        "export": (["--out", out / "a", "--format", name], partial(export, frame, name, out / "b")),
    }[job]
    return {"command": command(job, folder, *options), "call": call}


def sizes(inputs: Path, only: list[str]) -> bool:
    features = ["load", "rank", "compare", "report", *(f"export {name}" for name in FORMATS)]
    features += [f"import {name}" for name in ("csv", "t4", "kernel-tuner")]
    for name in ("analysis.page", "export.optuna", "store.imports"):
        import_module(f"tuner.{name}")
    print(f"{'seconds (of CPU) for trials:':30}" + "".join(f"{2 * CONFIGS * each:17,}" for each in WORKLOADS))
    for feature in features:
        if only and not any(each in feature for each in only):
            continue
        runs: dict[str, list[tuple[float, float]]] = {}
        for workloads in WORKLOADS:
            with tempfile.TemporaryDirectory() as out:
                for way, call in ways(feature, workloads, inputs, Path(out)).items():
                    runs.setdefault(way, []).append(seconds(call))
        for way, each in runs.items():
            row(f"{feature}, {way}", each)
    return True


CHECKED = """
import torch, tuner

def total(x, *, parts):
    return sum(each.sum() for each in x.chunk(parts))

def inputs(workload, device):
    return (torch.ones(workload.options["n"], device=device),)

OP = tuner.Op("total", [tuner.Variant("chunks", total, tuner.Space({"parts": [1, 2]}))], inputs, torch.sum)
"""


def check(inputs: Path, only: list[str]) -> bool:
    (inputs / "checked_op.py").write_text(CHECKED)
    sweep_file = inputs / "checked.toml"
    sweep_file.write_text('[[sweeps]]\nop = "checked_op:OP"\nworkloads = [{ name = "n1", n = 1 }]\n')
    sys.path.insert(0, str(inputs))
    op = import_module("checked_op").OP
    runs: dict[str, list[tuple[float, float]]] = {"command": [], "call": []}
    for count in WORKLOADS:
        # No real time is slower than these, so none is taken twice.
        known = {"op": "total", "variant": "chunks", "gpu": "cpu", "arch": "cpu", "status": "ok", "timing": "cpu"}
        known |= {"config": {"parts": 2}, "time_us": 1e6, "reference": "reference"}
        trials = [Trial(**known, workload=f"n{n}", options={"n": n}) for n in range(1000, 1000 + count)]
        file = inputs / f"winners-{count}.json"
        export(tuner.store.to_frame(trials), "json", file)
        runs["command"].append(seconds(command("check", file, "--sweep", sweep_file)))
        runs["call"].append(seconds(lambda file=file: tuner.check(file, op) or sys.exit("the check failed")))
    print(f"{'seconds (of CPU) for winners:':30}" + "".join(f"{each:17,}" for each in WORKLOADS))
    for way, each in runs.items():
        row(f"check, {way}", each)
    return True


def million(inputs: Path, only: list[str]) -> bool:
    folder = stored(inputs / "million", synthetic(KINDS["vllm"], 25, "ABCD", 10_000), 10_000)
    frame = tuner.load(folder)
    print(f"{len(frame):,} trials of 25 workloads on 4 GPUs, in 100 files; the limit is {LIMIT_S:g} s")
    calls = {
        "load": partial(tuner.load, folder),
        "rank": partial(rank, frame),
        "compare": partial(tuner.compare, frame),
    }
    runs = {name: seconds(call, repeats=2) for name, call in calls.items()}
    for name, run in runs.items():
        row(name, [run])
    page = inputs / "report.html"
    row("report (no limit)", [seconds(partial(tuner.report, frame, page))])
    print(f"the report has {(size_mb := page.stat().st_size / 1e6):.1f} MB; the limit is {LIMIT_MB:g} MB")
    scattered = stored(inputs / "scattered", synthetic(KINDS["vllm"], 25, "ABCD", 10_000), 1000)
    # A single run also pays for memory that the process has not had before, which "load" above does not.
    row("load of 1,000 files, first", [seconds(partial(tuner.load, scattered))])
    runs["scattered"] = seconds(partial(tuner.load, scattered), repeats=2)
    row("load of 1,000 files", [runs["scattered"]])
    return max(runs.values())[0] < LIMIT_S and size_mb < LIMIT_MB


def sweeps(inputs: Path, only: list[str]) -> bool:
    def sweep(folder: Path, trials: Iterator[Trial]) -> None:
        with Store(folder) as store:
            store.trials(op="synthetic")
            for trial in itertools.islice(trials, SMALL_SWEEP):
                store.add(trial)

    counts, repeats = (10, 100, 1000), 5
    first, later = [], []
    for count in counts:
        trials = synthetic(KINDS["vllm"], count + 1 + repeats, "A", SMALL_SWEEP)
        with tempfile.TemporaryDirectory() as scratch:
            folder = stored(Path(scratch, "store"), itertools.islice(trials, count * SMALL_SWEEP), SMALL_SWEEP)
            first.append(seconds(partial(sweep, folder, trials)))
            later.append(seconds(partial(sweep, folder, trials), repeats))
    print(f"{'seconds (of CPU) for files:':30}" + "".join(f"{each:17,}" for each in counts))
    row("a process's first sweep", first)
    row("a later one", later)
    return True


def main() -> int:
    parts = {"sizes": sizes, "check": check, "million": million, "sweeps": sweeps}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["sizes"], metavar="PART", help=", ".join(parts))
    parser.add_argument("--only", action="append", default=[], metavar="NAME", help="of sizes, such as import or csv")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the inputs here, and reuse those that exist")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(parts)}")
    with tempfile.TemporaryDirectory() as scratch:
        inputs = arguments.keep or Path(scratch)
        inputs.mkdir(parents=True, exist_ok=True)
        passed = [parts[name](inputs, arguments.only) for name in arguments.parts]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
