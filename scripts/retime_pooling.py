"""Times another GPU's best pooling configs on this one: a quick way to record winners for it.

    python scripts/retime_pooling.py results/h100 OUT [--top N]

Every config is compiled first, on all cores: a sweep alone would compile only one workload's few at a time.
"""

import argparse
import json
import multiprocessing
from pkgutil import resolve_name

import tuner
from tuner.ops.pooling import OP
from tuner.space.archs import get_arch
from tuner.store import config_of


def compile_config(arch, workload, variant, config):
    from tuner.measure import triton_api

    triton_api.compile_for(get_arch(arch))
    function = next(resolve_name(each.fn) for each in OP.variants if each.name == variant)
    with triton_api.intercept(lambda launch, _: launch.compile()):
        function(*resolve_name(OP.inputs)(workload, "meta"), **config)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results")
    parser.add_argument("out")
    parser.add_argument("--top", type=int, default=2, help="configs for each workload")
    parser.add_argument("--arch", default="sm90")
    arguments = parser.parse_args()
    frame = tuner.load(arguments.results)
    best = frame[(frame["op"] == "pooling") & (frame["rank"] <= arguments.top) & ~frame["baseline"]]
    workloads = {row.workload: tuner.Workload(row.workload, json.loads(row.options)) for row in best.itertuples()}
    only = {name: [("aten", {})] for name in workloads}
    for _, row in best.iterrows():
        only[row["workload"]].append((row["variant"], config_of(row)))
    tuner.warm_up()
    with multiprocessing.get_context("spawn").Pool() as pool:
        jobs = [(arguments.arch, workloads[name], *pair) for name, pairs in only.items() for pair in pairs[1:]]
        pool.starmap(compile_config, jobs, chunksize=1)
    timed = tuner.sweep(OP, list(workloads.values()), only=only, priors=False, out=arguments.out)
    print(timed["status"].value_counts().to_string())


if __name__ == "__main__":
    main()
