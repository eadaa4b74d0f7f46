import importlib
from dataclasses import replace
from pathlib import Path

import pytest

from tuner.engine import devices
from tuner.measure.worker import Worker


@pytest.fixture(scope="session")
def script():
    """Imports a module of scripts/."""

    def load(name):
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(Path(__file__).parents[2] / "scripts")
            return importlib.import_module(name)

    return load


@pytest.fixture
def cards(monkeypatch):
    """Gives the machine a GPU for each model named. CPU workers stand in, and see the CUDA_VISIBLE_DEVICES of their
    card as CARD."""

    def install(*models):
        probe = devices.probe
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

        def stand_in(pool, index):
            if hasattr(worker := runner_on(pool, index), "card") and worker.card["gpu"] == models[index]:
                return worker
            worker.stop()
            environ = {"CARD": worker._setting.environ["CUDA_VISIBLE_DEVICES"]} | worker._setting.environ
            pool._runners[index] = worker = Worker(pool._server, "cpu", replace(pool.setting, environ=environ))
            worker.card = {"gpu": models[index], "device_id": f"card{index}"}
            return worker

        runner_on = devices.Pool.runner_on
        monkeypatch.setattr(devices.Pool, "runner_on", stand_in)
        monkeypatch.setattr(devices, "ask_about", lambda *_: len(models))
        monkeypatch.setattr(devices, "probe", lambda worker, _: replace(probe(worker, "cpu"), **worker.card))

    return install
