"""What every tuner is given: the function, the space and the inputs of a sweep file with one job and one variant."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NoReturn
from unittest.mock import patch

from tuner import Op, Space, TunerError, Workload
from tuner.cli.source import read_source
from tuner.op import Function
from tuner.space import Config
from tuner.space.archs import DEFAULT_ARCH, get_arch

if TYPE_CHECKING:
    from triton import JITFunction

_ARCH = get_arch(DEFAULT_ARCH)


@dataclass
class Launch(Exception):
    """A call of `kernel[grid](*arguments, **options)`."""

    kernel: JITFunction
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]
    options: dict[str, Any]


@dataclass(frozen=True)
class Case:
    op: Op
    workloads: list[Workload]

    @property
    def fn(self) -> Callable[..., Any]:
        return load(self.op.variants[0].fn)

    @property
    def space(self) -> Space:
        space = self.op.variants[0].space_for(self.workloads[0], _ARCH)
        assert space is not None
        return space

    def inputs(self) -> tuple[Any, ...]:
        import torch

        return tuple(load(self.op.inputs)(self.workloads[0], "cuda" if torch.cuda.is_available() else "cpu"))

    def launch(self, args: tuple[Any, ...], config: Config) -> Launch:
        """The Triton launch that the function would make, for peers that tune a kernel and not a function."""

        def stop(kernel: JITFunction, *arguments: Any, grid: tuple[int, ...], warmup: bool, **options: Any) -> NoReturn:
            raise Launch(kernel, grid, arguments, options)

        try:
            with patch("triton.JITFunction.run", stop):
                self.fn(*args, **config)
        except Launch as launch:
            return launch.with_traceback(None)
        raise TunerError(f"{self.op.name} launches no Triton kernel; give this peer a case that does")


def read_case(file: str) -> Case:
    jobs = read_source(file, _ARCH).jobs
    if len(jobs) != 1 or len(jobs[0].op.variants) != 1:
        raise TunerError(f"{file} has several jobs or variants; a peer tunes one kernel, so keep one")
    return Case(jobs[0].op, jobs[0].workloads)


def load(function: Function) -> Callable[..., Any]:
    return resolve_name(function) if isinstance(function, str) else function


def answer(case: Case, config: Config, *, tried: int, **notes: object) -> None:
    """The last line of a peer's output, which bench_tuning.py reads."""
    print(json.dumps({"picks": {case.workloads[0].name: config}, "tried": tried, "notes": notes}), flush=True)
