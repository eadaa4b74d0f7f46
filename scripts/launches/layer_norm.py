"""One process of the interfaces benchmark: `layer_norm.py INTERFACE ROWS WIDTH`."""

import sys

import torch
import triton
import triton.language as tl

PARAMETERS = {"ROWS": [1, 2, 4, 8], "num_warps": [1, 2, 4, 8, 16]}


@triton.jit
def layer_norm_kernel(x, weight, bias, y, height, width, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, WIDTH)[None, :]
    inside = (rows < height) & (columns < width)
    values = tl.load(x + rows * width + columns, inside, 0).to(tl.float32)
    values = tl.where(inside, values - tl.sum(values, 1)[:, None] / width, 0)
    values *= tl.rsqrt(tl.sum(values * values, 1) / width + 1e-5)[:, None]
    values = values * tl.load(weight + columns, columns < width) + tl.load(bias + columns, columns < width)
    tl.store(y + rows * width + columns, values, inside)


def launch(kernel, x, weight, bias, **config):
    y, (height, width) = torch.empty_like(x), x.shape
    kernel[lambda meta: (triton.cdiv(height, meta["ROWS"]),)](
        x, weight, bias, y, height, width, WIDTH=triton.next_power_of_2(width), **config
    )
    return y


def layer_norm(x, weight, bias, **config):
    return launch(layer_norm_kernel, x, weight, bias, **config)


def reference(x, weight, bias):
    return torch.nn.functional.layer_norm(x, weight.shape, weight, bias)


def tensors(shape, device):
    return [torch.randn(each, dtype=torch.float16, device=device) for each in (shape, shape[1:], shape[1:])]


def inputs(workload, device):
    return tensors(workload.options["shape"], device)


def main(interface, *shape):
    shape, device = list(map(int, shape)), "cuda" if torch.cuda.is_available() else "cpu"
    configs = [triton.Config({"ROWS": rows}, warps) for rows in PARAMETERS["ROWS"] for warps in PARAMETERS["num_warps"]]
    if interface == "tune":
        import tuner

        tuner.warm_up()
        arguments = tensors(shape, device)
        frame = tuner.tune(layer_norm, PARAMETERS, arguments, reference=reference, out="store")
        result = layer_norm(*arguments, **tuner.best_config(frame))
    elif interface == "plain":
        result = layer_norm(*(arguments := tensors(shape, device)), ROWS=1)
    else:
        kernel = __import__(interface).autotune(configs, ["height", "width"])(layer_norm_kernel)
        result = launch(kernel, *(arguments := tensors(shape, device)))
    torch.testing.assert_close(result[:64], reference(arguments[0][:64], *arguments[1:]), atol=2e-2, rtol=2e-2)


if __name__ == "__main__":
    main(*sys.argv[1:])
