"""How many configs the search tries until one is within 5% of the best, by replay of recorded tables.

    python scripts/bench_search.py FOLDER [--seeds N] [--search NAME]

FOLDER holds KERNEL__GPU.csv.gz tables. A figure is the geometric mean over tables of the median over seeds, with a
miss counted as 400.
"""

import argparse
import random
import statistics
from pathlib import Path

from tuner.search.priors import Prior
from tuner.search.replay import LIMIT, Table, replay, steps
from tuner.store.imports import read

NVIDIA, AMD = ("A100", "A4000"), ("MI250X", "W6600")
PUBLIC = [f"convolution__{gpu}" for gpu in NVIDIA + AMD] + [f"dedispersion__{gpu}" for gpu in AMD]


def corners(table, count):
    """Tables of 49 to 200 configs, such as one would list by hand: a few of each parameter's values."""
    generator, found = random.Random(0), 0
    for _ in range(100 * count):
        values = {name: list(some) for name, some in table.space.parameters.items()}
        trials = table.trials
        while len(trials) > 200:
            name = generator.choice([name for name, some in values.items() if len(some) > 1])
            dropped = values[name].pop(generator.randrange(len(values[name])))
            trials = [each for each in trials if each.config[name] != dropped]
        if len(trials) > 48 and any(each.time_us for each in trials):
            yield Table(trials, "a corner")
            if (found := found + 1) == count:
                return


def show_small_spaces(tables):
    shares, losses = [], []
    for seed, small in enumerate(corner for table in tables for corner in corners(table, 10)):
        tried = [step.trial for step in steps(small, search=None, seed=seed, workers=15, stops=True)]
        shares.append(len(tried) / len(small.trials))
        losses.append(min(each.time_us for each in tried if each.time_us) / small.best_us - 1)
    print(
        f"{len(shares)} small spaces, 15 workers, stopping by itself: {statistics.mean(shares):.0%} of configs tried; "
        f"{sum(each > 0.02 for each in losses)} picks lose over 2%, and the worst {max(losses):.1%}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=15)
    parser.add_argument("--search", help="Another search, which is only run cold.")
    options = parser.parse_args()
    files = [path for path in sorted(options.folder.glob("*.csv.gz")) if "H200" not in path.name]
    tables = {path.name.removesuffix(".csv.gz"): Table(read(path), path.name) for path in files}
    triton = [name for name in tables if name.endswith("H100")]

    def kin(name):
        return [other for other in tables if other != name and other.split("_")[0] == name.split("_")[0]]

    def other_vendor(name):
        return [other for other in kin(name) if other.endswith(NVIDIA) != name.endswith(NVIDIA)]

    def runs(name, priors=(), workers=1):
        known = [Prior.of(tables[each].trials) for each in priors]
        seeds = range(options.seeds)
        return [replay(tables[name], search=options.search, seed=s, workers=workers, priors=known) for s in seeds]

    def median(some):
        return statistics.median(run.evaluations or LIMIT for run in some)

    def show(title, found):
        medians = [median(some) for some in found.values()]
        there = statistics.mean(run.evaluations is not None for some in found.values() for run in some)
        print(f"{title}: {statistics.geometric_mean(medians):.1f}; {there:.1%} of runs got there; {medians}")

    print("tables:", ", ".join(PUBLIC + triton))
    cold = {name: runs(name) for name in PUBLIC + triton}
    show("cold", cold)
    for name in ("dedispersion__MI250X", "convolution__W6600"):
        ms = 1e3 * sum(run.choosing_s for run in cold[name]) / sum(run.proposals for run in cold[name])
        print(f"choosing among {tables[name].space.size:,} configs: {ms:.1f} ms a proposal")
    if options.search:
        return
    show_small_spaces(tables.values())
    show("cold, 16 workers", {name: runs(name, workers=16) for name in cold})
    show("from the other shapes", {name: runs(name, kin(name)) for name in triton})
    show("from the other vendor", {name: runs(name, other_vendor(name)) for name in PUBLIC})
    ratios = [(median(runs(name, [one])) / median(cold[name]), name, one) for name in cold for one in kin(name)]
    for ratio, name, one in sorted(ratios, reverse=True)[:3]:
        print(f"most misleading: {one} makes {name} take {ratio:.2f}x the cold count")


if __name__ == "__main__":
    main()
