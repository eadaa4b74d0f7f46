"""Watches a program's launches, and keeps what is needed to tune each distinct one later."""

from __future__ import annotations

import functools
import os
import threading
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from tuner.errors import TunerError
from tuner.launches import arguments, widening
from tuner.launches.head_start import compile_ahead
from tuner.launches.relaunch import Choices
from tuner.launches.snapshot import Snapshot, bytes_to_copy
from tuner.measure import triton_api
from tuner.measure.triton_api import wrappers
from tuner.measure.triton_api.wrappers import Call, Proceed
from tuner.op import Workload
from tuner.space.sweep_kernels import KernelSpec

MOST_OF_A_KERNEL = 64
_MOST_OF_A_FORM = 3
"""Launches that differ only in runtime integers. Beyond this many, those are taken to be seeds or counters."""
_TIMED_LAUNCHES = 3
_HEAD_START_CYCLES = 500_000
"""The GPU idles this long first, so that the host has queued the launch by the time the clock starts."""


@dataclass
class Recorded:
    """One distinct launch."""

    kernel: str
    workload: Workload
    count: int = 0
    problem: str = ""
    """Why it cannot be tuned."""
    snapshot: Snapshot | None = None
    choices: Choices | None = None
    events: list[tuple[Any, Any]] = field(default_factory=list)

    @functools.cached_property
    def total_us(self) -> float:
        """A rough figure, once the program has ended."""
        for _, end in self.events:
            end.synchronize()
        return self.count * min((float(start.elapsed_time(end)) * 1e3 for start, end in self.events), default=1.0)


class Recorder:
    """A handler of launches. The program gets from each launch just what it would have without this."""

    def __init__(self, specs: Mapping[str, KernelSpec], names: Collection[str] | None) -> None:
        self.recorded: list[Recorded] = []
        self.kernels: set[str] = set()
        self.left_out: Counter[str] = Counter()
        """The launches of each kernel that came after its limit of distinct ones."""
        self.mistake: TunerError | None = None
        self._specs, self._names = specs, names
        self._by_form: dict[Hashable, dict[Hashable, Recorded]] = {}
        self._by_name: dict[tuple[str, str], Recorded] = {}
        self._distinct: Counter[str] = Counter()
        self._room_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 4
        self._turn = threading.Lock()

    def __call__(self, call: Call, proceed: Proceed) -> Any:
        if triton_api.is_interpreting() and call.is_tritons_own:  # It would raise, for want of a clock.
            proceed = functools.partial(call.launch_as_chosen, call.pruned(call.own_configs())[0])
        self.kernels.add(call.name)
        is_wanted = self._names is None or call.name in self._names
        if (
            not is_wanted
            or call.module.startswith("tuner.")
            or not all(map(_is_real, arguments.tensors_in(call.named())))
        ):
            return proceed()
        with self._turn:
            recorded = self._find(call)
            if recorded is not None:
                recorded.count += 1
            is_free = recorded is not None and not arguments.is_recording_graph()
            is_first = recorded is not None and is_free and not recorded.snapshot and not recorded.problem
            if recorded is not None and is_first:
                self._take_snapshot(call, recorded)
        if recorded is None or not is_free:
            return proceed()
        if (
            is_first
            and call.is_untuned
            and not triton_api.is_interpreting()
            and arguments.device_of(call).type == "cuda"
        ):
            compile_ahead(call)
        try:
            if len(recorded.events) < _TIMED_LAUNCHES and arguments.device_of(call).type == "cuda":
                with wrappers.around_kernel(functools.partial(_timed, recorded)):
                    result = proceed()
            else:
                result = proceed()
        except BaseException:
            recorded.snapshot, recorded.problem = None, "its launch raised an exception"
            raise
        if is_first and recorded.snapshot is not None:
            self._choose(call, recorded, uses_matrix_units=bool(triton_api.matrix_operand_types(result)))
        return result

    def _find(self, call: Call) -> Recorded | None:
        form, numbers = arguments.key_of(call)
        alike = self._by_form.get(form, {})
        if numbers in alike:
            return alike[numbers]
        if len(alike) >= _MOST_OF_A_FORM:
            return next(iter(alike.values()))
        if self._distinct[call.name] >= MOST_OF_A_KERNEL:
            self.left_out[call.name] += 1
            return None
        try:
            workload = arguments.workload_of(call)
        except Exception:
            return None  # The launch itself will raise it.
        if (call.name, workload.name) not in self._by_name:
            self._by_name[call.name, workload.name] = Recorded(call.name, workload)
            self.recorded.append(self._by_name[call.name, workload.name])
            self._distinct[call.name] += 1
        return self._by_form.setdefault(form, alike).setdefault(numbers, self._by_name[call.name, workload.name])

    def _take_snapshot(self, call: Call, recorded: Recorded) -> None:
        try:
            if (size := bytes_to_copy(call.named())) > self._room_bytes:
                raise TunerError("copies of arguments fill a quarter of the host's memory; name fewer kernels")
            recorded.snapshot = Snapshot(call.named())
            self._room_bytes -= size
        except TunerError as error:
            recorded.problem = str(error)

    def _choose(self, call: Call, recorded: Recorded, *, uses_matrix_units: bool) -> None:
        spec = self._specs.get(call.name)
        try:
            if spec is not None:
                widening.check_names(call, spec)
            own = widening.own_configs(call, spec)
            original = call.chosen() if call.is_autotuned else own[0]
            try:
                recorded.choices = widening.choices_for(call, original, spec, uses_matrix_units=uses_matrix_units)
            except TunerError:
                raise
            except Exception:  # A prune hook may know only the listed values.
                recorded.choices = Choices.of(call, [original, *call.pruned(own)])
            call.resolve(original)  # So it is the first of the choices.
        except TunerError as error:
            self.mistake = self.mistake or error
        except Exception as error:
            recorded.snapshot, recorded.problem = None, f"its hooks raised {triton_api.error_text(error)}"


def _is_real(tensor: torch.Tensor) -> bool:
    return tensor.untyped_storage().device.type != "meta"


def _timed(recorded: Recorded, call: Call, proceed: Proceed) -> Any:
    if triton_api.is_interpreting():
        return proceed()
    wrappers.load(call)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(_HEAD_START_CYCLES)
    start.record()
    result = proceed()
    end.record()
    recorded.events.append((start, end))
    return result
