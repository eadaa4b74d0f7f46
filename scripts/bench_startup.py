"""Time the commands that need no GPU and no store, as whole processes, on made-up files of three sizes.

    python scripts/bench_startup.py [--runs N]

A cell is the median wall time, then the CPU time, which on a busy machine shows what the wall time would be.
"""

import argparse
import itertools
import json
import math
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

AT_ONCE = (["--help"], ["space", "quickstart"], ["space", "quickstart", "--json"])
LIMIT_S = 0.7
"""For the commands that must answer at once."""

RULES = ["tile_m * tile_n <= 4096 * warps", "tile_m % warps == 0 or split == 1", "stages * (tile_m + tile_n) < 9000"]


def parameters(count: int) -> dict[str, list[int]]:
    """About so many combinations."""
    side = [4 * step for step in range(1, round(math.sqrt(count / 100)) + 1)]
    return {"tile_m": side, "tile_n": side, "warps": [1, 2, 4, 8, 16], "stages": [1, 2, 3, 4, 5], "split": [1, 2, 4, 8]}


def bare_space(count: int, rules: list[str] = RULES) -> str:
    return f"rules = {rules}\n[parameters]\n" + "".join(
        f"{name} = {each}\n" for name, each in parameters(count).items()
    )


def workloads(options: Iterable[dict[str, object]]) -> str:
    return "".join(
        f'[[workloads]]\nname = "w{number}"\n' + "".join(f"{key} = {value!r}\n" for key, value in each.items())
        for number, each in enumerate(options)
    )


def own_workloads(count: int) -> str:
    space = bare_space(10_000, [*RULES, "tile_m <= rows"])
    return space + workloads({"rows": 8 << number % 8, "columns": 64 + number} for number in range(count))


def pooling_workloads(count: int) -> str:
    draw = random.Random(0).choice
    return 'op = "pooling"\n' + workloads(
        {
            "shape": [draw([1, 8, 32]), draw([3, 48, 96, 320]), *[draw(range(14, 200))] * 2],
            "window": draw([2, 3, 5]),
            "stride": draw([1, 2]),
            "layout": draw(["channels_first", "channels_last"]),
        }
        for _ in range(count)
    )


def gemm_workloads(count: int) -> str:
    sizes = ({"m": 1 + 7 * number, "n": 3072, "k": 5120} for number in range(count))
    return 'op = "gemm"\n[rules]\nfew_spare_rows = "block_m <= 2 * m + 64"\n' + workloads(sizes)


def ck_config(count: int) -> str:
    """About so many combinations of tiles."""
    values = {"block_n": [1, 2, 4, 8], "warp_m": [1, 2, 4, 8], "warp_n": [1, 2], "warp_tile_m": [32, 64, 128, 256, 512]}
    values |= {"warp_tile_n": [1, 2, 4], "thread_tile_m": [1, 2, 4], "thread_tile_n": [1, 2]}
    most = 32 * math.ceil(count / math.prod(map(len, values.values())))
    tiles = {name: {"values": each} for name, each in values.items()}
    return json.dumps({"tile_config": tiles | {"block_m": {"min": 32, "max": most, "step": 32}}, "trait_config": {}})


def t1_file(count: int) -> str:
    listed = [{"Name": name, "Type": "int", "Values": str(each)} for name, each in parameters(count).items()]
    conditions = [{"Expression": rule} for rule in RULES]
    return json.dumps({"ConfigurationSpace": {"TuningParameters": listed, "Conditions": conditions}})


def timings(count: int) -> str:
    """A bowl with 3% of noise."""
    values, generator = parameters(count), random.Random(0)
    lines = [",".join([*values, "time_us"])]
    for row in itertools.product(*values.values()):
        apart = sum(abs(math.log2(value / best)) for value, best in zip(row, (8, 12, 4, 3, 2), strict=True))
        lines.append(",".join(map(str, [*row, round(10 * 1.2**apart * generator.uniform(1, 1.03), 3)])))
    return "\n".join(lines)


SIZED: list[tuple[str, str, str, Callable[[int], str], tuple[int, int, int]]] = [
    ("space", "a sweep file's combinations", "toml", bare_space, (1000, 10**6, 10**7)),
    ("space", "a T1 file's combinations", "json", t1_file, (1000, 10**6, 10**7)),
    ("space", "a CK file's tiles", "json", ck_config, (3000, 10**6, 10**7)),
    ("space", "workloads of one's own space", "toml", own_workloads, (5, 100, 1000)),
    ("space", "pooling workloads", "toml", pooling_workloads, (5, 100, 1000)),
    ("space", "GEMM workloads with a rule", "toml", gemm_workloads, (5, 100, 1000)),
    ("replay", "rows, 9 seeds", "csv", timings, (400, 10_000, 100_000)),
]


def run_once(command: list[str]) -> tuple[float, float]:
    """Wall and CPU seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "tuner", *command], check=True, stdout=subprocess.DEVNULL)
    wall_s = time.perf_counter() - started
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall_s, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def medians(command: list[str], runs: int) -> tuple[float, float]:
    wall_s, cpu_s = zip(*(run_once(command) for _ in range(runs)), strict=True)
    return statistics.median(wall_s), statistics.median(cpu_s)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    slowest_s = 0.0
    for command in AT_ONCE:
        run_once(command)  # The first run may have to write bytecode.
        wall_s, cpu_s = medians(command, runs)
        print(f"tuner {' '.join(command):<24} {wall_s:.2f} s ({cpu_s:.2f})")
        slowest_s = max(slowest_s, wall_s)

    print("\n| command | sizes | small | usual | ten times that |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name, what, suffix, make, sizes in SIZED:
            path, cells = Path(folder, f"made.{suffix}"), []
            for size in sizes:
                path.write_text(make(size), encoding="utf-8")
                cells.append("{:.2f} s ({:.2f})".format(*medians([name, str(path)], runs)))
            counts = " / ".join(f"{size:,}" for size in sizes)
            print(f"| `tuner {name}` | {counts} {what} | {' | '.join(cells)} |", flush=True)
    if slowest_s > LIMIT_S:
        print(f"a command that must answer at once took over {LIMIT_S} s", file=sys.stderr)
    return int(slowest_s > LIMIT_S)


if __name__ == "__main__":
    sys.exit(main())
