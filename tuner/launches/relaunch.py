"""A launch as a variant that workers can call with any of its configs.

Grids and heuristics are worked out here for every config, while the values that their closures hold are still those of
the launch. So those functions never travel, and may hold anything.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from tuner.engine.settings import Only
from tuner.launches.arguments import tensors_in
from tuner.launches.configs import encode_all, identity
from tuner.measure.buffers import bits
from tuner.measure.job import Arguments, Roles
from tuner.measure.triton_api.wrappers import Call, TritonConfig
from tuner.op import Workload
from tuner.space import Config, Space, Value
from tuner.space.values import typed

VARIANT = "kernel"
_MOST_COMBINATIONS = 1_000_000


@dataclass(frozen=True)
class Relaunch:
    """Called with the kernel's arguments and a config, all by name."""

    kernel: Any
    parameters: tuple[str, ...]
    launches: Mapping[str, tuple[dict[str, Any], tuple[int, ...], Callable[..., Any] | None]]
    """By a config's identity: the arguments that it adds, its grid and its hook."""

    def __call__(self, /, **values: Any) -> None:
        added, grid, hook = self.launches[identity({name: values.pop(name) for name in self.parameters})]
        values |= added
        if hook is not None:
            hook(dict(values))
        self.kernel[grid](**values)


@dataclass(frozen=True)
class Choices:
    """The configs to try for one launch."""

    relaunch: Relaunch
    configs: list[Config]
    updated: Collection[str]
    has_pre_hook: bool
    try_all: bool = False

    @classmethod
    def of(cls, call: Call, configs: Sequence[TritonConfig]) -> Choices:
        """A config for which the grid or a heuristic raises is left out. If that is all of them, so does this."""
        launches: dict[str, Any] = {}
        kept, failure, travelling = [], None, functools.cache(_by_value)
        for config, encoded in zip(configs, encode_all(configs), strict=True):
            if (key := identity(encoded)) not in launches:
                try:
                    launches[key] = (*call.resolve(config), travelling(config.pre_hook))
                    kept.append(encoded)
                except Exception as error:
                    failure = failure or error
        if failure is not None and not kept:
            raise failure
        return cls(Relaunch(call.kernel, tuple(kept[0]), launches), kept, call.updated, call.has_pre_hook)

    def space(self) -> Space:
        """Their values, and a rule against other combinations of those unless `only` lists the configs."""
        launches = self.relaunch.launches
        rules = {} if self._is_list else {"kernel_allows": lambda **config: identity(config) in launches}
        return Space(self._values, rules)

    def only(self, workload: Workload) -> Only | None:
        """All of them, where they are no space for a search to move in."""
        return {workload.name: [(VARIANT, each) for each in self.configs]} if self._is_list else None

    @functools.cached_property
    def _values(self) -> dict[str, list[Value]]:
        distinct = {name: {typed(each[name]) for each in self.configs} for name in self.relaunch.parameters}
        return {
            name: [value for _, value in sorted(values, key=lambda pair: (pair[0] is str, pair[1]))]
            for name, values in distinct.items()
        }

    @property
    def _is_list(self) -> bool:
        return self.try_all or math.prod(map(len, self._values.values())) > _MOST_COMBINATIONS

    def full(self, config: Config) -> Config | None:
        """A config as it is spelled here, if it is one of these."""
        wanted = identity(config)
        return next((each for each in self.configs if identity(each) == wanted), None)

    def arguments(
        self, named: Mapping[str, Any], variable: Collection[str], unchecked: Collection[str] = ()
    ) -> Arguments:
        given = {name: value for name, value in named.items() if name not in self.relaunch.parameters}
        # Any argument that is all zeros may be one that the hook has cleared.
        updated = [*self.updated, *(name for name in given if self.has_pre_hook and _is_cleared(given[name]))]
        roles = Roles(*(tuple(name for name in given if name in each) for each in (variable, updated, unchecked)))
        return Arguments((), given, roles)


def _is_cleared(value: Any) -> bool:
    return any(not bits(each.detach()).any() for each in tensors_in(value))


def _by_value(hook: Any) -> Any:
    """A copy is pickled with its code, not by name, so workers need not spend seconds importing its library."""
    if not isinstance(hook, FunctionType):
        return hook
    copy = FunctionType(hook.__code__, hook.__globals__, hook.__name__, hook.__defaults__, hook.__closure__)
    copy.__kwdefaults__ = hook.__kwdefaults__
    return copy
