"""How a sweep scales on Ray: whole commands on one node and on four, all on this machine's loopback.

python scripts/bench_cluster.py [--trials 600] [--wait 0.25]

Each call waits in place of running on a GPU, so the figures show what the scheduling costs and nothing of a GPU.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from loopback_cluster import add_node, loopback_cluster

from tuner.store import load, load_funnels

FUNCTIONS = """
import time, torch

def inputs(workload, device):
    return torch.ones(4, device=device), workload.options["wait_s"]

def reference(x, wait_s):
    return x + 1

def wait(x, wait_s, number):
    if x.is_meta:
        return x
    time.sleep(wait_s * (0.8 if number == 0 else 1))
    return x + 1
"""


def sweep_file(workloads, configs, wait_s):
    names = 'function = "functions:wait"\ninputs = "functions:inputs"\nreference = "functions:reference"\n'
    tables = "".join(f'[[workloads]]\nname = "w{number}"\nwait_s = {wait_s}\n' for number in range(workloads))
    return f'{names}search = "exhaustive"\nparameters = {{ number = {list(range(configs))} }}\n{tables}'


def seconds_for(nodes, file, trials):
    """For the whole command, and from when the workers are up to the end of the last finals."""
    with loopback_cluster() as cluster, tempfile.TemporaryDirectory() as out:
        for _ in range(nodes):
            add_node(cluster)
        start = time.monotonic()
        command = [sys.executable, "-m", "tuner", "sweep", file, "--ray", cluster.address, "--out", out, "--json"]
        summary = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        assert summary["jobs"][0]["funnel"]["timed"] == trials
        whole_s = time.monotonic() - start
        return whole_s, load(out)["recorded_at"].max() - min(each.recorded_at for each in load_funnels(out))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=600)
    parser.add_argument("--wait", type=float, default=0.25, help="seconds for each call")
    parser.add_argument("--workloads", type=int, nargs="+", default=[1, 12])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "functions.py").write_text(FUNCTIONS)
        for workloads in options.workloads:
            configs = options.trials // workloads
            (file := Path(folder, "sweep.toml")).write_text(sweep_file(workloads, configs, options.wait))
            times = [seconds_for(nodes, file, workloads * configs) for nodes in (4, 1)]
            for part, four, one in zip(("whole command", "after start-up"), *times, strict=True):
                print(f"{workloads} x {configs}, {part}: one node {one:.1f} s, four {four:.1f} s, {one / four:.2f}x")


if __name__ == "__main__":
    main()
