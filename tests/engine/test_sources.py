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
