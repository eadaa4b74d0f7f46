"""What a user's function may use, and which of the caller's settings it finds in a worker."""

import functools
import importlib
import threading

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import tuner

X = torch.arange(16.0).reshape(4, 4)
LOCAL = threading.local()
LOCAL.step = 0
MM, LOCK, GENERATOR = torch.ops.aten.mm.default, threading.Lock(), torch.Generator()


def statuses(fn, values, **options):
    frame = tuner.tune(fn, {"c": values}, (X,), **options)
    return dict(zip(frame["c"], frame["status"], strict=True))


def test_caches_locks_generators_and_torchs_odd_modules_travel():
    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    def fn(x, c):
        with LOCK, sdpa_kernel(SDPBackend.MATH), torch.backends.cudnn.flags(enabled=True):
            torch.backends.cuda.matmul.allow_tf32 = False
            noise = torch.rand(4, generator=GENERATOR.manual_seed(1))
            return MM(x, torch.ops.aten.neg(x)) + fibonacci(c) + noise + LOCAL.step

    expected = fn(X, 10)
    assert statuses(fn, [9, 10], reference=lambda x: expected) == {9: "wrong", 10: "ok"}


def test_a_module_that_must_be_imported_afresh_never_loses_its_globals(tmp_path, monkeypatch):
    (tmp_path / "with_handle.py").write_text(
        "HANDLE, ROWS = (each for each in ()), 2\n"
        "def fn(x, c): return HANDLE and x[:ROWS][:c].sum(0)\n"
        "def reference(x): return x[:ROWS].sum(0)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("with_handle")
    assert statuses(module.fn, [1, 2], reference=module.reference) == {1: "wrong", 2: "ok"}
    module.ROWS = 4
    with pytest.raises(tuner.TunerError, match=r"'generator' object.*not those of a fresh import"):
        statuses(module.fn, [2, 4], reference=module.reference)


def test_a_worker_has_its_callers_settings_and_not_those_of_the_last_function(monkeypatch):
    def settings(x, c=0):
        others = [torch.backends.cuda.flash_sdp_enabled(), torch.get_float32_matmul_precision()]
        return [torch.get_num_threads(), torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32, *others]

    def meddle(x, c):
        torch.set_num_threads(c)
        torch.set_float32_matmul_precision("medium")
        torch.backends.cuda.enable_flash_sdp(False)
        torch.backends.cudnn.deterministic = torch.backends.cudnn.benchmark = True
        return x

    assert statuses(meddle, [7]) == {7: "ok"}
    expected = [torch.get_num_threads(), False, True, True, "highest"]
    assert statuses(settings, [0], reference=lambda x: expected) == {0: "ok"}
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    assert statuses(settings, [0], reference=lambda x: [expected[0], True, False, *expected[3:]]) == {0: "ok"}


def test_a_default_that_keeps_state_is_told_so():
    calls = []

    def fn(x, c):
        calls.append(c)
        return x + len(calls)

    frame = tuner.tune(fn, {"c": [0]}, (X,), default={"c": 0})
    assert frame["status"].tolist() == ["wrong"] and "its own first result" in frame["reason"][0]
