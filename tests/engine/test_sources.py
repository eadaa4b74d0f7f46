from functools import partial

import tuner
from tuner.measure.sources import sources_of


def test_only_what_the_op_imports_goes_to_a_cluster(tmp_path, monkeypatch):
    sent = {
        "kit/__init__.py": "",
        "kit/launch.py": "import torch, tuner, missing\nfrom . import tiles\ndef run():\n    from loose.deep import x",
        "kit/tiles.py": "from .launch import run\nimport broken",
        "loose/deep.py": "x = 1",
        "broken.py": "def",
    }
    for name, text in (sent | {"kit/unused.py": "", "secrets_of_mine.py": "", "kit/.env": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    op = tuner.Op("op", [tuner.Variant("run", "kit.launch:run")], "tuner.space.sweep_jobs:no_inputs")
    assert sources_of([op]) == {name: text.encode() for name, text in sent.items()}


def test_what_a_scripts_functions_import_goes_too(tmp_path, monkeypatch):
    for name in ("direct", "nested", "unused"):
        (tmp_path / f"{name}.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    script = {"__name__": "__main__"}
    exec("def inner():\n def deep(): from nested import x\ndef run(n):\n import direct\n inner()", script)
    op = tuner.Op("op", [tuner.Variant("run", partial(script["run"], 1))], "tuner.space.sweep_jobs:no_inputs")
    assert set(sources_of([op])) == {"direct.py", "nested.py"}
