"""Inputs past a stated limit are refused, with the limit named."""

import gzip
import os

import pytest

import tuner
from tuner import TunerError, winners
from tuner.reading import read_document
from tuner.space import enumeration
from tuner.store import imports


@pytest.mark.parametrize(
    ("read", "limit"), [(read_document, 2**23), (winners.read, 2**28), (imports.read, 2**30)], ids=range(3)
)
def test_a_file_that_is_too_large(tmp_path, read, limit):
    (file := tmp_path / "large.json").touch()
    os.truncate(file, limit + 1)
    with pytest.raises(TunerError, match=f"large.json holds more than {limit:,} bytes"):
        read(file)


def test_a_file_that_unpacks_to_too_much(tmp_path, monkeypatch):
    monkeypatch.setattr(imports, "MAX_BYTES", 1000)
    (file := tmp_path / "small.csv.gz").write_bytes(gzip.compress(b"0" * 1001))
    with pytest.raises(TunerError, match="more than 1,000 bytes"):
        imports.read(file)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.toml", f"a = {'[' * 60}{']' * 60}", "nested more than 50 deep; flatten it$"),
        ("a.toml", f"a = {'[' * 5000}{']' * 5000}", "nested more than 50 deep"),
        ("a.json", "[" * 100_000, "nested more than 50 deep"),
        ("a.json", "9" * 5000, "a number that cannot be read"),
        ("a.toml", f"a = 0x{'f' * 5000}", "more than 4,096 bits"),
        ("a.json", '["\\ud800"]', "not valid Unicode"),
    ],
    ids=range(6),
)
def test_a_document_that_could_not_be_walked_or_printed(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with pytest.raises(TunerError, match=words):
        read_document(tmp_path / name)


@pytest.mark.parametrize(
    ("parameters", "rules", "words"),
    [
        ({f"p{number}": [1] for number in range(501)}, [], "501 parameters, past the limit of 500"),
        ({"A": [2**5000]}, [], "more than 4,096 bits"),
        ({"A": [1]}, [f"A < 0x{'f' * 2000}"], "more than 4,096 bits"),
        ({"A": [1]}, [f"A != {number}" for number in range(2001)], "more than 2,000 conditions"),
        ({"A": [1]}, [" and ".join("A" * 1001)] * 2, "more than 2,000 conditions"),
    ],
    ids=range(5),
)
def test_a_space_that_is_too_large(parameters, rules, words):
    with pytest.raises(TunerError, match=words):
        tuner.Space(parameters, rules)


def test_the_largest_space_is_counted():
    rules = [f"p{number % 500} != {number // 500}" for number in range(2000)]
    assert tuner.Space({f"p{number}": range(6) for number in range(500)}, rules).size == 2**500


def test_a_rule_that_would_take_hours_is_refused_from_its_pace(monkeypatch):
    monkeypatch.setattr(enumeration, "MAX_SECONDS", 30.0)
    space = tuner.Space({name: range(1200) for name in "ABC"}, {"huge": "(2**70 + A) * B % (C + 2) == 2**40"})
    with pytest.raises(TunerError, match=r"rule 'huge' links A, B, C and would take about [\d,]+ s"):
        len(space)
