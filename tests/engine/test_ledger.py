from dataclasses import replace

from tuner.engine.ledger import duplicate_reason, resolved
from tuner.measure.job import Candidate
from tuner.records import Trial

FIRST = Trial(op="add", workload="w", variant="tile", gpu="g", arch="a", config={"n": 1}, status="ok", time_us=9.0)


def test_a_duplicate_has_the_latest_outcome_of_its_original_and_its_own_names():
    names = {"variant": "flat", "config": {"n": 2}, "source": "its own"}
    twin = replace(FIRST, **names, status="duplicate", reason=duplicate_reason(Candidate("tile", {"n": 1})))
    retimed = replace(FIRST, time_us=8.0)
    assert resolved([FIRST, twin, retimed]) == {
        Candidate("tile", {"n": 1}): retimed,
        Candidate("flat", {"n": 2}): replace(retimed, **names),
    }
    assert list(resolved([twin]).values()) == [twin]
