"""Time building each space's dataframe, beside Kernel Tuner 1.5 building its `Searchspace`.

    python scripts/bench_spaces.py FOLDER

FOLDER holds JSON files with `parameters` (name: values), `restrictions` (expressions) and `valid` (the right count).
Each tool gets a fresh process for each space. Times are CPU time, the best of the repeats, with rule parsing but not
imports; memory is the peak of the whole process, imports included. Needs `pip install kernel-tuner==1.5.0`.
"""

import argparse
import json
import resource
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

LARGE = 100_000

Builder = Callable[[dict[str, list[Any]], list[str]], int]


@dataclass(frozen=True)
class Measurement:
    count: int
    time_ms: float
    peak_mb: float


def load_tuner() -> Builder:
    import pandas  # noqa: F401 - so that its import is not timed

    from tuner import Space

    return lambda parameters, rules: len(Space(parameters, rules).to_frame())


def load_kernel_tuner() -> Builder:
    from kernel_tuner.searchspace import Searchspace

    warnings.simplefilter("ignore", SyntaxWarning)  # from its rewriting of some rules
    # Its implicit thread limit is lifted, so that both tools apply the same rules.
    return lambda parameters, rules: Searchspace(parameters, rules, max_threads=sys.maxsize).size


def measure(load: Callable[[], Builder], text: str, repeats: int) -> Measurement:
    build, times_ms = load(), []
    for _ in range(repeats):
        space = json.loads(text)
        start = time.process_time()
        count = build(space["parameters"], space["restrictions"])
        times_ms.append((time.process_time() - start) * 1e3)
    return Measurement(count, min(times_ms), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    paths = sorted(options.folder.glob("*.json"))
    if not paths:
        parser.error(f"{options.folder} has no .json files; give a folder of spaces")

    print("| space | configs | ms | Kernel Tuner ms | speed-up | peak MB | Kernel Tuner peak MB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    speedups = []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for path in paths:
            text = path.read_text(encoding="utf-8")
            ours = pool.submit(measure, load_tuner, text, options.repeats).result()
            theirs = pool.submit(measure, load_kernel_tuner, text, options.repeats).result()
            valid = json.loads(text)["valid"]
            if not ours.count == theirs.count == valid:
                sys.exit(f"{path}: it says {valid:,} configs; we found {ours.count:,}, Kernel Tuner {theirs.count:,}")
            speedup = theirs.time_ms / ours.time_ms
            if valid > LARGE:
                speedups.append(speedup)
            print(
                f"| {path.stem} | {valid:,} | {ours.time_ms:.1f} | {theirs.time_ms:,.0f} | {speedup:.0f}x "
                f"| {ours.peak_mb:.0f} | {theirs.peak_mb:.0f} |",
                flush=True,
            )
    if speedups:
        mean = statistics.geometric_mean(speedups)
        print(f"\nGeometric mean on the {len(speedups)} spaces with over {LARGE:,} configs: {mean:.0f}x")


if __name__ == "__main__":
    main()
