"""The two ways to tune from Python: `tune` for a function and its arguments, `sweep` for an op and its workloads."""

from __future__ import annotations

import contextlib
import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tuner.engine.checks import check_default
from tuner.engine.settings import Gpus, Only, Settings
from tuner.engine.sweeper import Sweeper
from tuner.errors import TunerError
from tuner.measure import warm_up
from tuner.measure.job import Arguments
from tuner.op import Op, Variant, Workload
from tuner.records import Event
from tuner.search import Choice
from tuner.space import Config, Space
from tuner.store import to_frame
from tuner.store.files import StrPath

if TYPE_CHECKING:
    import pandas as pd

    from tuner.measure.cluster import Cluster


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a sweep. Every finished trial is in the store, and in `frame`."""

    def __init__(self, frame: pd.DataFrame) -> None:
        best = frame[frame["rank"] == 1].head(1)
        so_far = "".join(f"; the best so far is {row.config} at {row.time_us:.4g} us" for row in best.itertuples())
        super().__init__(f"stopped after {len(frame)} trials{so_far}")
        self.frame = frame


def sweep(
    op: Op,
    workloads: Sequence[Workload],
    *,
    arch: str | None = None,
    search: Choice = None,
    seed: int = 0,
    budget: float | None = None,
    trials: int | None = None,
    timeout: float | None = None,
    only: Only | None = None,
    priors: bool = True,
    out: StrPath | None = None,
    progress: Callable[[Event], None] | None = None,
    gpus: Gpus | None = None,
    ray: str | Cluster | None = None,
) -> pd.DataFrame:
    """Search each workload for the op's fastest correct config. Gives a row for each trial, best first.

    `budget` is in seconds for all workloads together, `trials` is for each workload, and `timeout` is in seconds for
    one compile or one run. `out` is a store to resume from and add to. With no GPU, or with an `arch` that is not the
    GPU's, kernels are compiled and checked but not timed.

    The default search starts from what `out` and the shipped results know of nearby workloads, other GPUs and earlier
    versions of the kernel, unless `priors` is false.

    `only` replaces the search: for a workload's name it lists the (variant, config) pairs to try. Their values need not
    be in the space, but a pair that fails a rule is left out.

    `gpus` is "all" or a list of indices, and `ray` the address of a Ray cluster. Each GPU model among them is tuned.
    """
    settings = Settings(
        search=search, seed=seed, budget=budget, trials=trials, timeout=timeout, only=only, priors=priors, gpus=gpus
    )
    sweeper = Sweeper(op, workloads, settings, arch=arch, out=out, progress=progress)
    try:
        with joined(ray, [op], gpus) as cluster:
            if cluster is None:
                warm_up()
            import_module("tuner.store.frames")  # It is needed at the end, and the workers are not up yet.
            sweeper.run(cluster)
    except KeyboardInterrupt:
        raise Interrupted(to_frame(sweeper.trials)) from None
    return to_frame(sweeper.trials)


def joined(
    ray: str | Cluster | None, ops: Sequence[Op], gpus: Gpus | None = None
) -> contextlib.AbstractContextManager[Cluster | None]:
    """The cluster at an address, held for several sweeps of these ops."""
    if gpus is not None and ray is not None:
        raise TunerError("gpus chooses among this machine's GPUs, and ray uses all that a cluster has free; give one")
    if not isinstance(ray, str):
        return contextlib.nullcontext(ray)
    from tuner.measure.cluster import Cluster

    return Cluster(ray, ops)


def tune(
    fn: Callable[..., Any],
    space: Space | Mapping[str, Sequence[Any]],
    args: Sequence[Any] = (),
    *,
    kwargs: Mapping[str, Any] | None = None,
    reference: Callable[..., Any] | None = None,
    default: Config | None = None,
    outputs: Sequence[int | str] | None = None,
    tolerance: float | None = None,
    search: Choice = None,
    seed: int = 0,
    budget: float | None = None,
    trials: int | None = None,
    timeout: float | None = None,
    priors: bool = True,
    out: StrPath | None = None,
) -> pd.DataFrame:
    """Find the fastest correct config for `fn(*args, **kwargs, **config)`. Gives a row for each trial, best first.

    What a config returns and writes is compared with `reference(*args, **kwargs)`, else with the `default` config,
    else with what most configs give. `outputs` names the arguments that are only written, where that is inferred
    wrongly. The caller's tensors are left as they are. The other options are those of `sweep`.
    """
    op, workload = as_op(
        fn, space, args, kwargs=kwargs, reference=reference, default=default, outputs=outputs, tolerance=tolerance
    )
    return sweep(
        op, [workload], search=search, seed=seed, budget=budget, trials=trials, timeout=timeout, priors=priors, out=out
    )


def as_op(
    fn: Callable[..., Any],
    space: Space | Mapping[str, Sequence[Any]],
    args: Sequence[Any],
    *,
    kwargs: Mapping[str, Any] | None,
    reference: Callable[..., Any] | None,
    default: Config | None,
    outputs: Sequence[int | str] | None,
    tolerance: float | None,
) -> tuple[Op, Workload]:
    """The op and the workload that the arguments of `tune` stand for, checked."""
    space = space if isinstance(space, Space) else Space(space)
    if reason := space.why_empty():
        raise TunerError(reason)
    if not isinstance(args, tuple | list):
        raise TunerError(f"args is a {type(args).__name__}; pass a tuple, such as args=(x,)")
    for name, value in (("kwargs", kwargs), ("default", default)):
        if value is not None and not isinstance(value, Mapping):
            raise TunerError(f"{name} is a {type(value).__name__}; pass a dict of values by name")
    if tolerance is not None and not (isinstance(tolerance, numbers.Real) and tolerance >= 0):
        raise TunerError(f"tolerance={tolerance!r}: give the largest relative error that passes, such as 1e-3")
    arguments = Arguments(tuple(args), dict(kwargs or {}))
    _check_call("fn", fn, arguments, space[0])
    if reference is not None:
        _check_call("reference", reference, arguments, {})
    warm_up()

    from tuner.engine.naming import function_name, workload_of

    variant = Variant(function_name(fn), fn, space, None if default is None else dict(default))
    check_default(variant, space)
    written = [outputs] if isinstance(outputs, str | int) else outputs
    return Op(variant.name, [variant], arguments, reference, tolerance, written), workload_of(fn, arguments)


def _check_call(role: str, fn: Callable[..., Any], arguments: Arguments, config: Config) -> None:
    if not callable(fn) or hasattr(fn, "warmup"):
        job = "launches a kernel" if role == "fn" else "takes the arguments and gives the right result"
        raise TunerError(f"{role} is a {type(fn).__name__}; pass a plain function, such as one that {job}")
    if clash := config.keys() & arguments.kwargs.keys():
        raise TunerError(f"{min(clash)!r} is both in kwargs and a parameter of the space; remove it from one")
    try:
        inspect.signature(fn, follow_wrapped=False).bind(*arguments.args, **arguments.kwargs, **config)
    except TypeError as error:
        given = [f"{len(arguments.args)} positional arguments", *arguments.kwargs, *config]
        raise TunerError(f"{role} cannot be called with {', '.join(given)}: {error}") from None
    except ValueError:
        pass  # A built-in function has no signature to check.
