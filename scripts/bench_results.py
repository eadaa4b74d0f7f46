"""Time `load`, `rank`, `compare` and `report` on a store of SYNTHETIC trials.

    python scripts/bench_results.py [--trials 1000000] [--workloads 25] [--store DIR]

No kernel runs: the trials' times are made up, and their GPUs are named "synthetic". What is measured is the tool's own
speed, as the best of three runs, without imports. It exits non-zero when a figure is over its limit.
"""

import argparse
import itertools
import math
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import tuner
from tuner.analysis import rank
from tuner.records import Trial
from tuner.store import Store

GPUS = [f"synthetic {letter}" for letter in "ABCD"]
PARAMETERS = ["block_m", "block_n", "block_k", "group_m", "num_warps", "num_stages"]
VALUES = [1, 2, 4, 8, 16, 32, 64, 128]
LIMIT_S = 3.0
LIMIT_MB = 15.0


def write_synthetic(folder: Path, trials: int, workloads: int) -> None:
    generator = random.Random(0)
    size = trials // (workloads * len(GPUS))
    configs = generator.sample(list(itertools.product(VALUES, repeat=len(PARAMETERS))), size)
    with Store(folder) as store:
        for workload, gpu in itertools.product(range(workloads), GPUS):
            liked = generator.choices(VALUES, k=len(PARAMETERS))
            batch = []
            for number, values in enumerate(configs):
                distance = sum(abs(math.log2(value / best)) for value, best in zip(values, liked, strict=True))
                status = "duplicate" if number % 10 == 9 else "too_large" if number % 25 == 3 else "ok"
                batch.append(
                    Trial(
                        op="synthetic",
                        workload=f"shape_{workload}",
                        variant="tile",
                        gpu=gpu,
                        arch="sm90",
                        config=dict(zip(PARAMETERS, values, strict=True)),
                        status=status,
                        time_us=(10 + distance) * generator.uniform(1, 1.05) if status == "ok" else None,
                        spread_us=0.02 if status == "ok" else None,
                        floor_us=10.0,
                        launches=f"{workload:08x}{number - (status == 'duplicate'):08x}",
                        options={"size": workload},
                        elapsed_s=number / 100,
                    )
                )
            store.add_all(batch)


def best_seconds(call: Callable[[], object], repeats: int = 3) -> tuple[float, float]:
    """Wall time and CPU time."""
    runs = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        call()
        runs.append((time.perf_counter() - wall, time.process_time() - cpu))
    return min(runs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=1_000_000)
    parser.add_argument("--workloads", type=int, default=25)
    parser.add_argument("--store", type=Path, help="keep the synthetic store here, and reuse it if it exists")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.store or Path(scratch, "store")
        if not folder.exists():
            write_synthetic(folder, arguments.trials, arguments.workloads)
        frame = tuner.load(folder)
        print(f"{len(frame):,} synthetic trials: {frame['workload'].nunique()} workloads on {len(GPUS)} made-up GPUs")
        calls = {
            "load": lambda: tuner.load(folder),
            "rank": lambda: rank(frame),
            "compare": lambda: tuner.compare(frame),
        }
        passed = True
        for name, call in calls.items():
            wall_s, cpu_s = best_seconds(call)
            print(f"{name:8}{wall_s:6.2f} s  ({cpu_s:.2f} s of CPU; the limit is {LIMIT_S:g} s)")
            passed &= wall_s < LIMIT_S
        page = Path(scratch, "report.html")
        wall_s, cpu_s = best_seconds(lambda: tuner.report(frame, page), repeats=1)
        size_mb = page.stat().st_size / 1e6
        print(f"report  {wall_s:6.2f} s  ({cpu_s:.2f} s of CPU), {size_mb:.1f} MB (the limit is {LIMIT_MB:g} MB)")
    return 0 if passed and size_mb < LIMIT_MB else 1


if __name__ == "__main__":
    sys.exit(main())
