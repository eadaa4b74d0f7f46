"""Mistakes in an op or its workloads, which are refused before any config is tried."""

from collections import Counter
from collections.abc import Mapping, Sequence

from tuner.errors import TunerError
from tuner.mistakes import suggest
from tuner.op import Op, Variant, Workload
from tuner.space import Space


def check_kinds(op: object, workloads: object) -> None:
    if not isinstance(op, Op):
        raise TunerError(f"op is {op!r}; pass a tuner.Op, such as tuner.ops.pooling.OP, or tune a function with tune()")
    if isinstance(workloads, Workload | Mapping | str):
        raise TunerError(f"workloads is {workloads!r}; pass a list of tuner.Workload")
    if isinstance(op.variants, Variant) or not all(isinstance(each, Variant) for each in op.variants):
        raise TunerError(
            f"the variants of {op.name} are {op.variants!r}; give a list of tuner.Variant(name, fn, space)"
        )


def check_default(variant: Variant, space: Space) -> None:
    if variant.default is None:
        return
    if variant.default.keys() != space.parameters.keys():
        raise TunerError(f"default={variant.default!r} must give a value for exactly {', '.join(space.parameters)}")
    if rejection := space.why(variant.default):
        raise TunerError(f"default={variant.default!r} fails the rule {rejection.rule!r}: {rejection.reason}")


def check_names(op: Op, workloads: Sequence[Workload]) -> None:
    for kind, named in (("variant", op.variants), ("workload", workloads)):
        if not named:
            raise TunerError(f"{op.name} has no {kind}; give at least one")
        if repeated := [name for name, count in Counter(each.name for each in named).items() if count > 1]:
            raise TunerError(f"{op.name} has two {kind}s named {repeated[0]!r}; give each its own name")


def check_parameters(variant: Variant, space: Space, keywords: Sequence[str] | None) -> None:
    """`keywords` are those that the variant's function takes, if they are known."""
    for name in space.parameters:
        if keywords is not None and name not in keywords:
            raise TunerError(f"{variant.name} has no argument for the parameter {name!r}; {suggest(name, keywords)}")
