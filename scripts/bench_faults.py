"""Kills a sweep's processes at random moments, fills its disk and cuts its journal, and checks that nothing is lost.

python scripts/bench_faults.py [--kills 200] [--seed 0]

It needs no GPU. Each disturbed sweep is resumed until it ends, and must then rank as an undisturbed one does. The
runner is the worker that would hold the GPU.
"""

import argparse
import collections
import contextlib
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import psutil

import tuner

FUNCTIONS = """
import os, time, torch, triton, triton.language as tl

@triton.jit
def double(x, y, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(y + offsets, 2 * tl.load(x + offsets, offsets < 16), offsets < 16)

def inputs(workload, device):
    return (torch.arange(16.0, device=device),)

def reference(x):
    return 2 * x

def function(x, how):
    kind, _, number = how.partition("-")
    if kind == "kernel":
        y = torch.empty_like(x)
        double[(1,)](x, y, int(number))
        return y
    if x.is_meta:
        return x
    if kind == "crash":
        os.abort()
    time.sleep(int(number) / 1000)
    return 2 * x + (kind == "wrong")
"""
CONFIGS = [*(f"nap-{ms}" for ms in (5, 25, 55, 95, 145, 205)), *(f"kernel-{16 << n}" for n in range(6))]
CONFIGS += ["wrong-1", "raise-", "crash-"]
SWEEP_FILE = f"""
function = "functions:function"
inputs = "functions:inputs"
reference = "functions:reference"
search = "random"
parameters = {{ how = {CONFIGS} }}
"""
VICTIMS = {"compile worker": 8, "runner": 8, "sweep": 3, "fork server": 1}
"""And how often each is chosen."""
MEAN_GAP_S = 0.25


class Round:
    """One store, and the sweeps that fill it."""

    def __init__(self, folder, name):
        self.folder, self.store = folder, folder / name
        self.mark = str(self.store)
        self.problems, self.finished, self.sweep = [], {}, None

    def start(self):
        own = {"TRITON_CACHE_DIR": f"{self.store}-cache", "TMPDIR": str(self.folder), "BENCH_FAULTS": self.mark}
        command = [sys.executable, "-m", "tuner", "sweep", self.folder / "sweep.toml", "--out", self.store]
        environment = os.environ | own | {"CUDA_VISIBLE_DEVICES": ""}
        self.sweep = psutil.Popen(
            command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

    def is_running(self):
        return self.sweep.poll() is None

    def records(self):
        with contextlib.suppress(FileNotFoundError):
            return sum(file.read_bytes().count(b'{"trial"') for file in self.store.glob("*.jsonl"))
        return 0

    def await_records(self, count):
        while self.is_running() and self.records() < count:
            time.sleep(0.02)

    def processes(self, kind):
        if kind == "sweep":
            return [self.sweep]
        with contextlib.suppress(psutil.Error):
            servers = self.sweep.children()
            workers = [each for server in servers for each in server.children(recursive=True) if _is_alive(each)]
            if kind == "fork server":
                return servers if workers else []
            # Compile workers, and the assemblers that they start, run at a lower priority.
            return [each for each in workers if (each.nice() > self.sweep.nice()) == (kind == "compile worker")]
        return []

    def frame(self):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* is damaged")
            return tuner.load(self.store)

    def note_end(self, status, words=""):
        """After a sweep has ended: what it left must be all there, once, and unchanged."""
        errors = self.sweep.communicate()[1]
        if self.sweep.returncode != status or words not in errors or "Traceback" in errors:
            self.problems.append(f"a sweep ended with {self.sweep.returncode}: {errors}")
        frame = self.frame() if self.store.exists() else []
        now = dict(zip(frame["how"], frame["recorded_at"], strict=True)) if len(frame) else {}
        if len(now) != len(frame):
            self.problems.append("a trial has two rows")
        self.problems += [f"{how} was lost or run again" for how, at in self.finished.items() if now.get(how) != at]
        self.finished = now

    def finish(self, expected):
        if self.sweep.returncode != 0:
            self.start()
            self.note_end(0)
        if expected is not None and (ranking := self.ranking()) != expected:
            self.problems.append(f"the ranking differs: {ranking ^ expected}")
        deadline = time.monotonic() + 30
        while (left := self.left_behind()) and time.monotonic() < deadline:
            time.sleep(0.2)
        return self.problems + [f"process {each.pid} is left behind" for each in left]

    def ranking(self):
        frame = self.frame()
        return set(zip(frame["how"], frame["status"], frame["rank"].fillna(0), strict=True))

    def left_behind(self):
        found = psutil.process_iter(["environ"])
        return [each for each in found if (each.info["environ"] or {}).get("BENCH_FAULTS") == self.mark]


def _is_alive(process):
    return process.status() != psutil.STATUS_ZOMBIE


def kill_at_random(round_, generator, kills, wanted):
    """A third kill of one call would be taken, by design, for the config's own doing. So one waits for a new trial."""
    round_.start()
    since_a_trial, records = 0, 0
    while round_.is_running() and kills.total() < wanted:
        time.sleep(generator.expovariate(1 / MEAN_GAP_S))
        if records != (records := round_.records()):
            since_a_trial = 0
        (kind,) = generator.choices(list(VICTIMS), list(VICTIMS.values()))
        is_starting = not round_.processes("fork server")
        if (is_starting and generator.random() > 0.05) or (kind != "sweep" and since_a_trial == 2):
            continue
        with contextlib.suppress(psutil.NoSuchProcess, IndexError):
            generator.choice(round_.processes(kind)).kill()
            if kind != "sweep":
                since_a_trial += 1
            elif round_.sweep.wait() == 0:
                break
            else:
                round_.note_end(-9)
                round_.start()
            kills[kind] += 1
    round_.note_end(0)


def fill_the_disk(round_):
    """From the fourth trial on, no file of the sweep's can grow."""
    round_.start()
    round_.await_records(4)
    size = next(round_.store.glob("*.jsonl")).stat().st_size
    round_.sweep.rlimit(resource.RLIMIT_FSIZE, (size + 100, size + 100))
    round_.note_end(2, "Cannot write results")


def cut_the_journal(round_):
    round_.start()
    round_.await_records(6)
    round_.sweep.kill()
    round_.sweep.wait()
    journal = next(round_.store.glob("*.jsonl"))
    os.truncate(journal, journal.stat().st_size - 200)
    round_.note_end(-9)


def run(wanted, seed):
    """Gives the kills by victim, and what went wrong."""
    generator, kills = random.Random(seed), collections.Counter()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "functions.py").write_text(FUNCTIONS)
        (folder / "sweep.toml").write_text(SWEEP_FILE)
        calm = Round(folder, "undisturbed")
        calm.start()
        calm.note_end(0)
        problems, expected = calm.finish(None), calm.ranking()
        if sum(rank > 0 for _, _, rank in expected) != 6 or len(expected) != len(CONFIGS):
            problems.append(f"the undisturbed sweep gave {expected}")
        for fault in (fill_the_disk, cut_the_journal):
            fault(round_ := Round(folder, fault.__name__))
            problems += round_.finish(expected)
        while kills.total() < wanted:
            kill_at_random(round_ := Round(folder, f"after-{kills.total()}-{time.time_ns()}"), generator, kills, wanted)
            problems += round_.finish(expected)
    return kills, problems


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    kills, problems = run(options.kills, options.seed)
    print(f"{kills.total()} kills ({', '.join(f'{count} {kind}' for kind, count in kills.most_common())}),")
    print(f"a full disk and a cut journal: {len(problems)} problems", *problems, sep="\n")
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
