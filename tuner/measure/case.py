"""One workload, live in a worker: its arguments, and what is expected of a call on them."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tuner.errors import TunerError
from tuner.measure import triton_api
from tuner.measure.buffers import Buffers, bits
from tuner.measure.compare import leaves
from tuner.measure.job import KEPT_EXPECTATIONS, REFERENCE, Candidate, Job, Program, Roles
from tuner.measure.kept import KeptResults
from tuner.measure.parcel import tensors_of
from tuner.measure.varying import is_constant, only_value, vary_arguments, vary_inputs
from tuner.measure.verify import Expectation, Verdict
from tuner.measure.worker import notify
from tuner.op import Workload


class NoiseFault(TunerError):
    """It is no config's fault, and leaves the worker without its GPU."""


class Case:
    def __init__(self, job: Job, workload: Workload) -> None:
        self._job, self._workload = job, workload
        notify("making the inputs", is_setup=True)
        try:
            shipped, backups = job.cargo.load() if job.cargo else ([], {})
            self._program: Program = job.program.unpack(shipped).resolved()
            torch.manual_seed(0)
            self._arguments = self._program.arguments(workload, job.device.partition(":")[0])
            for value in (*self._arguments.args, *self._arguments.kwargs.values()):
                if isinstance(value, np.ndarray):
                    value.flags.writeable = False  # Only tensors are restored and compared.
            labelled = {label: tensors_of(value) for label, value in self._labelled().items()}
            tensors = {id(tensor): tensor for found in (*labelled.values(), shipped) for tensor in found}
            self.buffers = Buffers(list(tensors.values()), backups)
        except TunerError:
            raise
        except Exception as error:
            raise TunerError(f"cannot make the inputs of {workload.name}: {triton_api.error_text(error)}") from None
        numbers = {key: index for index, key in enumerate(tensors)}
        self._by_label = {label: [numbers[id(each)] for each in found] for label, found in labelled.items()}
        self._names = [f"the captured tensor of shape {tuple(tensor.shape)}" for tensor in tensors.values()]
        for label, indices in reversed(self._by_label.items()):
            for index in indices:
                self._names[index] = f"argument {label!r}"
        self._roles = self._arguments.roles or Roles()
        self._variable = self._numbers(self._roles.variable)
        self._kept = KeptResults()
        self._may_be_blank = self._arguments.roles is None and not backups
        self._noisy: Case | None = None
        """A copy with noise, where the caller's own values are all constant."""
        self.expectation = functools.lru_cache(KEPT_EXPECTATIONS)(self._expectation)

    def call(self, candidate: Candidate | None) -> Callable[[], Any]:
        return functools.partial(self._program.call, candidate, self._arguments)

    def check(self, candidate: Candidate, reference: Candidate | None) -> Verdict:
        """On the arguments as they were given and then, if those are all constant, on noise."""
        verdict = self.expectation(reference).check(self.call(candidate))
        if verdict.problem or not (self._may_be_blank or self._noisy):
            return verdict
        try:
            if self._may_be_blank:
                self._may_be_blank = False
                self._noisy = self._with_noise(reference)
            again = self._noisy.check(candidate, reference) if self._noisy else verdict
        except Exception:  # A function may refuse other values, which proves nothing.
            again = verdict
            self._check_gpu_survives_noise()
        notify("running")
        if not again.problem:
            return verdict
        return replace(again, problem=f"with noise in place of its constant inputs, {again.problem}")

    def synchronize(self) -> None:
        if self._job.device != "cpu":
            torch.cuda.synchronize()

    @property
    def argument_bytes(self) -> int:
        return sum(bits(tensor.detach()).nbytes for tensor in self.buffers.tensors)

    def _labelled(self) -> dict[int | str, Any]:
        """Each argument by its name, or by its position where it has none."""
        names: list[str] = []
        with contextlib.suppress(TypeError, ValueError):
            parameters = inspect.signature(next(iter(self._program.variants.values()))).parameters  # type: ignore[arg-type]
            names = [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
        labelled: dict[int | str, Any] = {
            names[position] if position < len(names) else position: value
            for position, value in enumerate(self._arguments.args)
        }
        return labelled | dict(self._arguments.kwargs)

    def _numbers(self, labels: Iterable[int | str]) -> set[int]:
        return {index for label in labels for index in self._by_label[label]}

    def _originals(self, indices: Iterable[int]) -> dict[int, torch.Tensor]:
        buffers = self.buffers
        return {index: buffers.view(index, buffers.original) for index in indices if not buffers.is_in_place(index)}

    def _probe(self, reference: Candidate | None) -> tuple[list[int], list[torch.Tensor]]:
        buffers = self.buffers
        buffers.reset(buffers.original)
        torch.manual_seed(0)
        returned = leaves([self._run(reference), [tensor.grad for tensor in buffers.tensors]])
        written = buffers.changed(buffers.original)
        return written, [*returned, *map(buffers.view, written)]

    def _with_noise(self, reference: Candidate | None) -> Case | None:
        """None beside real data, where a constant may be meant, or a captured tensor, which may be made from one."""
        expectation = self.expectation(reference)
        read = self._originals({*range(len(self._names))} - expectation.poisoned - {*(self._outputs() or ())})
        given = self._numbers(self._by_label)
        if not all(each.numel() < 2 or (index in given and is_constant(each)) for index, each in read.items()):
            return None
        variable = [index for index in read.keys() - expectation.written if only_value(read[index]) is not None]
        if not variable:
            return None
        noisy = Case(self._job, self._workload)
        noisy._may_be_blank = False
        noisy._kept = self._kept  # An imported function has one cache for both.
        probe = functools.partial(noisy._probe, reference)
        return noisy if vary_arguments(noisy._originals(variable), probe, only_if_read=reference is None) else None

    def _check_gpu_survives_noise(self) -> None:
        try:
            self.synchronize()
        except RuntimeError as error:
            raise NoiseFault(
                f"the inputs of {self._job.workload.name} each hold one value, which hides most faults, and noise in "
                f"their place stops the GPU ({triton_api.error_text(error)}); tune on real data"
            ) from None

    def _outputs(self) -> list[int] | None:
        if self._job.outputs is None:
            return None
        labels, found = list(self._by_label), []
        for output in self._job.outputs:
            is_position = isinstance(output, int) and -len(labels) <= output < len(labels)
            indices = self._by_label.get(labels[int(output)] if is_position else output)
            if not indices:
                choices = ", ".join(repr(label) for label, held in self._by_label.items() if held)
                raise TunerError(f"outputs names {output!r}, which is no tensor argument; choose from {choices}")
            found += indices
        return found

    def _run(self, reference: Candidate | None) -> Any:
        notify(REFERENCE, is_setup=reference is None)
        try:
            result = self.call(reference)()
            self.synchronize()
        finally:
            notify("running")
        return result

    def _expectation(self, reference: Candidate | None) -> Expectation:
        """What `reference`, a config or else the op's own reference, makes of these arguments."""
        outputs = self._outputs()
        vary_inputs(self._originals(self._variable), functools.partial(self._probe, reference))
        self._variable = set()  # Once, with the first call that runs to its end.
        return Expectation(
            functools.partial(self._run, reference),
            self.buffers,
            self._names,
            self._kept,
            outputs=outputs,
            updated=self._numbers(self._roles.updated),
            unchecked=self._numbers(self._roles.unchecked),
            tolerance=self._job.tolerance,
            allows_tf32=self._job.torch_state["tf32"],
            is_config=reference is not None,
        )
