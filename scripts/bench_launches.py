"""Benchmarks of tuning kernels that were not written for us. Each needs a GPU, and starts from an empty Triton cache.

python scripts/bench_launches.py first-call   # triton.autotune and tuner.autotune, with 4, 16 and 64 configs
python scripts/bench_launches.py interfaces   # each way to tune a layer norm, at three sizes, as whole processes
python scripts/bench_launches.py libraries    # six kernels of fla, Liger and torchao under `tuner run`
python scripts/bench_launches.py vllm         # vLLM's block-FP8 kernel, exported and read back by vLLM's code
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from launches import thin_vllm

import tuner

HERE = Path(__file__).parent.absolute() / "launches"
PACKAGES = {
    "libraries": ["fla-core==0.6.2", "liger-kernel==0.8.7", "torchao==0.18.0", "einops", "packaging"],
    "vllm": ["vllm==0.36.0"],
}


def start(work, *args, site=None, cache="cache", **variables):
    path = os.pathsep.join(map(str, filter(None, (site, HERE.parents[1], os.environ.get("PYTHONPATH")))))
    environment = os.environ | {"PYTHONPATH": path, "TRITON_CACHE_DIR": str(work / cache)} | variables
    environment.pop("TUNER_STORE", None)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *map(str, args)], cwd=work, env=environment, **pipes)


def output(process):
    """One that has done its imports ahead waits for this line."""
    printed, _ = process.communicate(b"go\n")
    if process.returncode:
        sys.exit(f"{process.args} failed: {printed.decode()}")
    return printed


def finish(process):
    return json.loads(output(process))


def python(*args, **options):
    return finish(start(*args, **options))


def first_call(work, options):
    cases = [(count, who) for count in options.configs for who in ("tuner", "triton")]
    waiting = [
        start(work, HERE / "first_call.py", who, count, options.kernel, cache=f"cache-{number}")
        for number, (count, who) in enumerate(cases)
    ]
    for process in waiting:
        os.read(process.stdout.fileno(), 1)  # It has imported torch and Triton, and has not touched the GPU.
    print("configs  decorator  first call  since imports  kernel    launch")
    for (count, who), process in zip(cases, waiting, strict=True):
        each = finish(process)
        print(
            f"{count:7}  {who:9}  {each['first_call_s']:8.2f} s  {each['since_imports_s']:11.2f} s  "
            f"{each['kernel_us']:5.1f} us  {each['launch_us']:4.1f} us"
        )


def interfaces(work, options):
    from launches.layer_norm import PARAMETERS

    program, file = HERE / "layer_norm.py", work / "sweep.toml"
    space = "[parameters]\n" + "".join(f"{name} = {values}\n" for name, values in PARAMETERS.items())
    (work / "kernels.toml").write_text(f'kernel = "layer_norm_kernel"\n{space}')
    roles = {"function": "layer_norm", "inputs": "inputs", "reference": "reference"}
    functions = "".join(f'{role} = "{program}:{name}"\n' for role, name in roles.items())
    ways = {
        "sweep": lambda shape: ["-m", "tuner", "sweep", file, "--out", "store"],
        "tune": lambda shape: [program, "tune", *shape],
        "autotune": lambda shape: [program, "tuner", *shape],
        "run": lambda shape: ["-m", "tuner", "run", "--sweep", work / "kernels.toml", program, "plain", *shape],
        "triton": lambda shape: [program, "triton", *shape],
    }
    print(f"{'shape':16} {'way':9} {'process':>8} trials  best")
    for size in options.sizes:
        shape = list(map(int, size.split("x")))
        file.write_text(f'{functions}workloads = [{{ name = "{size}", shape = {shape} }}]\n{space}')
        for way in options.ways or ways:
            (folder := work / f"{size}-{way}").mkdir()
            began = time.monotonic()
            output(start(folder, *ways[way](shape)))
            print(f"{size:16} {way:9} {time.monotonic() - began:6.1f} s", end="")
            trials = tuner.load(folder) if way != "triton" else None
            print("" if trials is None else f" {len(trials):6}  {trials['time_us'].min():.1f} us", flush=True)


def libraries(work, options):
    # Both processes then start from the same choices of Triton's autotuner, where it can keep them.
    common = {"site": options.site, "TRITON_CACHE_AUTOTUNING": "1"}
    program, winners = HERE / "libraries.py", work / "best.json"
    places = ["--out", work / "store", "--export", winners, *(["--sweep", options.sweep] if options.sweep else [])]
    timer = start(work, program, winners, **common)
    report = python(work, "-m", "tuner", "run", "--json", "--budget", options.budget, *places, program, **common)
    (work / "report.json").write_text(json.dumps(report, indent=1))
    fresh = finish(timer)
    print(f"{'kernel':38} trials  tuning   reported   before us  after us  speedup  relative difference")
    for row in report["launches"]:
        again = fresh[row["kernel"]]
        print(
            f"{row['kernel']:38} {sum(row['trials'].values()):6} {row['tuning_s']:5.1f} s  {row['speedup'] or 1:8.2f}x "
            f"{again['before_us']:11.1f} {again['after_us']:9.1f} {again['before_us'] / again['after_us']:7.2f}x  "
            f"{again['error']:.1e}  {row['reason']}"
        )
    print(f"geometric mean {statistics.geometric_mean(r['before_us'] / r['after_us'] for r in fresh.values()):.3f}x")


def vllm(work, options):
    site, store, n, k = work / "site-packages", work / "store", 4096, 7168
    configs = thin_vllm.build(Path(options.site), site)
    file = work / "sweep.toml"
    file.write_text(
        f'op = "tuner.serving:VLLM_GEMM"\nworkloads = [{{ name = "w", n = {n}, k = {k}, m = {options.m} }}]'
    )
    began = time.monotonic()
    python(work, "-m", "tuner", "sweep", file, "--json", "--out", store, "--budget", options.budget, site=site)
    print(f"tuned in {time.monotonic() - began:.1f} s")
    (written,) = python(work, "-m", "tuner", "export", store, "--format", "vllm", "--out", configs, "--json")["files"]
    read = python(work, HERE / "vllm_reads.py", n, k, site=site)
    assert read == json.loads(Path(written).read_text()) and list(read) == [str(m) for m in sorted(options.m)]
    print(f"vLLM's look-up reads {Path(written).name}\n    M  trials  its own file  tuned")
    for _, rows in tuner.load(store).groupby("workload", sort=False):
        times = rows.groupby("variant")["time_us"].min()
        m = json.loads(rows["options"].iloc[0])["m"]
        print(f"{m:5} {len(rows):7} {times['untuned']:10.1f} us {times['vllm_gemm']:6.1f} us")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["first-call", "interfaces", *PACKAGES])
    parser.add_argument(
        "--site", type=os.path.abspath, help="a folder that has the packages; otherwise pip fetches them"
    )
    parser.add_argument("--work", type=Path, help="an empty folder in which to leave the stores and the winners")
    parser.add_argument("--budget", default="60s")
    parser.add_argument("--sweep", type=os.path.abspath, help="a sweep file for the libraries' kernels")
    parser.add_argument("--configs", type=int, nargs="+", default=[4, 16, 64])
    parser.add_argument("--kernel", choices=["rms_norm", "matmul"], default="rms_norm")
    parser.add_argument("--m", type=int, nargs="+", default=[1, 64, 512, 4096])
    parser.add_argument("--sizes", nargs="+", default=["1000x768", "80000x768", "800000x768"])
    parser.add_argument("--ways", nargs="+", choices=["sweep", "tune", "autotune", "run", "triton"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = (options.work or Path(scratch)).absolute()
        work.mkdir(parents=True, exist_ok=True)
        if options.site is None and options.benchmark in PACKAGES:
            options.site = Path(scratch) / "fetched" / "site-packages"
            install = ["install", "--quiet", "--no-deps", "--target", options.site, *PACKAGES[options.benchmark]]
            subprocess.run([sys.executable, "-m", "pip", *install], check=True)
        benchmarks = {"first-call": first_call, "interfaces": interfaces, "libraries": libraries, "vllm": vllm}
        benchmarks[options.benchmark](work, options)


if __name__ == "__main__":
    main()
