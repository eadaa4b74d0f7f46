"""Time the commands that must answer at once, as whole processes.

Usage: python scripts/bench_startup.py [--runs N]
"""

import argparse
import resource
import statistics
import subprocess
import sys
import time

COMMANDS = (["--help"], ["space", "quickstart"], ["space", "quickstart", "--json"])
LIMIT_S = 0.7


def run_once(command: list[str]) -> tuple[float, float]:
    """Wall and CPU seconds. On a busy machine the second shows what the first would be."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "tuner", *command], check=True, stdout=subprocess.DEVNULL)
    wall_s = time.perf_counter() - started
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall_s, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=10)
    runs = parser.parse_args().runs
    slowest_s = 0.0
    for command in COMMANDS:
        run_once(command)  # The first run may have to write bytecode.
        wall_s, cpu_s = map(statistics.median, zip(*(run_once(command) for _ in range(runs)), strict=True))
        print(f"tuner {' '.join(command):<24} wall {wall_s:.3f} s   CPU {cpu_s:.3f} s   (medians of {runs})")
        slowest_s = max(slowest_s, wall_s)
    if slowest_s > LIMIT_S:
        print(f"over the limit of {LIMIT_S} s", file=sys.stderr)
    return int(slowest_s > LIMIT_S)


if __name__ == "__main__":
    sys.exit(main())
