"""Finds what the picks are judged by. Its own time does not count.

    python -m peers.tuner_truth FILE STORE PLAN

PLAN is JSON. A list of workloads' names has every config of those tried. A table from such names to lists of configs
has just those timed, side by side.
"""

import json
import sys

import tuner
from peers.case import read_case


def main(file: str, store: str, plan_text: str) -> None:
    case, plan = read_case(file), json.loads(plan_text)
    workloads = [workload for workload in case.workloads if workload.name in plan]
    if isinstance(plan, list):
        tuner.sweep(case.op, workloads, search="exhaustive", priors=False, out=store)
    else:
        only = {name: [(case.op.variants[0].name, config) for config in configs] for name, configs in plan.items()}
        tuner.sweep(case.op, workloads, only=only, priors=False, out=store)


if __name__ == "__main__":
    main(*sys.argv[1:])
