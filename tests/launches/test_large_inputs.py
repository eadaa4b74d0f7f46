import pytest
import torch
import triton
import triton.language as tl

import tuner
from tuner.launches import snapshot


@pytest.mark.gpu
def test_an_input_that_fills_most_of_the_free_memory_is_not_copied(monkeypatch, fill_gpu):
    def ask_for_scratch(args):
        args["x"].new_empty(1 << 40 if args["BLOCK"] == 64 else 1)

    def first_of_each(x, y, BLOCK: tl.constexpr):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + offsets, tl.load(x + offsets * 4096))

    configs = [triton.Config({"BLOCK": block}, pre_hook=ask_for_scratch) for block in (32, 64, 128)]
    kernel = tuner.autotune(configs, [])(triton.jit(first_of_each))
    x, y = torch.rand(1 << 29, device="cuda"), torch.zeros(1 << 17, device="cuda")
    fill_gpu(leaving=2 << 30)
    monkeypatch.setattr(snapshot, "_LARGEST_SHARE", 0.001)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with tuner.capture(sweep={"first_of_each": {"BLOCK": [32, 64, 128]}}) as session:
        kernel[lambda meta: (len(y) // meta["BLOCK"],)](x, y)
    for trials in (kernel.trials, session.results[0].trials):
        assert {each.config["BLOCK"]: each.status for each in trials} == {32: "ok", 64: "out_of_memory", 128: "ok"}
    assert torch.cuda.max_memory_allocated() - before < x.nbytes // 4
    assert torch.equal(y, x[::4096])
