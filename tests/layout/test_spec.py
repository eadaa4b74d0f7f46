import numpy as np
import pytest
import torch

from tuner import Layout, TensorSpec, TunerError


@pytest.mark.parametrize("element", ["float16", "fp16", torch.float16, np.float16, np.dtype("float16")])
def test_a_tensor_and_its_parts_give_the_same_description(element):
    described = TensorSpec(element=element, shape=(2, 3), order="column_major")
    assert described == TensorSpec(torch.empty(3, 2, dtype=torch.float16).t()) == TensorSpec(described)
    assert described == TensorSpec(np.empty((2, 3), np.float16, order="F"))
    assert (described.element, described.element_bytes, described.layout) == ("float16", 2, Layout((2, 3), (1, 2)))


def test_a_constant_is_kept_also_by_a_copy():
    zero = TensorSpec(element="float32", shape=(), order="row_major", constant=0.0)
    assert (TensorSpec(zero).is_constant, TensorSpec(zero).constant) == (True, 0.0)
    assert not TensorSpec(torch.ones(1)).is_constant


@pytest.mark.parametrize(
    ("shape", "stride"),
    [((8, 1), (1, 8)), ((1, 3), (1, 4)), ((0, 3), (1, 7)), ((2, 3), (0, 1)), ((2, 3), (3, 1)), ((), ())],
)
def test_contiguity_is_torch_s_and_strides_stay_as_given(shape, stride):
    tensor = torch.empty_strided(shape, stride, dtype=torch.complex64)
    spec = TensorSpec(tensor)
    assert (spec.is_contiguous, spec.stride, spec.element_bytes) == (tensor.is_contiguous(), stride, 8)


@pytest.mark.parametrize(
    ("args", "parts", "message"),
    [
        ([torch.ones(2)], {"shape": (2,)}, "both a tensor and shape"),
        ([], {"element": "fp16", "shape": (2,)}, "lacks order"),
        ([], {}, "lacks element, shape, order"),
        ([(2, 3)], {}, "was given a tuple"),
        ([], {"element": "flaot32", "shape": (2,), "order": "row_major"}, "did you mean 'float32'"),
        ([], {"element": "fp16", "shape": (2,), "order": "C"}, "write 'row_major' or 'column_major'"),
        ([], {"element": "fp16", "shape": (2,), "order": (1, 1)}, "one stride for each size"),
    ],
)
def test_a_mixture_or_a_missing_part_is_refused(args, parts, message):
    with pytest.raises(TunerError, match=message):
        TensorSpec(*args, **parts)
