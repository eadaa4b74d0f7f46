from pathlib import Path

import pytest


def pytest_collection_modifyitems(items):
    marked = [item for item in items if item.get_closest_marker("gpu")]
    if not marked:
        return
    import torch

    if not torch.cuda.is_available():
        for item in marked:
            item.add_marker(pytest.mark.skip(reason="needs a GPU"))


@pytest.fixture(scope="session")
def shared_data():
    """Public golden data, kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the golden data is not beside this checkout")
    return folder


@pytest.fixture
def fill_gpu():
    """Takes the GPU's memory until the test ends. The workers must start in what is left."""
    import torch

    from tuner.measure import shut_down

    ballast = []

    def fill(leaving):
        shut_down()
        torch.cuda.empty_cache()
        ballast.append(torch.empty(torch.cuda.mem_get_info()[0] - leaving, dtype=torch.uint8, device="cuda"))

    yield fill
    ballast.clear()
    torch.cuda.empty_cache()
