"""The `tuner` process: the command, with as little waiting before and after a sweep as can be."""

import atexit
import gc
import sys


def run() -> None:
    if sys.argv[1:2] == ["sweep"] and not any(each.startswith("--ray") for each in sys.argv):
        from tuner.measure import warm_up

        warm_up()  # The workers import torch, which is the longest step, while this process imports all else.
    if sys.argv[1:2] != ["run"]:  # The user's program may rely on its garbage being collected.
        atexit.register(gc.freeze)  # Python would otherwise search all of pandas for garbage as it exits.

    from tuner.cli import main

    main()


if __name__ == "__main__":
    run()
