"""A sweep on a GPU under strain: configs that crash and hang, another process on the GPU, and thousands of trials.

python scripts/bench_endurance.py restarts busy memory
"""

import argparse
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import tuner

tuner.warm_up()

import psutil  # noqa: E402
import torch  # noqa: E402
import triton  # noqa: E402
import triton.language as tl  # noqa: E402

from tuner.records import Trial  # noqa: E402

SIZE = 1 << 16
HANG_S = 1.0
HOG = """
import sys, time, torch
a = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
(a @ a).sum().item()
print(flush=True)
end = float(sys.stdin.readline()) + time.monotonic()
while time.monotonic() < end:
    [a @ a for _ in range(50)][-1].sum().item()
"""


@triton.jit(do_not_specialize=["reach", "turns", "n"])
def double(x, y, reach: tl.int64, turns, n, SALT: tl.constexpr):
    """`reach` can send a store out of bounds and `turns` makes it slow. Each SALT gives another binary."""
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    values = tl.load(x + offsets)
    while turns != 0:
        values = tl.load(x + offsets, volatile=True)
        turns -= turns > 0
    tl.store(y + offsets + reach, 2 * values, offsets < n + SALT)


def launch(x, number=0, salt=0, fault="none", turns=0):
    y = torch.empty_like(x)
    double[(SIZE // 1024,)](x, y, (fault == "crash") << 42, -1 if fault == "hang" else turns, SIZE + number, salt)
    return y


def sweep(fn, space, **options):
    op = tuner.Op(
        "double",
        [tuner.Variant("double", fn, space)],
        lambda workload, device: (torch.randn(SIZE, device=device),),
        lambda x: 2 * x,
    )
    start = time.monotonic()
    frame = tuner.sweep(op, [tuner.Workload("w")], search="exhaustive", **options)
    return frame, time.monotonic() - start


def restarts(configs=40):
    """Every tenth config is bad: the first of them hangs, and the others make an illegal access."""

    def faulty(x, number):
        return launch(x, number, fault="none" if number % 10 != 5 else "hang" if number == 5 else "crash")

    good = [number for number in range(configs) if number % 10 != 5]
    sweep(faulty, {"number": good[:2]})
    _, clean_s = sweep(faulty, {"number": good})
    print(f"{len(good)} good configs alone: {clean_s:.2f} s")
    for label, spares in (("with spare workers", tuner.measure.worker.SPARES), ("without", 0)):
        with mock.patch("tuner.measure.worker.SPARES", spares):
            frame, seconds = sweep(faulty, {"number": range(configs)}, timeout=HANG_S)
        is_whole = sorted(frame[frame["rank"].notna()]["number"]) == good
        cost_s = (seconds - clean_s - HANG_S) / (configs - len(good))
        print(
            f"{label}: {frame['status'].value_counts().to_dict()}, all good ones ranked: {is_whole}, "
            f"{seconds:.2f} s, {cost_s:.2f} s a restart"
        )


def busy(hog, configs=40):
    """Another process runs GEMMs for a second, from the tenth trial on."""
    space, seen = {"number": range(configs), "turns": [200]}, []

    def progress(event):
        seen.extend([event] if isinstance(event, Trial) else [])
        if len(seen) == 10:
            print(1.0, file=hog.stdin, flush=True)

    hog.stdout.readline()
    quiet, _ = sweep(launch, space)
    frame, seconds = sweep(launch, space, progress=progress)
    usual_us = quiet["time_us"].median()
    flagged = [trial.time_us / usual_us for trial in seen if trial.reason]
    slowest = quiet["time_us"].max() / usual_us
    print(f"quiet: {sum(quiet['reason'] != '')} of {configs} flagged, the slowest {slowest:.2f}x")
    print(f"busy: {len(flagged)} flagged, the slowest {max(flagged, default=1):.2f}x; {seconds:.1f} s")
    print(f"in the end: {sum(frame['reason'] != '')} flagged, the slowest {frame['time_us'].max() / usual_us:.2f}x")


def memory(trials=5000, binaries=1000, budget=None):
    """The memory of the sweep's processes and of the GPU, every 250 trials. They use 1,000 binaries in turn."""
    import pynvml

    pynvml.nvmlInit()
    gpu, me, count, start = pynvml.nvmlDeviceGetHandleByIndex(0), psutil.Process(), 0, time.monotonic()

    def sample(count):
        sizes = host_bytes([me]), host_bytes(me.children(True)), pynvml.nvmlDeviceGetMemoryInfo(gpu).used
        print(f"{count:6} {time.monotonic() - start:8.1f}", *(f"{size / 1e6:10.0f}" for size in sizes), flush=True)

    def progress(event):
        nonlocal count
        if isinstance(event, Trial) and (count := count + 1) % 250 == 200:
            sampler.submit(sample, count)

    def fn(x, number):
        if number and x.is_cuda:
            torch.cuda._sleep(420_000)  # A clear loser gets one short look, which keeps the run short.
        return launch(x, number, salt=number % binaries)

    print("trials  seconds  caller MB workers MB     GPU MB")
    with ThreadPoolExecutor(1) as sampler:
        frame, seconds = sweep(fn, {"number": range(trials)}, progress=progress, budget=budget)
    print(f"{frame['status'].value_counts().to_dict()}, {sum(frame['reason'] != '')} with a reason, in {seconds:.1f} s")


def host_bytes(processes):
    """Pages that forks share count once."""
    total = 0
    for process in processes:
        try:
            total += process.memory_full_info().pss
        except psutil.Error:
            continue
    return total


def start_hog():
    return subprocess.Popen([sys.executable, "-c", HOG], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["restarts", "busy", "memory"])
    parser.add_argument("--budget", type=float, help="seconds for the memory part")
    options = parser.parse_args()
    for part in options.parts:
        print(f"== {part}")
        if part == "busy":
            with start_hog() as hog:
                busy(hog)
        elif part == "memory":
            memory(budget=options.budget)
        else:
            restarts()


if __name__ == "__main__":
    main()
