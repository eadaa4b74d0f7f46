"""Times another GPU's best configs of the built-in ops on this one: a quick way to record winners for it.

    python scripts/retime.py results/h100 OUT [OP...] [--top N]

Each workload gets its Torch call, if that was recorded, and its fastest other configs. All are compiled first, on every
core: a sweep alone would compile only one workload's few at a time.
"""

import argparse
import contextlib
import json
import multiprocessing
import time
from collections import Counter
from pkgutil import resolve_name

import tuner
from tuner.ops import OP_NAMES, get_op
from tuner.space.archs import DEFAULT_ARCH, get_arch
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


def compile_config(arch, op_name, workload, variant, config):
    from tuner.measure import triton_api

    op = get_op(op_name)
    triton_api.compile_for(get_arch(arch))
    function = next(resolve_name(each.fn) for each in op.variants if each.name == variant)
    with contextlib.suppress(Exception), triton_api.intercept(lambda launch, _: launch.compile()):
        function(*resolve_name(op.inputs)(workload, "meta"), **config)  # The sweep records any failure.


def compile_all(listed, arch):
    """`listed` has what `best_listed` gives, for each op's name."""
    seen, jobs = Counter(), []
    for op, (workloads, only) in listed.items():
        for workload in workloads:
            for variant, config in only[workload.name]:
                if not any(each.baseline for each in get_op(op).variants if each.name == variant):
                    seen[key := (op, variant, str(config))] += 1
                    jobs.append((seen[key], (arch, op, workload, variant, config)))
    # Workloads may share a config's binaries, so its first use goes well ahead of the others.
    jobs = [job for _, job in sorted(jobs, key=lambda each: each[0])]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "triton", "pandas"])
    with context.Pool() as pool:
        pool.starmap(compile_config, jobs, chunksize=1)


def time_all(listed, out):
    for op, (workloads, only) in listed.items():
        started = time.monotonic()
        statuses = tuner.sweep(get_op(op), workloads, only=only, priors=False, out=out)["status"]
        print(f"{op}: {dict(Counter(statuses))} in {time.monotonic() - started:.0f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results")
    parser.add_argument("out")
    parser.add_argument("ops", nargs="*", default=OP_NAMES)
    parser.add_argument("--top", type=int, default=2, help="configs for each workload")
    parser.add_argument("--arch", default=DEFAULT_ARCH, help="this GPU's")
    arguments = parser.parse_args()
    tuner.warm_up()
    frame = tuner.load(arguments.results)
    listed = {op: best_listed(frame, op, arguments.top) for op in arguments.ops}
    compile_all(listed, arguments.arch)
    time_all(listed, arguments.out)


if __name__ == "__main__":
    main()
