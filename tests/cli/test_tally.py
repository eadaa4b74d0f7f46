from tuner.cli.tally import Tally
from tuner.records import Trial


def test_configs_that_are_equal_only_as_numbers_are_counted_apart():
    tally = Tally("add", ["w"])
    place = {"op": "add", "workload": "w", "variant": "v", "gpu": "g", "arch": "a", "status": "ok"}
    for time_us, value in enumerate([1, True, 1.0], 1):
        tally.add(Trial(**place, config={"scale": value}, time_us=time_us))
    assert tally.funnel()["timed"] == 3
    assert tally.workloads["w"].best.time_us == 1
