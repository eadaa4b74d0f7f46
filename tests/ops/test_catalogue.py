import subprocess
import sys
from pathlib import Path

import pytest

import tuner
from tuner.store.writer import trials_in
from tuner.winners import read


def test_ops_are_found_by_name_and_as_attributes():
    assert tuner.ops.OP_NAMES == ("gemm", "pooling", "scale_factors", "scan")
    assert tuple(tuner.ops.get_op(name).name for name in tuner.ops.OP_NAMES) == tuner.ops.OP_NAMES
    assert tuner.ops.pooling.OP is tuner.ops.get_op("pooling")
    with pytest.raises(tuner.TunerError, match="unknown op 'pool'; did you mean 'pooling'"):
        tuner.ops.get_op("pool")


def test_counting_spaces_loads_no_heavy_library():
    script = """
import sys, tuner, tuner.ops.pooling.ck
from tuner.space.archs import ARCHS
cases = {"pooling": {"shape": [1, 8, 9, 9], "window": 3}, "scale_factors": {"mn": 8, "k": 128}}
cases["scan"] = {"batch": 2, "length": 100, "state_dim": 8, "hidden_dim": 8}
for name, options in cases.items():
    op = tuner.ops.get_op(name)
    for workload in op.concrete([tuner.Workload("w", options)]):
        op.why and op.why(workload, ARCHS["sm90"])
        spaces = [variant.space_for(workload, arch) for variant in op.variants for arch in ARCHS.values()]
        assert all(len(space) for space in spaces if space is not None)
assert not {"torch", "triton", "pandas"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("op", tuner.ops.OP_NAMES)
def test_each_shipped_winner_is_a_committed_trial(op):
    root = Path(tuner.__file__).parents[1]
    trials = [each for gpu in ("h100", "h200") for each in trials_in(root / "results" / gpu, op=op)]
    winners = read(root / "tuner" / "ops" / op / "winners.json")
    assert winners
    for winner in winners:
        own = [each for each in trials if (each.workload, each.gpu) == (winner.workload, winner.gpu)]
        assert (winner.variant, winner.config, winner.time_us) in [(t.variant, t.config, t.time_us) for t in own]
