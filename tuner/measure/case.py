"""One workload, live in a worker: its arguments, and what is expected of a call on them."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable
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
from tuner.measure.varying import vary_inputs, vary_placeholders
from tuner.measure.verify import Expectation
from tuner.measure.worker import notify
from tuner.op import Workload


class Case:
    def __init__(self, job: Job, workload: Workload) -> None:
        self._job = job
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
        self._variable = self._numbers(self._roles.variable if self._arguments.roles else self._by_label)
        self._kept = KeptResults()
        self.noise_note = ""
        """For the end of a reason, if the arguments are not as they were given."""
        self.expectation = functools.lru_cache(KEPT_EXPECTATIONS)(self._expectation)

    def call(self, candidate: Candidate | None) -> Callable[[], Any]:
        return functools.partial(self._program.call, candidate, self._arguments)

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

    def _vary_inputs(self, run: Callable[[], Any]) -> None:
        """Once, with the first call that runs to its end."""
        buffers = self.buffers

        def probe() -> tuple[list[int], list[torch.Tensor]]:
            buffers.reset(buffers.original)
            torch.manual_seed(0)
            returned = leaves([run(), [tensor.grad for tensor in buffers.tensors]])
            written = buffers.changed(buffers.original)
            return written, [*returned, *map(buffers.view, written)]

        copied = (index for index in self._variable if not buffers.is_in_place(index))
        vary = vary_inputs if self._arguments.roles else vary_placeholders
        if varied := vary({index: buffers.view(index, buffers.original) for index in copied}, probe):
            names = ", ".join(self._names[index] for index in sorted(varied))
            self.noise_note = f" (with noise in {names}, as one value throughout hides most faults)"
        self._variable = set()
        try:
            self.synchronize()
        except RuntimeError as error:
            raise TunerError(
                f"the inputs of {self._job.workload.name} hold one value throughout, which hides most faults, and "
                f"noise in their place stops the GPU ({triton_api.error_text(error)}); tune on real data"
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

    def _expectation(self, reference: Candidate | None) -> Expectation:
        """What `reference`, a config or else the op's own reference, makes of these arguments."""
        job, outputs = self._job, self._outputs()
        call = self.call(reference)

        def run() -> Any:
            notify(REFERENCE, is_setup=reference is None)
            try:
                result = call()
                self.synchronize()
            finally:
                notify("running")
            return result

        self._vary_inputs(run)
        return Expectation(
            run,
            self.buffers,
            self._names,
            self._kept,
            outputs=outputs,
            updated=self._numbers(self._roles.updated),
            unchecked=self._numbers(self._roles.unchecked),
            tolerance=job.tolerance,
            allows_tf32=job.torch_state["tf32"],
            is_config=reference is not None,
        )
