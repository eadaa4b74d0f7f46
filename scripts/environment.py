"""Prints the path of a Python that has the project's dependencies, and those of the extras named as arguments.

That is the Python running this file, if it has them all. Otherwise it is a virtual environment in the checkout, which
sees that Python's packages and adds only what they lack. Nothing is ever installed into the user's own environment.
"""

import sys

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit(f"{sys.executable} is Python {sys.version.split()[0]}. Set PYTHON to a Python 3.11 or newer.")

import fcntl
import hashlib
import json
import re
import site
import subprocess
import tomllib
from importlib import metadata, util
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Not `.venv`, which may be the user's own. Each interpreter has a folder in here.
HOME = ROOT / ".venv-tuner"
NEVER_REPLACED = ("torch", "triton")


def requirements(extras: list[str]) -> dict[str, str]:
    """Each requirement, by the name of its package."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    lines = project["dependencies"] + [line for extra in extras for line in project["optional-dependencies"][extra]]
    return {re.split(r"[^\w.-]", line)[0]: line for line in lines}


def installed(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", re.split(r"[^\d.]", version)[0])]


def is_met(name: str, requirement: str) -> bool:
    """Understands `name` and `name>=version`, the forms that pyproject.toml uses."""
    version = installed(name)
    if version is None:
        # Nightly and ROCm builds ship Triton under other names, and a source build may have no name at all.
        spec = util.find_spec(name) if name in NEVER_REPLACED else None
        return spec is not None and spec.has_location
    return release(version) >= release(requirement.partition(">=")[2])


def constraints(wanted: dict[str, str]) -> list[str]:
    """What keeps pip from covering the user's torch, Triton and NumPy with others."""
    kept = {name: installed(name) for name in (*NEVER_REPLACED, "numpy") if is_met(name, wanted[name])}
    return [f"{name}=={version}" for name, version in kept.items() if version]


def run(*command: str | Path) -> None:
    if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode:
        sys.exit("The set-up failed, for the reason above. Once that is fixed, run the same command again.")


def create(folder: Path, user_packages: list[str]) -> None:
    run(sys.executable, "-m", "venv", "--clear", folder)
    # --system-site-packages would show the base interpreter's packages, and miss those of an active environment.
    links = "".join(f"import site; site.addsitedir({path!a})\n" for path in user_packages)
    (next(folder.glob("lib/python*/site-packages")) / "user-packages.pth").write_text(links)


def prepare(missing: list[str], pins: list[str]) -> Path:
    folder = HOME / hashlib.sha256(f"{sys.prefix} {sys.version}".encode()).hexdigest()[:8]
    python, receipt = folder / "bin" / "python", folder / "finished.json"
    user_packages = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
    basis = [str(folder), *user_packages, *pins]
    HOME.mkdir(exist_ok=True)
    with (HOME / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        # The receipt is written last, so a set-up that was cut short has none and starts again.
        finished = json.loads(receipt.read_text()) if receipt.exists() else {}
        added = finished["added"] if finished.get("basis") == basis else []
        if set(missing) <= set(added):
            return python
        print(f"Setting up {folder} with {', '.join(missing)}. This happens once.", file=sys.stderr, flush=True)
        if not added:
            receipt.unlink(missing_ok=True)
            create(folder, user_packages)
        (folder / "pins.txt").write_text("\n".join(pins))
        run(python, "-m", "pip", "install", "--no-warn-script-location", "--constraint", folder / "pins.txt", *missing)
        draft = receipt.with_suffix(".tmp")
        draft.write_text(json.dumps({"basis": basis, "added": sorted({*added, *missing})}))
        draft.replace(receipt)
    return python


def main(extras: list[str]) -> str | Path:
    wanted = requirements(extras)
    missing = {name: line for name, line in wanted.items() if not is_met(name, line)}
    for name in NEVER_REPLACED:
        if name in missing and installed(name):
            sys.exit(
                f"{sys.executable} has {name} {installed(name)}, and tile-tuner needs {missing[name]}. It was left as "
                "it is. Upgrade it, or set PYTHON to the Python of an empty virtual environment."
            )
    return prepare(list(missing.values()), constraints(wanted)) if missing else sys.executable


if __name__ == "__main__":
    try:
        print(main(sys.argv[1:]))
    except OSError as error:
        sys.exit(f"Cannot set up {HOME}: {error}. Use a checkout that can be written and has free space.")
    except KeyboardInterrupt:
        sys.exit(130)
