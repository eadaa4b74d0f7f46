"""A compile worker: it calls a variant on meta tensors, and each Triton launch in it becomes a compile.

The binaries land in Triton's disk cache, where the GPU worker finds them.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tuner.measure import cache, torch_state, triton_api
from tuner.measure.cargo import Cargo
from tuner.measure.fingerprint import fingerprint
from tuner.measure.job import COMPILING, Arguments, Build, Candidate, Job, Program
from tuner.measure.parcel import Parcel
from tuner.measure.regions import span_bytes
from tuner.measure.worker import notify, printed, telling_line
from tuner.records import Status

_LIKE = (torch.empty_like, torch.zeros_like, torch.randn_like)


class _Refused(BaseException):
    """Not an `Exception`, so that a launcher's own fallback cannot swallow it."""

    def __init__(self, status: Status, reason: str) -> None:
        self.status, self.reason = status, reason


class Compiler:
    def __init__(self, job: Job) -> None:
        self._job = job
        torch_state.adopt(job.torch_state)
        triton_api.compile_for(job.arch)
        cache.track()
        self._tensors = job.cargo.meta() if job.cargo else []
        self._program: Program = job.program.unpack(self._tensors).resolved()

    def close(self) -> None:
        pass

    def sources(self) -> tuple[dict[str, str], str]:
        """The fingerprint of each variant, and one of the inputs and the reference."""
        program = self._program
        variants = {name: fingerprint(fn) for name, fn in program.variants.items()}
        inputs = program.inputs
        given: object = inputs
        if isinstance(inputs, Arguments):
            given = (
                inputs.args,
                dict(inputs.kwargs),
                *((roles.updated, roles.unchecked) if (roles := inputs.roles) else ()),
            )
        return variants, fingerprint((given, program.reference))

    @functools.cached_property
    def _arguments(self) -> Arguments:
        with _Trace():
            return self._program.arguments(self._job.workload, "meta")

    def build(self, candidate: Candidate) -> Build:
        tally, trace = _Tally(self._job), _Trace()

        def compile_instead(launch: triton_api.Launch, proceed: Callable[[], Any]) -> Any:
            with torch._C.DisableTorchFunction():
                compiled = tally.compile(launch)
                trace.note(tally.binaries[-1].digest, launch.grid, launch.runtime_arguments())
            return compiled

        try:
            arguments = self._arguments
            trace.note(self._tensors, arguments)
            with trace, triton_api.intercept(compile_instead):
                result = self._program.call(candidate, arguments)
            trace.note(result)
        except _Refused as refusal:
            return tally.build(status=refusal.status, reason=refusal.reason)
        except (Exception, SystemExit):
            return Build(needs_real_tensors=True)
        return tally.build(launches=trace.digest() if tally.binaries else "")

    def build_recorded(self, parcel: Parcel, cargo: Cargo) -> Build:
        """Compile the launches that a variant made on real tensors, while none of them was carried out."""
        tally = _Tally(self._job)
        for index, launch in enumerate(parcel.unpack(cargo.meta())):
            try:
                tally.compile(launch)
            except _Refused as refusal:
                # A later launch may have been shaped by the garbage that an earlier one left.
                if index == 0 or self._job.device == "cpu":
                    return tally.build(status=refusal.status, reason=refusal.reason)
        return tally.build()


class _Tally:
    """The binaries of one call."""

    def __init__(self, job: Job) -> None:
        self._arch = job.arch
        self._seconds = 0.0
        self._programs = 0
        self.binaries: list[triton_api.Binary] = []

    def compile(self, launch: triton_api.Launch) -> Any:
        self._check(launch, None)
        notify(COMPILING)
        start = time.perf_counter()
        try:
            compiled = launch.compile()
        except triton_api.Oversized as stopped:
            self.binaries.append(triton_api.Binary("", stopped.smem_bytes, None, None))
            raise _Refused("too_large", triton_api.excess(launch, None, self._arch, stopped.smem_bytes) or "") from None
        except Exception as error:
            reason = "; ".join(filter(None, (triton_api.error_text(error), telling_line(printed()))))
            raise _Refused("compile_error", reason) from None
        finally:
            self._seconds += time.perf_counter() - start
            notify(None)
        self.binaries.append(triton_api.describe(compiled))
        self._programs += math.prod(launch.grid)
        self._check(launch, compiled)
        return compiled

    def _check(self, launch: triton_api.Launch, compiled: Any | None) -> None:
        if reason := triton_api.excess(launch, compiled, self._arch):
            raise _Refused("too_large", reason)

    def build(self, **fields: Any) -> Build:
        def most(name: str) -> int | None:
            return max((value for each in self.binaries if (value := getattr(each, name)) is not None), default=None)

        if fields.get("status") == "compile_error":
            cache.check_room(fields["reason"])
        return Build(
            kernels=len(self.binaries),
            programs=self._programs,
            compile_s=self._seconds or None,
            smem_bytes=most("smem_bytes"),
            registers=most("registers"),
            spills=most("spills"),
            cached=tuple(each.cache_key for each in self.binaries if each.cache_key),
            **fields,
        )


class _Trace(TorchFunctionMode):
    """Keeps new tensors on the meta device, and digests all that a call does: its Torch calls and its launches."""

    def __init__(self) -> None:
        super().__init__()
        self._digest = hashlib.sha256()
        self._storages: dict[int, tuple[int, torch.UntypedStorage]] = {}
        self._opaque = False

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        args = [_off_gpu(each) if func is torch.Tensor.to else each for each in args]
        kwargs = {name: _off_gpu(each) if name == "device" else each for name, each in (kwargs or {}).items()}
        result = _without_sympy(func, args, kwargs)
        if result is None or isinstance(result, torch.Tensor | tuple | list):
            self.note(getattr(func, "__name__", ""), args, kwargs, result)
        return result

    def note(self, *values: Any) -> None:
        for value in values:
            if isinstance(value, torch.Tensor):
                self._note_tensor(value)
            elif isinstance(value, tuple | list):
                self.note(len(value), *value)
            elif isinstance(value, Mapping):
                self.note(*value.items())
            elif dataclasses.is_dataclass(value) and not isinstance(value, type):
                self.note(*(getattr(value, field.name) for field in dataclasses.fields(value)))
            elif not hasattr(value, "asm"):  # A launcher may return the compiled kernel.
                self._digest.update(f"{fingerprint(value)};".encode())

    def _note_tensor(self, tensor: torch.Tensor) -> None:
        if not tensor.is_meta:
            self._opaque = True  # Its values may depend on the config.
            return
        storage = tensor.untyped_storage()
        number = self._storages.setdefault(id(storage), (len(self._storages), storage))[0]
        self.note(number, tensor.dtype, tensor.storage_offset(), span_bytes(tensor), tensor.shape, tensor.stride())

    def digest(self) -> str:
        return "" if self._opaque else self._digest.hexdigest()[:16]


def _without_sympy(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls it. On the meta device the commonest allocations would import SymPy, which takes half a second."""
    if kwargs.keys() <= {"dtype", "device"}:
        if func is torch.randn and str(kwargs.get("device")) == "meta":
            return torch.empty(*args, **kwargs)
        if func in _LIKE and args and str(kwargs.get("device", args[0].device)) == "meta" and args[0].is_contiguous():
            return args[0].new_empty(args[0].shape, **kwargs)
    return func(*args, **kwargs)


def _off_gpu(device: Any) -> Any:
    return "meta" if isinstance(device, str | torch.device) and str(device).startswith("cuda") else device
