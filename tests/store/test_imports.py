import gzip
import json
from dataclasses import replace

import pandas as pd
import pytest

import tuner
from tuner import TunerError
from tuner.analysis import winners
from tuner.store import Store, imports
from tuner.store.imports import read

CLEAN = "BM,scale,even,compile_s,time_us\n16,0.5,true,0.25,1200.5\n1024,1.5,false,2,\n"
OURS = "op,workload,variant,gpu,status,time_us,floor_us,options,config\no,w,v,g,ok,1,"
CACHE = {
    "device_name": "NVIDIA A100",
    "kernel_name": "blur",
    "problem_size": [8, 4],
    "tune_params_keys": ["x"],
    "cache": {
        "1": {"x": 1, "time": 0.5, "times": [0.4, 0.6], "compile_time": 250, "GFLOP/s": 3},
        "2": {"x": 2, "time": "CompilationFailedConfig"},
        "3": {"x": 3, "__error__": "RuntimeFailedConfig"},
    },
}


def t4(unit="", **top):
    time = {"name": "time", "value": 2, "unit": unit}
    results = [
        {"configuration": {"x": 1}, "invalidity": "correct", "measurements": [time], "times": {"compilation": 500}},
        {"configuration": {"x": 2}, "invalidity": "correctness", "correctness": 1, "measurements": [time]},
    ]
    return json.dumps({"results": results} | top)


def outcomes(trials):
    return [(each.config, each.status, each.time_us, each.compile_s) for each in trials]


