"""Find the fastest correct configuration of a GPU kernel.

Names load at first use, so that `import tuner` costs neither pandas, torch nor Triton.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tuner.analysis.comparison import compare as compare
    from tuner.analysis.page import report as report
    from tuner.analysis.ranking import best_config as best_config
    from tuner.applying.applied import apply as apply
    from tuner.applying.calls import tuned as tuned
    from tuner.applying.choosing import lookup as lookup
    from tuner.applying.dispatch import Dispatcher as Dispatcher
    from tuner.checking import check as check
    from tuner.errors import TunerError as TunerError
    from tuner.launches.capturing import capture as capture
    from tuner.launches.decorator import autotune as autotune
    from tuner.layout import Layout as Layout
    from tuner.layout import TensorSpec as TensorSpec
    from tuner.measure import warm_up as warm_up
    from tuner.op import Op as Op
    from tuner.op import Variant as Variant
    from tuner.op import Workload as Workload
    from tuner.space import Rejection as Rejection
    from tuner.space import Space as Space
    from tuner.store import load as load
    from tuner.store.imports import import_file as import_file
    from tuner.tuning import Interrupted as Interrupted
    from tuner.tuning import sweep as sweep
    from tuner.tuning import tune as tune

__version__ = "0.1.0"

_HOMES = {
    "Dispatcher": "applying.dispatch",
    "Interrupted": "tuning",
    "Layout": "layout",
    "Op": "op",
    "Rejection": "space",
    "Space": "space",
    "TensorSpec": "layout",
    "TunerError": "errors",
    "Variant": "op",
    "Workload": "op",
    "apply": "applying.applied",
    "autotune": "launches.decorator",
    "best_config": "analysis.ranking",
    "capture": "launches.capturing",
    "check": "checking",
    "compare": "analysis.comparison",
    "import_file": "store.imports",
    "load": "store",
    "lookup": "applying.choosing",
    "report": "analysis.page",
    "sweep": "tuning",
    "tune": "tuning",
    "warm_up": "measure",
    "tuned": "applying.calls",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("export", "ops"):
        return import_module(f"tuner.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")
    return getattr(import_module(f"tuner.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
