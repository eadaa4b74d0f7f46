import pytest
import torch

from tuner.measure import triton_api


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """On the CPU it is the Torch variant that runs, unless Triton's interpreter is on."""
    torch.manual_seed(0)
    return request.param


@pytest.fixture
def kernel_device(device):
    if device == "cpu" and not triton_api.is_interpreting():
        pytest.skip("runs in the interpreter's own process")
    return device


@pytest.fixture
def poisoned():
    """Results are allocated full of rubbish, between guard bands."""
    from tuner.measure.buffers import GuardedAllocations

    with GuardedAllocations() as allocations:
        yield
    assert allocations.intact()
