"""What `tuner.sweep` and `tuner.tune` say to the wrong kind of argument."""

import pytest

import tuner
from tuner import Op, TunerError, Variant, Workload

VARIANT, WORKLOAD = Variant("v", lambda: 1), Workload("w")


def op(variants=(VARIANT,), **more):
    return Op("op", variants, lambda workload, device: (), **more)


@pytest.mark.parametrize(
    ("given", "workloads", "words"),
    [
        ("pooling", [WORKLOAD], "pass a tuner.Op"),
        (op(), WORKLOAD, "pass a list of tuner.Workload"),
        (op(), [{"n": 1}], "no named workload"),
        (op(), [Workload({"n": 1})], "no named workload"),
        (op(VARIANT), [WORKLOAD], "give a list of tuner.Variant"),
        (op([len]), [WORKLOAD], "give a list of tuner.Variant"),
        (op([Variant("v", len, lambda workload: {})]), [WORKLOAD], r"space\(workload, arch\).*takes 1 positional"),
        (op([Variant("v", lambda rows: 1, {"row": [1]})]), [WORKLOAD], "parameter 'row'; did you mean 'rows'"),
        (op([Variant("v", "textwrap:dedent", {"txt": [1]})]), [WORKLOAD], "parameter 'txt'; did you mean 'text'"),
        (op(expand=lambda workload: workload.options["n"]), [WORKLOAD], r"expand.*'w' raised KeyError.*test_slips"),
        (op(why=lambda workload, arch: workload.options["n"]), [WORKLOAD], "why.*KeyError"),
        (op(tolerance=lambda workload: workload.options["n"]), [WORKLOAD], "tolerance.*KeyError"),
    ],
)
def test_a_sweep_names_the_slip(given, workloads, words):
    with pytest.raises(TunerError, match=words):
        tuner.sweep(given, workloads)


def test_a_result_is_no_reference():
    with pytest.raises(TunerError, match=r"reference is a float.*gives the right result"):
        tuner.tune(lambda c: 1.0, {"c": [1]}, reference=1.0)
