"""Times another GPU's best configs of the built-in ops on this one: a quick way to record winners for it.

    python scripts/retime.py results/h100 OUT [OP...] [--top N]

Each recorded workload gets its Torch call, if it had one, and its fastest other configs. It needs no sweep file.
"""

import argparse
import json
import time
from collections import Counter

import tuner
from tuner.ops import OP_NAMES, get_op
from tuner.store import config_of


def best_listed(frame, op, top):
    """The op's workloads, and by their names, the (variant, config) pairs to time."""
    rows = frame[(frame["op"] == op) & frame["rank"].notna()].sort_values("rank")
    rows = rows[rows.groupby(["workload", "baseline"], observed=True).cumcount() < top]
    workloads, only = {}, {}
    for _, row in rows.iterrows():
        workloads[row["workload"]] = tuner.Workload(row["workload"], json.loads(row["options"]))
        only.setdefault(row["workload"], []).append((row["variant"], config_of(row)))
    return list(workloads.values()), only


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results")
    parser.add_argument("out")
    parser.add_argument("ops", nargs="*", default=OP_NAMES)
    parser.add_argument("--top", type=int, default=2, help="configs for each workload")
    arguments = parser.parse_args()
    tuner.warm_up()
    frame = tuner.load(arguments.results)
    for op in arguments.ops:
        started = time.monotonic()
        workloads, only = best_listed(frame, op, arguments.top)
        statuses = tuner.sweep(get_op(op), workloads, only=only, priors=False, out=arguments.out)["status"]
        print(f"{op}: {dict(Counter(statuses))} in {time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
