"""Where a sweep's time goes: runs `tuner ARGS` and prints what its workers did, a quarter second to a line.

python scripts/profile_sweep.py sweep gemm --out /tmp/store
"""

import collections
import contextlib
import logging
import sys
import time

STEP_S = 0.25


class Spans(logging.Handler):
    def __init__(self):
        super().__init__()
        self.spans = []

    def emit(self, record):
        self.spans.append(record.args)


def main():
    start = time.monotonic()
    handler, log = Spans(), logging.getLogger("tuner.timeline")
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    log.propagate = False

    from tuner.cli import main as tuner

    with contextlib.suppress(SystemExit):
        tuner(sys.argv[1:])
    end = time.monotonic()
    print("\nseconds  workers busy, by what they were doing")
    for step in range(int((end - start) / STEP_S) + 1):
        low, busy = start + step * STEP_S, collections.Counter()
        for role, doing, began, ended in handler.spans:
            busy[f"{role} {doing}"] += max(0.0, min(ended, low + STEP_S) - max(began, low)) / STEP_S
        print(
            f"{step * STEP_S:7.2f} ", ", ".join(f"{name} {share:.1f}" for name, share in busy.items() if share > 0.04)
        )
    totals = collections.defaultdict(list)
    for role, doing, began, ended in handler.spans:
        totals[f"{role} {doing}"].append(ended - began)
    for name, seconds in totals.items():
        print(f"{name:24} {len(seconds):5} calls {sum(seconds):7.2f} s")


if __name__ == "__main__":
    main()
