"""Time spaces and layouts, in CPU time, as the best of the repeats.

    python scripts/bench_spaces.py [FOLDER]

With no FOLDER, it times each use of a `Space` and a `Layout` at three made-up sizes.

With one, it times building each space's dataframe, beside Kernel Tuner 1.5 building its `Searchspace`. FOLDER holds
JSON files with `parameters` (name: values), `restrictions` (expressions) and `valid` (the right count). Each tool gets
a fresh process for each space. Times include rule parsing but not imports; memory is the peak of the whole process,
imports included. Needs `pip install kernel-tuner==1.5.0`.
"""

import argparse
import itertools
import json
import math
import resource
import statistics
import sys
import time
import timeit
import warnings
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

LARGE = 100_000

EXPRESSIONS = [
    "m * n <= 8192 * warps",
    "m % warps == 0 or split == 1",
    "stages * (m + n) < 9000",
    "kind != 'b' or n > 8",
]
FUNCTIONS = [
    lambda m, n, warps: m * n <= 8192 * warps,
    lambda m, warps, split: m % warps == 0 or split == 1,
    lambda stages, m, n: stages * (m + n) < 9000,
    lambda kind, n: kind != "b" or n > 8,
]


def of_the_config(c: Any) -> bool:
    """The same rules as one function, which reads every parameter."""
    m, n, warps = c["m"], c["n"], c["warps"]
    fits = m * n <= 8192 * warps and c["stages"] * (m + n) < 9000
    return fits and (m % warps == 0 or c["split"] == 1) and (c["kind"] != "b" or n > 8)


Builder = Callable[[dict[str, list[Any]], list[str]], int]


@dataclass(frozen=True)
class Measurement:
    count: int
    time_ms: float
    peak_mb: float


_blanks = itertools.count()


def unparsed(rules: list[str]) -> list[str]:
    """The same rules in a text that is new, since a text is parsed only once in a process."""
    blanks = " " * next(_blanks)
    return [rule + blanks for rule in rules]


def load_tuner() -> Builder:
    import pandas  # noqa: F401 - so that its import is not timed

    from tuner import Space

    return lambda parameters, rules: len(Space(parameters, unparsed(rules)).to_frame())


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


def show_beside_kernel_tuner(paths: list[Path], repeats: int) -> None:
    print("| space | configs | ms | Kernel Tuner ms | speed-up | peak MB | Kernel Tuner peak MB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    speedups = []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for path in paths:
            text = path.read_text(encoding="utf-8")
            ours = pool.submit(measure, load_tuner, text, repeats).result()
            theirs = pool.submit(measure, load_kernel_tuner, text, repeats).result()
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


def space_uses(combinations: int) -> dict[str, Callable[[], object]]:
    """Those that make a space include parsing its rules and enumerating it."""
    from tuner import Space

    side = range(4, 4 * round(math.sqrt(combinations / 200)) + 1, 4)
    others = {"warps": [1, 2, 4, 8, 16], "stages": [1, 2, 3, 4, 5], "split": [1, 2, 4, 8], "kind": ["a", "b"]}
    make = partial(Space, {"m": side, "n": side} | others)
    space, by_function = make(unparsed(EXPRESSIONS)), make([of_the_config])
    configs = [*space.sample(500), *(config | {"stages": 9000} for config in space.sample(500))]
    return {
        "`len`, expressions": lambda: len(make(unparsed(EXPRESSIONS))),
        "`len`, functions": lambda: len(make(FUNCTIONS)),
        "`len`, one function of the config": lambda: len(make([of_the_config])),
        "`rejected`": lambda: make(unparsed(EXPRESSIONS)).rejected,
        "`to_frame`": lambda: make(unparsed(EXPRESSIONS)).to_frame(),
        "iterating over all": lambda: deque(make(unparsed(EXPRESSIONS)), maxlen=0),
        "`sample(1000)`": lambda: make(unparsed(EXPRESSIONS)).sample(1000),
        "`space[i]`, 1,000 times": lambda: [space[position % space.size] for position in range(1000)],
        "`why`, 1,000 times, expressions": lambda: [space.why(config) for config in configs],
        "`why`, 1,000 times, a function": lambda: [by_function.why(config) for config in configs],
        "`in`, 1,000 times": lambda: [config in space for config in configs],
    }


def layout_uses(elements: int) -> dict[str, Callable[[], object]]:
    from tuner import Layout

    shape = (elements // 200, 10, 5, 4)
    turned = Layout(shape).permute((0, 3, 1, 2))
    return {
        "`Layout`, made, permuted, reshaped and broadcast": lambda: (
            Layout(shape).permute((0, 3, 1, 2)).reshape((-1, 200)).broadcast((3, shape[0], 200))
        ),
        "`Layout.offsets`": turned.offsets,
    }


def show_sizes(repeats: int) -> None:
    import pandas  # noqa: F401 - so that its import is not timed

    sizes = (1000, 10**5, 10**6)
    print(f"| use | {' | '.join(f'{size:,}' for size in sizes)} combinations or elements |\n|---|--:|--:|--:|")
    by_size = [space_uses(size) | layout_uses(size) for size in sizes]
    for name in by_size[0]:
        times_s = [min(timeit.repeat(uses[name], "gc.enable()", time.process_time, repeats, 1)) for uses in by_size]
        print(f"| {name} | {' | '.join(f'{1e3 * each:,.2f} ms' for each in times_s)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if options.folder is None:
        show_sizes(options.repeats)
    elif paths := sorted(options.folder.glob("*.json")):
        show_beside_kernel_tuner(paths, options.repeats)
    else:
        parser.error(f"{options.folder} has no .json files; give a folder of spaces")


if __name__ == "__main__":
    main()
