import json
import os
import re
import shutil
from pathlib import Path

import pytest

import tuner
from tuner.analysis.page import contents
from tuner.records import Trial
from tuner.store import to_frame

RESULTS = Path(__file__).parents[2] / "results"
CHARTS = ["winners", "losses", "agreement", "funnel", "history", "importance", "heat"]
MARKUP = "</script><b>&amp;<img src=x>%{x}"


def trial(gpu, a, b, **fields):
    known = {"op": "op", "workload": "w", "variant": "v", "arch": "sm90", "status": "ok", "config": {"a": a, "b": b}}
    return Trial(**known | {"time_us": 10.0 + a + 2 * b, "elapsed_s": a + b / 10} | fields, gpu=gpu)


def embedded(path):
    return json.loads(re.search('id="data">(.*?)</script>', path.read_text("utf-8"))[1])


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, chromium_sandbox=os.geteuid() != 0)


@pytest.fixture
def open_report(browser, tmp_path):
    """Opens a report offline. The test fails if the page logs an error or asks for anything but itself."""
    page = browser.new_page(offline=True)
    out, problems = tmp_path / "report.html", []
    page.on("pageerror", problems.append)
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(("data:", out.as_uri())) or problems.append(request.url))

    def open_report(results):
        page.goto(tuner.report(results, out).as_uri())
        return page

    yield open_report
    page.close()
    assert problems == []


def test_the_committed_results_draw_every_chart(open_report):
    page = open_report(RESULTS)
    labels = page.locator("#workload option").all_text_contents()
    page.select_option("#workload", label=next(each for each in labels if "resnet_stem_nhwc" in each))
    for chart in CHARTS:
        assert page.locator(f"#{chart} .point, #{chart} .hm image").count(), chart
    assert "enumerated" in page.text_content("#funnel")
    before = page.text_content("#trials")
    page.select_option("#gpu", index=1)
    assert page.text_content("#trials") != before
    page.select_option("#workload", index=page.locator("#workload option").count() - 1)


def test_the_table_sorts_numbers_as_numbers_with_missing_ones_last(open_report):
    trials = [trial("A", a, 0, time_us=us) for a, us in enumerate([9.0, 100.0, 20.0])]
    page = open_report(to_frame([*trials, trial("A", 3, 0, time_us=None, status="wrong")]))
    for wanted in (["9.000", "20.000", "100.000", ""], ["100.000", "20.000", "9.000", ""]):
        page.click("#trials th:has-text('time_us')")
        assert page.locator("#trials td:nth-child(2)").all_text_contents() == wanted


def test_names_stay_text(open_report):
    names = {"op": MARKUP, "workload": MARKUP, "variant": MARKUP, "reason": MARKUP}
    trials = [
        trial(gpu + MARKUP, a, b, config={MARKUP: a, "b": f"{b}{MARKUP}"}, **names)
        for gpu in "AB"
        for a in range(3)
        for b in range(3)
    ]
    page = open_report(to_frame(trials))
    assert page.locator("img, b").count() == 0
    for place in ["header", "details", "#workload", "#trials", "#winners", "#losses", "#importance", "#heat"]:
        assert MARKUP in page.text_content(place), place


def test_unknown_and_failing_winners_are_named(open_report):
    page = open_report(to_frame([trial("A", 0, 0), trial("B", 1, 1), trial("B", 0, 0, status="wrong", time_us=None)]))
    assert sorted(page.locator("#losses .annotation-text").all_text_contents()) == ["unknown", "wrong"]
    assert "--winners" in page.text_content("#losses-note")


def test_a_sweep_with_no_gpu_is_shown_as_one(open_report):
    compiled = trial("cpu", 0, 0, status="compiled", time_us=None)
    assert "no winner" in open_report(to_frame([compiled])).text_content("section")
    page = open_report(to_frame([compiled, trial("cpu", 0, 0, arch="cpu", variant="torch", config={}, baseline=True)]))
    assert "No GPU was used" in page.text_content("header")
    assert "on the CPU" in page.text_content("#winners")


def test_it_says_where_it_shows_a_part(open_report, monkeypatch):
    monkeypatch.setattr(contents, "MOST_GROUPS", 1)
    trials = [trial("A", a, b) for a in range(50) for b in range(50)]
    page = open_report(to_frame([*trials, trial("A", 99, 0, status="wrong", time_us=None), trial("B", 0, 0)]))
    assert "first 1 of 2" in page.text_content("header")
    assert "Showing 2,000 of 2,501" in page.text_content("#trials-note")
    assert "wrong" in page.text_content("#trials")
    assert "1,000 of 2,500" in page.text_content("#history-note")
    assert "Only the values" in page.text_content("#heat-note")


def test_figures_come_from_current_trials(tmp_path):
    stale = trial("A", 0, 0, time_us=1.0, context="old", recorded_at=-1)
    trials = [trial("A", a, b, elapsed_s=9 - a - 2 * b) for a in range(2) for b in range(2)]
    (group,) = embedded(tuner.report(to_frame([stale, *trials]), tmp_path / "r.html"))["workloads"][0]["gpus"]
    assert group["trials"] == 4
    assert group["history"]["steps"] == [[6, 7, 8, 9], [13, 12, 11, 10]]
    assert [(each["x"], each["time_us"]) for each in group["heat_maps"]] == [("b", [[10, 12], [11, 13]])]


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    out = tmp_path / "report.html"
    out.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(tuner.TunerError, match="No space left"):
        tuner.report(to_frame([trial("A", 0, 0)]), out)
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(out, "old")]


def test_a_parameter_keeps_its_type_where_another_kernel_has_an_equal_value(tmp_path):
    values = {"flag": [False, True], "number": [0, 1, 2]}
    trials = [trial("A", a, 0, op=op) for op, each in values.items() for a in each]
    trials.insert(0, trial("A", 0, 0, op="without", config={"b": 0}))
    for workload in embedded(tuner.report(to_frame(trials), tmp_path / "report.html"))["workloads"][:2]:
        table = workload["gpus"][0]["table"]
        assert repr([row[table["columns"].index("a")] for row in table["rows"]]) == repr(values[workload["op"]])
