"""Time tile-tuner and its peers as whole processes, and judge what they pick.

    python scripts/bench_tuning.py search gemm|attention|pooling|FILE     against Helion
    python scripts/bench_tuning.py autotune                               against triton.autotune
    python scripts/bench_tuning.py vllm                                   vLLM's job for one weight shape

Each timed process has cold caches, an empty store and no shipped results. Afterwards the picks and the fastest
configs of an exhaustive sweep are timed again together: a pick's loss is its time there over the best time there.
It needs a GPU and the `bench` extra, and exits non-zero if a process failed.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from peers.case import read_case
from peers.processes import SCRIPTS, STORE, Bench, Run

from tuner import TunerError
from tuner.space import Config

CASES = {
    "gemm": SCRIPTS.parent / "spaces/gemm.toml",
    "attention": SCRIPTS.parent / "examples/attention.toml",
    "pooling": SCRIPTS / "peers/pooling.toml",
}
GEMM_64 = SCRIPTS / "peers/gemm_64.toml"
GEMM_VLLM = SCRIPTS.parent / "spaces/gemm_vllm.toml"
CHECKED_M = [1, 64, 512, 4096]
EXHAUSTIVE_TOP = 3
CLOSE = 0.02
OURS = "tuner sweep"


def warm_disk(bench: Bench, *, helion: bool = False) -> None:
    """No timed process should pay for reading the libraries from disk, or for writing their bytecode."""
    name = "imports_with_helion" if helion else "imports"
    if any(bench.work.glob(f"{name}*")):
        return
    packages = [spec for package in ["tuner", "optuna", *["helion"] * helion] if (spec := find_spec(package))]
    folders = [folder for spec in packages for folder in spec.submodule_search_locations or ()]
    bench.run("bytecode", ["-m", "compileall", "-q", "-j0", *folders])
    modules = ["torch", "triton", "pandas", "optuna", *["peers.helion_search", "sklearn.ensemble"] * helion]
    touch_gpu = "torch.cuda.is_available() and (torch.ones(64, 64).cuda() @ torch.ones(64, 64).cuda()).sum().item()"
    bench.run(name, ["-c", f"import {', '.join(modules)}; {touch_gpu}"])


def sweep(bench: Bench, file: Path, seed: int, search: str | None) -> Run:
    options = ["--no-priors", "--json", "--out", STORE, "--seed", seed, *(["--search", search] if search else [])]
    return bench.run(OURS, ["-m", "tuner", "sweep", file, *options], seed=seed)


def judge(bench: Bench, file: Path, runs: Sequence[Run], workloads: Sequence[str], *, exhaustive: bool) -> bool:
    """Prints the table of these runs. False if any process failed."""
    finalists = [(name, config) for run in runs for name, config in run.picks.items() if name in workloads]
    judges = []
    if exhaustive:
        judges.append(truth(bench, "exhaustive", file, list(workloads)))
        finalists += judges[0].best(EXHAUSTIVE_TOP)
    plan: dict[str, list[Config]] = {}
    for name, config in finalists:
        if config not in plan.setdefault(name, []):
            plan[name].append(config)
    times = []
    if plan:
        judges.append(truth(bench, "timing again", file, plan))
        times = judges[-1].times_us()
    bench.record("times", times=times)

    losses = [[loss(times, name, run.picks.get(name)) for name in workloads] for run in runs]
    for run, by_workload in zip(runs, losses, strict=True):
        bench.record("loss", tuner=run.tuner, seed=run.seed, losses=dict(zip(workloads, by_workload, strict=True)))
    show(bench.name, runs, [math.prod(1 + each for each in row) ** (1 / len(row)) - 1 for row in losses])
    for column, name in enumerate(workloads):
        best_us = min((time_us for each, _, time_us in times if each == name), default=math.nan)
        print(f"{name}: best {best_us:.1f} us; losses {' '.join(f'{row[column]:.1%}' for row in losses)}")
    if not exhaustive or judges[0].failure:
        print("No exhaustive sweep was finished: losses are only against the best config that was met.")
    return not any(run.failure for run in (*runs, *judges))


def truth(bench: Bench, name: str, file: Path, plan: object) -> Run:
    return bench.run(name, ["-m", "peers.tuner_truth", file, STORE, json.dumps(plan)], cold=False)


def loss(times: Sequence[tuple[str, Config, float]], workload: str, pick: Config | None) -> float:
    """Infinite where there is no pick, or the pick failed when it was run again."""
    rivals = [(config, time_us) for name, config, time_us in times if name == workload]
    own = [time_us for config, time_us in rivals if config == pick]
    return own[0] / min(time_us for _, time_us in rivals) - 1 if own else math.inf


def show(title: str, runs: Sequence[Run], losses: Sequence[float]) -> None:
    """A failed run counts as a miss, and has no part in the medians."""
    print(f"\n{title}")
    print(f"{'':<16} {'wall s':>7} {'range':>13} {'/ ours':>7} {'configs':>8} {'loss':>7} {'worst':>7}  within 2%")
    ours_s = [run.wall_s for run in runs if run.tuner == OURS and not run.failure]
    for name in dict.fromkeys(run.tuner for run in runs):
        own = [(run, each) for run, each in zip(runs, losses, strict=True) if run.tuner == name]
        done = [(run.wall_s, run.tried, each) for run, each in own if not run.failure]
        if not done:
            print(f"{name:<16} failed after {own[0][0].wall_s:.1f} s")
            continue
        walls_s, tried, own_losses = zip(*done, strict=True)
        wall_s = statistics.median(walls_s)
        ratio = wall_s / statistics.median(ours_s) if ours_s else math.nan
        print(
            f"{name:<16} {wall_s:>7.1f} {f'{min(walls_s):.1f}-{max(walls_s):.1f}':>13} {ratio:>6.1f}x"
            f" {statistics.median(tried):>8.0f} {statistics.median(own_losses):>7.1%} {max(own_losses):>7.1%}"
            f"  {sum(each <= CLOSE for each in own_losses)} of {len(own)}"
        )


def search_part(bench: Bench, options: argparse.Namespace) -> bool:
    file = CASES.get(options.case) or Path(options.case).resolve()
    workloads = [workload.name for workload in read_case(str(file)).workloads]
    if len(workloads) != 1:
        raise TunerError(f"{file} has {len(workloads)} workloads; keep one")
    helions = [("helion", "parallel", seed) for seed in range(options.peer_runs)]
    helions += [("helion serial", "serial", seed) for seed in range(options.serial_peer_runs)]
    if helions and not find_spec("helion"):
        raise TunerError("Helion is not installed; install the `bench` extra, or pass --peer-runs 0")
    warm_disk(bench, helion=bool(helions))
    runs = [sweep(bench, file, seed, options.search) for seed in range(options.seeds)]
    runs += [bench.run(name, ["-m", "peers.helion_search", file, seed, how], seed=seed) for name, how, seed in helions]
    return judge(bench, file, runs, workloads, exhaustive=options.exhaustive)


def autotune_part(bench: Bench, options: argparse.Namespace) -> bool:
    warm_disk(bench)
    runs = []
    for seed in range(options.seeds):
        runs.append(sweep(bench, GEMM_64, seed, options.search))
        script = ["-m", "peers.tuner_tune", GEMM_64, seed, STORE, *([options.search] if options.search else [])]
        runs.append(bench.run("tuner.tune", script, seed=seed))
    runs += [bench.run("triton.autotune", ["-m", "peers.triton_autotune", GEMM_64]) for _ in range(options.peer_runs)]
    name = read_case(str(GEMM_64)).workloads[0].name
    for run in runs:
        run.picks = dict(zip([name], run.picks.values(), strict=False))  # `tune` names a workload by its arguments.
    return judge(bench, GEMM_64, runs, [name], exhaustive=options.exhaustive)


def vllm_part(bench: Bench, options: argparse.Namespace) -> bool:
    names = {workload.options["m"]: workload.name for workload in read_case(str(GEMM_VLLM)).workloads}
    if strangers := [m for m in options.m if m not in names]:
        raise TunerError(f"--m: the job has no M of {strangers[0]}; choose from {', '.join(map(str, names))}")
    warm_disk(bench)
    runs = [sweep(bench, GEMM_VLLM, seed, options.search) for seed in range(options.seeds)]
    return judge(bench, GEMM_VLLM, runs, [names[m] for m in options.m], exhaustive=options.exhaustive)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = parser.add_subparsers(dest="part", required=True)
    search, autotune, vllm = (parts.add_parser(name) for name in ("search", "autotune", "vllm"))
    for part, run, seeds in ((search, search_part, 10), (autotune, autotune_part, 1), (vllm, vllm_part, 1)):
        part.set_defaults(run=run, case="")
        part.add_argument("--seeds", type=int, default=seeds, help="runs of ours (default: %(default)s)")
        part.add_argument("--search", help="our search, in place of the default one")
        part.add_argument("--no-exhaustive", dest="exhaustive", action="store_false", help="judge among the picks")
        part.add_argument("--limit", type=float, default=240, help="seconds for one process (default: %(default)s)")
        part.add_argument("--out", type=Path, help="a file to append each raw result to, as a line of JSON")
        part.add_argument("--work", type=Path, help="keeps logs, stores and caches; untimed sweeps reuse the caches")
    for part in (search, autotune):
        part.add_argument("--peer-runs", type=int, default=1, help="runs of the peer (default: %(default)s)")
    search.add_argument("case", help=f"{', '.join(CASES)}, or a sweep file with one variant and one workload")
    search.add_argument("--serial-peer-runs", type=int, default=0, help="runs of Helion without its precompile pool")
    vllm.add_argument("--m", type=int, nargs="+", default=CHECKED_M, help="the values of M whose picks are judged")
    return parser.parse_args()


def main() -> int:
    options = parse()
    with tempfile.TemporaryDirectory() as scratch:
        work = (options.work or Path(scratch)).resolve()
        work.mkdir(parents=True, exist_ok=True)
        bench = Bench(f"{options.part} {options.case}".strip(), work, options.out, options.limit)
        try:
            return int(not options.run(bench, options))
        except TunerError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    sys.exit(main())
