import runpy

import pytest


@pytest.fixture
def store(cli, write):
    for workload, times in {"small": (12, 10, 40), "large": (12, 40, 10)}.items():
        rows = "".join(f"{block},{time_us}\n" for block, time_us in enumerate(times))
        file = write(f"{workload}__H20.csv", "BLOCK,time_us\n" + rows)
        assert cli("import", file, "--out", "store", "--op", "add", "--json").json()["added"] == 3
    return "store"


def test_import_says_what_it_found_and_what_was_there(cli, store):
    out = cli("import", "small__H20.csv", "--out", store, "--op", "add").out
    assert "Imported 3 trials (3 ok) into store; it already had 3" in out
    assert out.split()[-8:] == ["op", "add", "workload", "small", "gpu", "H20", "parameters", "BLOCK"]
    assert "Cannot read nowhere.csv" in cli("import", "nowhere.csv", "--out", store).mistake()


def test_a_portfolio_prints_its_loss_and_is_the_modules_list(cli, store):
    assert "loss 20.0% over 2 workloads" in cli("export", store, "--portfolio", 1, "--out", "best.json").out
    result = cli("export", store, "--portfolio", 2, "--format", "python", "--out", "best.py", "--json").json()
    assert [each["loss"] for each in result["portfolios"]] == [0]
    module = runpy.run_path("best.py")
    assert [each.kwargs["BLOCK"] for each in module["configs"]("add", "H20")] == [1, 2]
    assert module["lookup"]("add", "large", "H20").config.kwargs == {"BLOCK": 2}


def test_export_says_when_it_wrote_a_folder(cli, store):
    out = cli("export", store, "--format", "t4", "--out", "t4").out
    assert out == "Wrote 6 trials (6 imported), timed on H20, to 2 files in t4\n"
