import random

import numpy as np
import pytest
import torch

from tuner import TensorSpec, TunerError
from tuner.ops.scale_factors import LAYOUTS, lay_out, preshuffle_cdna4, restore, swizzle_128x4
from tuner.ops.scale_factors import transform_k_grouped_sf_into_required_layout as k_grouped

# For 260 x 13 scales, or 64 x 16 where there is no padding.
FORMULAS = {
    "k_major": lambda r, c: r * 13 + c,
    "mn_major": lambda r, c: r + c * 260,
    "mn_major_dense": lambda r, c: r + c * 260,
    "packed_ue8m0": lambda r, c: (r + c // 4 * 260) * 4 + c % 4,
    "k_grouped": lambda r, c: (r + c // 4 * 64) * 4 + c % 4,
    "swizzle_128x4": lambda r, c: (r // 128 * 4 + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4,
    "cdna4_32": lambda r, c: r // 32 * 512 + c // 8 * 256 + c % 2 * 128 + r % 32 * 4 + c % 8 // 2,
    "cdna4_16": lambda r, c: r // 32 * 512 + c // 8 * 256 + c % 4 * 64 + r % 16 * 4 + c % 8 // 4 * 2 + r % 32 // 16,
}


def powers_of_two(shape, device):
    return torch.randint(0, 255, shape, dtype=torch.uint8).view(torch.float8_e8m0fnu).float().to(device)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_placement_is_the_published_formula_and_has_no_gaps(name):
    rows, columns = shape = (260, 13) if all(LAYOUTS[name].pads) else (64, 16)
    offsets = LAYOUTS[name].placement(shape).offsets()
    assert (offsets[:rows, :columns] == FORMULAS[name](*np.indices(shape))).all()
    assert sorted(offsets.ravel()) == list(range(offsets.size))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", [name for name in LAYOUTS if name != "k_grouped"])
def test_a_round_trip_gives_the_scales_back(name, seed, device):
    rng, layout = random.Random(f"{name}{seed}"), LAYOUTS[name]
    shape = (*[[], [], [1], [3], []][seed], rng.choice([1, 5, 64, 131]), rng.choice([1, 3, 8, 21]))
    shape = shape if all(layout.pads) else layout.padded(shape)
    sf = powers_of_two(shape, device)
    source = rng.choice([sf, sf.mT.contiguous().mT, sf.repeat_interleave(2, -1)[..., 1::2]])
    stored = lay_out(source, layout)
    assert TensorSpec(stored) == layout.spec(shape)
    assert torch.equal(restore(stored, name, shape), sf)
    assert torch.equal(restore(stored.clone(), name, shape), sf)


@pytest.mark.parametrize("seed", range(6))
def test_a_round_trip_of_k_groups(seed, device):
    rng = random.Random(seed)
    gran_k, ks = rng.choice([32, 128]), [32 * rng.randint(0, 20) for _ in range(rng.choice([1, 3, 9]))]
    sf = powers_of_two((sum(-(-k // gran_k) for k in ks), rng.choice([4, 36])), device)
    stored = k_grouped(sf, ks, torch.tensor(ks, dtype=torch.int32, device=device), (1, 1, gran_k), arch="sm100")
    assert torch.equal(restore(stored, "k_grouped", sf.shape[::-1], ks=ks, gran_k=gran_k), sf.t())


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float8_e4m3fn, torch.float8_e8m0fnu, torch.half, torch.float32])
def test_the_shuffles_keep_any_dtype(dtype, device):
    sf = (torch.rand(64, 16, device=device) * 100 + 1).to(dtype)
    values = sf.view(torch.float8_e8m0fnu).float() if dtype == torch.uint8 else sf.float()
    for name, stored in (("swizzle_128x4", swizzle_128x4(sf)), ("cdna4_16", preshuffle_cdna4(sf, 16))):
        assert stored.dtype == dtype
        assert torch.equal(restore(stored, name, sf.shape), values)


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name != "k_grouped"])
@pytest.mark.parametrize("shape", [(0, 8), (32, 0), (0, 32, 8)])
def test_no_scales_are_no_error(name, shape, device):
    assert restore(lay_out(torch.ones(shape, device=device), name), name, shape).shape == shape


def test_words_that_lost_their_strides_are_laid_out_again(device):
    words = lay_out(powers_of_two((9, 8), device), "packed_ue8m0")[:5]
    again = lay_out(words, "packed_ue8m0")
    assert torch.equal(again, words) and again.stride() == (1, 8)


def test_what_lies_right_is_not_copied_unless_tma_could_not_read_it(device):
    line = torch.rand(25, device=device)
    aligned, shifted = (line[start:].as_strided((5, 3), (1, 8)) for start in (0, 1))
    assert lay_out(aligned, "mn_major") is aligned
    moved = lay_out(shifted, "mn_major")
    assert moved.data_ptr() % 16 == 0 and torch.equal(moved, shifted)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lay_out(torch.ones(4, 4), "mn-major"), "did you mean 'mn_major'"),
        (lambda: lay_out(torch.ones(4, 4), "k_grouped"), "needs its groups"),
        (lambda: lay_out(torch.ones(4, 4).half(), "mn_major"), r"pass float32 \[dtype\]"),
        (lambda: lay_out([[1.0]], "mn_major"), "pass a torch.Tensor"),
        (lambda: lay_out(torch.ones(1, 1).expand(2**31, 1), "mn_major"), "no axis is longer"),
        (lambda: swizzle_128x4(torch.ones(4)), r"\[rank\]"),
        (lambda: preshuffle_cdna4(torch.ones(32, 8), 8), "pass 16 or 32"),
        (lambda: preshuffle_cdna4(torch.ones(48, 4), 16), "rows_not_multiple_of_32"),
        (lambda: preshuffle_cdna4(torch.ones(32, 4), 32), "cols_not_multiple_of_8"),
        (lambda: restore(torch.ones(4, 1), "packed_ue8m0", (4, 4)), r"are int32 \(4, 1\)"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(call, message):
    with pytest.raises(TunerError, match=message):
        call()
