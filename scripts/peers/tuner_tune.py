"""Tunes a case with `tuner.tune`, as a user's script would.

python -m peers.tuner_tune FILE SEED STORE [SEARCH]
"""

import sys

import tuner


def main(file: str, seed: str, store: str, search: str | None = None) -> None:
    tuner.warm_up()

    from peers.case import load, read_case

    case = read_case(file)
    reference = None if case.op.reference is None else load(case.op.reference)
    tuner.tune(
        case.fn, case.space, case.inputs(), reference=reference, search=search, seed=int(seed), priors=False, out=store
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
