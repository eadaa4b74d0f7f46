"""Whether a config returns and writes what the reference does."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from tuner.errors import TunerError
from tuner.measure import torch_state, triton_api
from tuner.measure.buffers import Buffers, GuardedAllocations, Image, bits, checksum
from tuner.measure.compare import Target, default_tolerance, leaves, tolerance_for
from tuner.measure.kept import KeptResults
from tuner.measure.worker import notify

Call = Callable[[], Any]

_ROUNDING_OF_16_BITS = default_tolerance([torch.bfloat16], ())


@dataclass(frozen=True)
class Verdict:
    problem: str = ""
    error: float | None = None
    strayed: bool = False
    """It wrote outside its own memory."""
    result_bytes: int = 0
    needs_tf32: bool = False
    """Its problem is no more than TF32's rounding could be."""


class Expectation:
    """What one call, the reference, returns and writes, and which of the arguments it only writes."""

    def __init__(
        self,
        reference: Call,
        buffers: Buffers,
        names: Sequence[str],
        kept: KeptResults,
        *,
        outputs: Sequence[int] | None,
        updated: Collection[int],
        unchecked: Collection[int],
        tolerance: float | None,
        allows_tf32: bool,
        is_config: bool,
    ) -> None:
        self._reference, self._buffers, self._names = reference, buffers, names
        self._outputs, self._tolerance, self._is_config = outputs, tolerance, is_config
        self._kept, self._allows_tf32 = kept, allows_tf32
        self._matrix_operands: set[str] = set()
        self.start: Image = list(buffers.original)
        """What a config starts from: the arguments, poisoned wherever the reference overwrites without reading."""
        self.poisoned: set[int] = set()
        self._unchecked = unchecked
        self._examined = {*updated, *unchecked}
        self._leaves_gaps = False
        self._result_arguments: set[int] = set()

        returned = self._run(reference, buffers.original, self._matrix_operands)
        self._returned = [Target(leaf) for leaf in returned]
        self._returns_arguments = all(buffers.holding(leaf) for leaf in returned)
        changed = buffers.changed(buffers.original)
        self._written = {index: Target(buffers.view(index)) for index in changed if index not in unchecked}
        self._writes_unchecked = len(changed) > len(self._written)
        if lent := [index for index in self._written if buffers.is_in_place(index)]:
            raise TunerError(f"{names[lent[0]]} is written, but the GPU has no room to copy it; tune a smaller input")
        suspects = [index for leaf in returned for index in buffers.holding(leaf)]
        if not returned and not self._written and outputs is None:
            # An output that holds the right answer already does not change. Refilling integers is the last resort,
            # as they may be indices.
            floats = [index for index, tensor in enumerate(buffers.tensors) if _is_float(tensor)]
            for index in floats:
                self._examine(index)
            suspects = [] if self._written else list(range(len(buffers.tensors)))
        elif not returned and outputs is None:
            suspects = self._rewritten()
        for index in outputs if outputs is not None else [*self._written, *suspects]:
            self._examine(index)
        self._seal = self._checksum()
        del returned
        self._learn_kept(reference)

    @property
    def has_result(self) -> bool:
        return bool(self._returned or self._written)

    @property
    def written(self) -> Collection[int]:
        return self._written.keys()

    @property
    def may_be_partial(self) -> bool:
        """Whether a config could write more than the reference, unnoticed because the answer was there already."""
        return self._leaves_gaps or not self.has_result

    @functools.cached_property
    def compares_something(self) -> bool:
        """A result that the user has left unchecked counts, unlike one that a launch with no work never gave."""
        return self._writes_unchecked or not all(each.is_all_nan for each in (*self._returned, *self._written.values()))

    @property
    def updated_bytes(self) -> int:
        """Of the arguments that are both read and written, so that a second call would start from other data."""
        updated = (self._written.keys() | self._result_arguments) - self.poisoned
        return sum(self._buffers.tensors[index].nbytes for index in updated)

    def intact(self) -> bool:
        """False once a stray write has reached the copies that every later check relies on."""
        return self._checksum() == self._seal

    def check(self, call: Call) -> Verdict:
        verdict = self._check(call, self.start)
        if verdict.needs_tf32 and self._allows_tf32:
            verdict = self._allowing_tf32(call, verdict)
        if not verdict.problem:
            self._learn_kept(call)
        blame = self.poisoned and verdict.problem and not verdict.strayed
        if blame and not self._check(call, self._buffers.original).problem:
            names = ", ".join(self._names[index] for index in sorted(self.poisoned))
            advice = (
                f"it reads or skips part of {names}, which the reference only writes; if it should, pass outputs=(), "
                "or name that in an autotuner's restore_value"
            )
            return Verdict(f"{verdict.problem}: {advice}", verdict.error)
        return verdict

    def _learn_kept(self, call: Call) -> None:
        def passes() -> bool:
            notify("running")
            try:
                return not self._check(call, self.start).problem
            except Exception:
                return False

        self._kept.learn(passes)

    def _allowing_tf32(self, call: Call, verdict: Verdict) -> Verdict:
        """Torch's use of it explains a difference if, without it, the reference moves or the config passes."""
        if self._reference_uses_tf32:
            self._matrix_operands.add("tf32")
            return self._check(call, self.start)
        return verdict if self._fails_without_tf32(call) else replace(verdict, problem="")

    @functools.cached_property
    def _reference_uses_tf32(self) -> bool:
        return self._fails_without_tf32(self._reference)

    def _fails_without_tf32(self, call: Call) -> bool:
        notify("running")
        with torch_state.without_tf32():
            return bool(self._check(call, self.start).problem)

    def _check(self, call: Call, image: Image) -> Verdict:
        buffers, matrix_operands = self._buffers, set(self._matrix_operands)
        allocations = GuardedAllocations()

        def guarded() -> Any:
            with allocations:
                return call()

        returned = self._run(guarded, image, matrix_operands)
        everything_changed = buffers.changed(image)
        changed = [index for index in everything_changed if index not in self._unchecked]
        targets = self._returned
        if not targets or (not returned and self._returns_arguments):
            returned, targets = [], []
        elif not returned:
            returned = [buffers.view(index) for index in self._destinations(changed)]
        holders = {index for leaf in returned for index in buffers.holding(leaf)}
        if self._outputs is None and (fresh := holders - self._examined):
            # The config gives its result in an argument that the reference, which returns one, has no use for.
            for index in fresh:
                self._examine(index, is_result=True)
            self._seal = self._checksum()
            return self._check(call, self.start)

        results = [(f"result {number}" if len(targets) > 1 else "the result") for number in range(len(targets))]
        verdict = Verdict(f"it returns {len(returned)} values; the reference returns {len(targets)}")
        if len(returned) == len(targets):
            pairs = list(zip(results, targets, returned, strict=True))
            pairs += [(self._names[index], each, buffers.view(index)) for index, each in self._written.items()]
            verdict = self._compare(pairs, matrix_operands)
        allowed = {*self._written, *holders, *self._unchecked, *(self._outputs or ())}
        self._result_arguments.update(set(changed) & holders)
        own = sum(leaf.nbytes for leaf in returned if not buffers.holding(leaf))
        if not allocations.intact():
            return Verdict("it writes outside a tensor that it allocates", verdict.error, strayed=True)
        if (beside := buffers.overrun(image, everything_changed)) is not None:
            return Verdict(f"it writes outside {self._names[beside]}", verdict.error, strayed=True)
        if spoilt := [index for index in changed if index not in allowed and not self._overlaps(index, allowed)]:
            problem = f"it changes {self._names[spoilt[0]]}, which the reference leaves alone"
            advice = "if that is scratch memory, name it in outputs, or in an autotuner's unchecked"
            return Verdict(verdict.problem or f"{problem}; {advice}", verdict.error)
        return replace(verdict, result_bytes=own)

    def _overlaps(self, index: int, others: set[int]) -> bool:
        return bool(others.intersection(self._buffers.holding(self._buffers.view(index))))

    def _destinations(self, changed: list[int]) -> list[int]:
        """The arguments in which a config that returns nothing leaves what the reference returns."""
        tensors = self._buffers.tensors
        likely = [*(self._outputs or ()), *sorted(self.poisoned), *reversed(changed)]
        found: list[int] = []
        for target in self._returned:
            fitting = [index for index, each in enumerate(tensors) if _same_shape(each, target.expected)]
            misshapen = [index for index in changed if tensors[index].numel() == target.expected.numel()]
            choices = [*filter(fitting.__contains__, likely), *misshapen, *reversed(fitting)]
            found += [index for index in choices if index not in found][:1]
        if self._outputs:
            return found
        # Results of one shape come in the order of their arguments.
        shapes = [tensors[index].shape for index in found]
        in_order = {
            shape: iter([index for index in sorted(found) if tensors[index].shape == shape]) for shape in shapes
        }
        return [next(in_order[shape]) for shape in shapes]

    def _rewritten(self) -> list[int]:
        """Flipping the last bits of all unchanged floats shows, in one run, the outputs that held the answer."""
        buffers = self._buffers
        floats = [
            index
            for index, each in enumerate(buffers.tensors)
            if _is_float(each) and index not in self._written and not buffers.is_in_place(index)
        ]

        def flip() -> None:
            for index in floats:
                bits(buffers.view(index)).bitwise_xor_(1 + index % 7)  # Not alike, as one may be a copy of another.

        if not floats:
            return []
        buffers.reset(buffers.original)
        flip()
        try:
            self._reference()
        except Exception:
            return []
        flip()
        return buffers.changed(buffers.original)

    def _compare(self, pairs: list[tuple[str, Target, torch.Tensor]], matrix_operands: set[str]) -> Verdict:
        worst, problem, is_close = 0.0, "", True
        for name, target, actual in pairs:
            if not _same_shape(actual, target.expected):
                return Verdict(f"{name} has shape {tuple(actual.shape)}, not {tuple(target.expected.shape)}")
            if self._is_config and actual.dtype != target.expected.dtype:
                return Verdict(f"{name} is {actual.dtype}, not {target.expected.dtype}")
            error = target.error(actual.reshape(target.expected.shape))
            dtypes = [actual.dtype, *([target.expected.dtype] if _is_float(target.expected) else [])]
            allowed = tolerance_for(dtypes, matrix_operands, self._tolerance)
            if error > allowed and not problem:
                problem = f"{name} is off by {error:.3g}; the tolerance is {allowed:g}"
                if self._tolerance is None and 0 < allowed < error < _ROUNDING_OF_16_BITS:
                    problem += "; raise it with `tolerance` if a step rounds to fewer bits than the result has"
            worst = max(worst, error)
            is_close &= error <= tolerance_for(dtypes, {*matrix_operands, "tf32"}, self._tolerance)
        return Verdict(problem, worst, needs_tf32=bool(problem) and is_close)

    def _run(self, call: Call, image: Image, matrix_operands: set[str]) -> list[torch.Tensor]:
        def watch(launch: triton_api.Launch, proceed: Call) -> Any:
            self.launched = True
            with torch._C.DisableTorchFunction():
                compiled = proceed()
            matrix_operands.update(triton_api.matrix_operand_types(compiled))
            return compiled

        self.launched = False
        """Whether the latest call launched a Triton kernel."""
        self._buffers.reset(image)
        self._kept.poison()
        torch.manual_seed(0)
        with triton_api.intercept(watch):
            returned = leaves(call())
        self._kept.note(leaf for leaf in returned if not self._buffers.holding(leaf))
        return returned + leaves([tensor.grad for tensor in self._buffers.tensors])

    def _examine(self, index: int, *, is_result: bool = False) -> None:
        """Run the reference with one argument refilled. If nothing else changes, it never reads that argument."""
        buffers = self._buffers
        if index in self._examined:
            return
        self._examined.add(index)
        if buffers.is_in_place(index):
            return
        original = buffers.view(index, buffers.original)
        final = self._written[index].expected if index in self._written else original
        poison = bits(final) ^ 1 if not _is_float(final) else ~torch.zeros_like(bits(final))
        if poison.shape != bits(original).shape:
            return
        try:
            returned = self._run(self._reference, self._with(buffers.original, index, poison), set())
        except Exception:
            return
        now = bits(buffers.view(index))
        overwritten = now != poison
        if not overwritten.any() and any(index in buffers.holding(leaf) for leaf in returned):
            return  # It passes the argument through, which is reading it.
        now.copy_(torch.where(overwritten, now, bits(original)))
        written = {index: Target(original), **self._written}
        pairs = [("", target, buffers.view(number)) for number, target in written.items()]
        pairs += [("", target, leaf) for target, leaf in zip(self._returned, returned, strict=False)]
        declared = index in (self._outputs or ())
        if not declared and self._compare(pairs, self._matrix_operands).problem:
            return
        if overwritten.any():
            self._leaves_gaps |= not overwritten.all()
            self._written[index] = written[index]
            poison = torch.where(overwritten, poison, bits(original))
        elif not (is_result or declared):
            self._examined.remove(index)
            return
        self.start = self._with(self.start, index, poison)
        self.poisoned.add(index)

    def _with(self, image: Image, index: int, values: torch.Tensor) -> Image:
        region = self._buffers.views[index].region
        image = [row.clone() if number == region else row for number, row in enumerate(image)]
        bits(self._buffers.view(index, image)).copy_(values)
        return image

    def _checksum(self) -> list[int]:
        targets = [target.expected for target in (*self._returned, *self._written.values())]
        stores = [
            torch.empty(0, dtype=torch.uint8, device=each.device).set_(each.untyped_storage()) for each in targets
        ]
        return [int(checksum(data)) for data in (*self.start, *stores)]


def _is_float(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _same_shape(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.shape == other.shape or one.numel() == other.numel() == 1
