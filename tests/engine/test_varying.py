import math

import pytest
import torch

from tuner.measure.varying import vary_inputs

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("value", "size"), [(0.0, 2), (-0.0, 2), (3.0, 6), (-4.0, 8)])
def test_an_input_gets_noise_of_its_own_size_and_an_output_keeps_its_value(device, dtype, value, size):
    both = torch.full((2, 40, 30), value, device=device).to(dtype)
    vary_inputs({0: both[0].t()[None].expand(3, -1, -1), 1: both[1]}, lambda: ([1], []))
    noise, output = both.double()
    assert -size <= noise.min() < -size / 2 and size / 2 < noise.max() <= size
    assert 0.33 < (noise == value).double().mean() < 0.45
    assert output.unique().tolist() == [value]


def test_noise_never_makes_a_result_overflow():
    ones, other = torch.ones(100), torch.ones(100)
    vary_inputs({0: ones}, lambda: ([], [ones.log()]))
    assert 0.5 <= ones.min() < 0.6
    vary_inputs({0: other}, lambda: ([], [(other - 1).sqrt()]))
    assert other.unique().tolist() == [1]


def test_indices_masks_scalars_and_real_data_are_left_alone():
    dented = torch.ones(5).index_fill(0, torch.tensor(2), 0)
    given = [torch.zeros(4, dtype=torch.int32), torch.full((4,), -math.inf), torch.ones(1).expand(4), dented]
    before = [each.tolist() for each in given]
    vary_inputs(dict(enumerate(given)), lambda: pytest.fail("nothing needs a launch"))
    assert [each.tolist() for each in given] == before


def test_a_launch_that_fails_leaves_no_noise():
    zeros = torch.zeros(8)
    with pytest.raises(ZeroDivisionError):
        vary_inputs({0: zeros}, lambda: 1 / 0)
    assert not zeros.any()