@pytest.fixture
def file(tmp_path):
    def write(text, name="blur__A100.csv"):
        data = text if isinstance(text, bytes) else text.encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\N{BYTE ORDER MARK}" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        "Timings, time (ms)\n\n" + CLEAN.replace("\n16", "\n,,,,\n  \n\n16") + ",,,,\n",
        'BM,scale,even,Compile time [ms],TIME (ms),\n16.0, 0.5 ,TRUE,250,1.2005,\n"1,024",1.5,FALSE,"2,000",#N/A,',
        "BM;scale;even;compile_s;time_us\n16;0,5;true;0,25;1.200,5\n1.024;1,5;false;2;failed\n",
        ",BM,scale,even,compile_s,time_us\n0,16,0.5,True,0.25,1200.5\n1,1024,1.5,False,2,NaN\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(file, text):
    first, second = outcomes(read(file(text)))
    assert repr(first[0]) == repr({"BM": 16, "scale": 0.5, "even": True})
    assert first[1:] == ("ok", pytest.approx(1200.5), 0.25)
    assert second == ({"BM": 1024, "scale": 1.5, "even": False}, "raised", None, 2.0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("x,speed\n1,2\n", "such as time_us"),
        ("x,time\n1,2\n", "column 'time': the time has no unit"),
        ("x,time_us\n", "holds no trials"),
        ("time_us\n1\n", "no parameters"),
        ("x,x,time_us\n1,2,3\n", "'x' twice"),
        ("x,time_us,time_ms\n1,2,3\n", "--ignore"),
        ("title\nx,time_us\n\n1,2\n2,fast\n", "row 5, column 'time_us': 'fast' is not a number"),
        ("x,time_us\n1,-1\n", "row 2.*must be above 0"),
        ("x,time_us\n1,2\n1,2,5\n", "row 3: '1,2,5' has 3 cells"),
        ("x;time_us\n1;1.234\n", "'1.234' the mark may be a decimal mark or group thousands"),
        ("x;time_us\n1;1.5\n2;2,5\n", "row 3.*'2,5'"),
        ("x,status,time_us\n1,fine,2\n", "row 2.*'fine' is not a known outcome"),
        (OURS + "-1,{},{}", "'floor_us': '-1' must be a finite number"),
        (OURS + '1,{},"{""x"": null}"', "'config': 'x' holds .* null"),
        (OURS + r'1,{},"{""\ud800"": 1}"', "'config'.*not valid Unicode"),
        (OURS + r'1,"{""x"": ""\ud800""}",{}', "'options'.*not valid Unicode"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("[1]", "neither"),
        pytest.param("[" * 100_000, "JSON", id="nested"),
        ('{"results": [{"invalidity": "correct"}]}', r"configuration.*results\[0\]"),
        (t4(), r"results\[0\]: the time has no unit"),
        (t4("parsec"), "'parsec' is not a unit"),
        (json.dumps(CACHE).replace('"x": 2,', '"x": 2'), "line 1, column .*not valid JSON"),
    ],
)
def test_a_bad_file_is_named_and_stores_nothing(file, tmp_path, text, message):
    with pytest.raises(TunerError, match=f"blur__A100.csv.*{message}"):
        tuner.import_file(file(text), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_packed_files_are_limited_by_their_unpacked_size(file, monkeypatch):
    path = file(CLEAN + "\n" * 10_000, "a.csv.gz")
    assert len(read(path)) == 2
    monkeypatch.setattr(imports, "MAX_BYTES", 1_000)
    with pytest.raises(TunerError, match="more than 1,000 bytes"):
        read(path)
    path.write_bytes(path.read_bytes()[:30])
    with pytest.raises(TunerError, match="not a whole gzip file"):
        read(path)


def test_options_settle_what_the_file_leaves_open(file):
    path = file("x,gflops,status,time\n1,3.5,OK,2\n2,0,wrong,0\n")
    expected = [({"x": 1}, "ok", 2000.0, None), ({"x": 2}, "wrong", None, None)]
    assert outcomes(read(path, unit="ms", ignore=["gflops"])) == expected
    with pytest.raises(TunerError, match="--unit says 'ms'"):
        read(file(CLEAN), unit="ms")


def test_names_come_from_the_caller_then_the_file_then_its_name(file):
    def names(path, **given):
        return {(each.op, each.workload, each.gpu) for each in read(path, **given)}

    assert names(file(CLEAN, "blur__A100.csv.gz")) == {("blur", "blur", "A100")}
    assert names(file(CLEAN, "h20.csv"), op="blur") == {("blur", "blur", "h20")}
    assert names(file(json.dumps(CACHE), "a__b.json"), op="mine") == {("mine", "8x4", "NVIDIA A100")}
    both = file("GPU,x,time_us\nH20,1,2\nH200,1,1\n")
    assert names(both) == {("blur", "blur", "H20"), ("blur", "blur", "H200")}
    with pytest.raises(TunerError, match="would merge"):
        read(both, gpu="H100")


def test_t4_takes_its_unit_from_the_file_and_trusts_invalidity(file):
    expected = [({"x": 1}, "ok", 2000.0, 0.5), ({"x": 2}, "wrong", None, None)]
    assert outcomes(read(file(t4(metadata={"timeunit": "miliseconds"})))) == expected
    assert read(file(t4("us")))[0].time_us == 2.0


def test_a_cache_is_read_up_to_where_it_was_interrupted(file):
    text = json.dumps(CACHE, indent=1)
    whole = outcomes(read(file(text)))
    failures = [({"x": 2}, "compile_error", None, None), ({"x": 3}, "raised", None, None)]
    assert whole == [({"x": 1}, "ok", 500.0, 0.25), *failures]
    assert outcomes(read(file(text.rstrip("}\n ") + "},"))) == whole
    assert outcomes(read(file(text[: text.index("RuntimeFailed")]))) == whole[:2]


def test_importing_again_adds_only_what_changed(file, tmp_path):
    out = tmp_path / "out"
    added = [tuner.import_file(file(text), out).added for text in (CLEAN, CLEAN, CLEAN.replace("1200", "7"), CLEAN)]
    assert added == [2, 0, 1, 1]
    frame = tuner.load(out)
    assert (len(frame), frame["time_us"][0], frame["imported"].all()) == (2, 1200.5, True)


def test_the_last_of_a_repeated_config_counts(file, caplog):
    assert [each.time_us for each in read(file("x,time_us\n1,2\n1,3\n"))] == [3.0]
    assert "repeat an earlier config" in caplog.text


def test_doubtful_parameters_are_pointed_out(file, tmp_path, caplog):
    tuner.import_file(file("BM,Remarks,time_us\n1,fine,2\nTotal,,2\n"), tmp_path / "out")
    assert "row 3, column 'BM': 'Total' is kept as text" in caplog.text
    assert tuner.import_file(file("bm,Notes,time_us\n1,fine,2\n"), tmp_path / "out").parameters == ["bm"]
    assert "has a parameter 'BM', which 'bm' does not match" in caplog.text


def test_a_table_of_ours_may_lack_its_config_but_not_hold_stale_rows(file):
    text = "op,workload,variant,gpu,x,param_rank,status,time_us,rank,options,stale\na,b,c,d,1,7,ok,2,1,{},False\n"
    assert outcomes(read(file(text))) == [({"x": 1, "rank": 7}, "ok", 2.0, None)]
    with pytest.raises(TunerError, match=r"row 2.*stale"):
        read(file(text.replace("False", "True")))


def test_another_tools_spread_makes_no_ties(file, tmp_path):
    tuner.import_file(file("x,time_us,spread_us\n1,100.1,5\n2,100,5\n"), tmp_path / "out")
    assert tuner.load(tmp_path / "out")[["x", "rank"]].to_numpy().tolist() == [[2, 1], [1, 2]]


@pytest.mark.parametrize("imported_at", [0.0, 9.0])
def test_imported_rows_and_ours_leave_each_other_alone(tmp_path, trial, funnel, imported_at):
    ours = trial(options={"n": 1}, floor_us=2.0, recorded_at=5.0)
    theirs = replace(ours, options={}, floor_us=8.0, time_us=50.0, recorded_at=imported_at, imported=True)
    with Store(tmp_path) as store:
        store.add(funnel(4.0))
        store.add_all([ours, theirs, replace(theirs, variant="torch", context="", time_us=60.0, baseline=True)])
    frame = tuner.load(tmp_path)
    assert (list(frame["rank"]), list(frame["floor_us"])) == ([1, 2, 3], [2.0, 8.0, 8.0])
    assert winners(frame)["baseline_us"].isna().all()
    assert Store(tmp_path).trials(op="add") == [ours]


def test_public_tables_line_up_as_one_workload(shared_data, tmp_path):
    paths = sorted((shared_data / "replay").glob("convolution__*"))
    for path in paths:
        tuner.import_file(path, tmp_path)
    best = winners(tuner.load(tmp_path))
    assert list(best["gpu"]) == ["A100", "A4000", "MI250X", "W6600"]
    assert set(best["workload"]) == {"convolution"}
    assert list(best["time_us"]) == pytest.approx([pd.read_csv(path)["time_us"].min() for path in paths])


def test_the_public_t4_file_and_cache_agree(shared_data):
    t4, cache = (
        read(shared_data / "formats" / f"convolution_A100.{kind}.json") for kind in ("T4", "kernel_tuner_cache")
    )
    assert outcomes(t4) == outcomes(cache)
    assert [each.status for each in t4].count("ok") == 44
