"""How many configs the search tries until one is within 5% of the best, by replay of recorded tables.

    python scripts/bench_search.py [FOLDER] [--seeds N] [--search NAME]

FOLDER holds KERNEL__GPU.csv.gz tables. A figure is the geometric mean over tables of the median over seeds, with a
miss counted as 400.

With no FOLDER, it gives each search's CPU time for a proposal on made-up spaces, as they and the trials grow.
"""

import argparse
import math
import random
import statistics
import time
from pathlib import Path

from tuner import Space
from tuner.search import make_search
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


def bowl(config):
    """A made-up time, with 3% of noise."""
    apart = sum(abs(math.log2(value / 8)) for value in config.values())
    return 10 * 1.1**apart * random.Random(repr(config)).uniform(1, 1.03)


def choosing_ms(choice, space, told, priors):
    """To make a search and tell it so many results, as a resumed sweep does; then for each of 30 proposals."""
    results = [(config, bowl(config)) for config in space.sample(told)]
    started = time.process_time()
    search = make_search(choice, space, seed=0, stops=False, priors=lambda: priors)
    for config, time_us in results:
        search.tell(config, time_us, compile_s=1.0)
    ready = time.process_time()
    for _ in range(30):
        config = search.ask()
        search.tell(config, bowl(config), compile_s=1.0)
    return 1e3 * (ready - started), 1e3 * (time.process_time() - ready) / 30


def show_choosing():
    def space_of(parameters, values):
        return Space({f"p{number}": values for number in range(parameters)}, ["p0 * p1 <= 16 * p2"])

    powers = [1, 2, 4, 8, 16, 32, 64]
    usual = space_of(6, powers)
    known = usual.sample(5000, seed=1)
    three = [Prior(known, [bowl(config) for config in known])] * 3
    cases = [("default", usual, told, []) for told in (20, 200, 2000, 20_000)]
    cases += [("default", usual, 200, three)]
    cases += [("default", space_of(parameters, powers), 200, []) for parameters in (4, 12, 60)]
    cases += [("default", Space(dict.fromkeys("abc", range(1, most + 1))), 200, []) for most in (1000, 100_000)]
    cases += [(choice, usual, told, []) for choice in ("random", "exhaustive", "tpe") for told in (20, 200, 2000)]
    print("| search | parameters | configs | results so far | priors | to start | a proposal |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for choice, space, told, priors in cases:
        start_ms, each_ms = map(min, zip(*(choosing_ms(choice, space, told, priors) for _ in range(2)), strict=True))
        sizes = f"{len(space.parameters)} | {space.size:.2g} | {told:,} | {len(priors)}"
        print(f"| {choice} | {sizes} | {start_ms:,.1f} ms | {each_ms:.2f} ms |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, default=15)
    parser.add_argument("--search", help="Another search, which is only run cold.")
    options = parser.parse_args()
    if options.folder is None:
        show_choosing()
        return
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
