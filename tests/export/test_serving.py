"""The files for vLLM and SGLang, and the sweeps that measure their kernels."""

import json
import sys
from dataclasses import replace

import pytest

import tuner
from tuner import serving
from tuner.export import export
from tuner.records import Trial
from tuner.store import to_frame

CONFIG = {
    "BLOCK_SIZE_M": 16,
    "BLOCK_SIZE_N": 64,
    "BLOCK_SIZE_K": 128,
    "GROUP_SIZE_M": 1,
    "num_warps": 4,
    "num_stages": 3,
}
GEMM, MOE = {"n": 4096, "k": 7168}, {"e": 8, "n": 256, "k": 512, "top_k": 2}
H200 = "NVIDIA H200 NVL"


def trials(op, options, name="w"):
    place = {"op": op.name, "gpu": H200, "arch": "sm90", "status": "ok"}
    return [
        Trial(**place, workload=each.name, options=each.options, variant=variant, config=config, time_us=time_us)
        for each in op.concrete([tuner.Workload(name, options | {"m": [128, 16, 2]})])
        for variant, config, time_us in [
            ("untuned", {}, 1.0),
            (op.name, CONFIG | {"GROUP_SIZE_M": each.options["m"]}, 2.0),
            (op.name, CONFIG, 3.0),
        ]
    ]


@pytest.mark.parametrize(
    ("op", "options", "name"),
    [
        (serving.VLLM_GEMM, GEMM, "N=4096,K=7168,device_name=NVIDIA_H200_NVL,dtype=fp8_w8a8,block_shape=[128,128]"),
        (serving.SGLANG_GEMM, GEMM, "N=4096,K=7168,device_name=NVIDIA_H200_NVL,dtype=fp8_w8a8,block_shape=[128, 128]"),
        (serving.VLLM_MOE, MOE, "E=8,N=256,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128,128]"),
        (serving.SGLANG_MOE, MOE, "E=8,N=256,device_name=NVIDIA_H200_NVL,dtype=fp8_w8a8,block_shape=[128, 128]"),
        (serving.VLLM_MOE, MOE | {"dtype": "bfloat16"}, "E=8,N=256,device_name=NVIDIA_H200"),
    ],
)
def test_a_file_has_its_readers_name_and_the_best_config_of_each_batch_size(op, options, name, tmp_path):
    (file,) = export(to_frame(trials(op, options)), op.name.partition("_")[0], tmp_path, top=2).files
    assert file.name == f"{name}.json"
    assert list(json.loads(file.read_text()).items()) == [(str(m), CONFIG | {"GROUP_SIZE_M": m}) for m in (2, 16, 128)]


@pytest.mark.parametrize("change", [{"variant": "plain"}, {"variant": "sglang_gemm"}, {"imported": True}])
def test_only_what_was_measured_on_their_kernel_is_exported(change, tmp_path):
    rows = [replace(each, **change) for each in trials(serving.VLLM_GEMM, GEMM)]
    with pytest.raises(tuner.TunerError, match="tuner sweep vllm_gemm"):
        export(to_frame(rows), "vllm", tmp_path)


def test_two_workloads_for_one_entry_are_refused(tmp_path):
    rows = trials(serving.VLLM_MOE, MOE) + trials(serving.VLLM_MOE, MOE | {"top_k": 4}, "other")
    with pytest.raises(tuner.TunerError, match="both belong at M="):
        export(to_frame(rows), "vllm", tmp_path)


LAUNCHER = """
def get_w8a8_block_fp8_configs(*_):
    return None

def w8a8_triton_block_scaled_mm(a, b, a_scales, b_scales, block, dtype):
    config = (get_w8a8_block_fp8_configs() or {1: {"num_warps": 4}})[1]
    return ((a.float() * a_scales) @ (b.float() * b_scales).T * (config["num_warps"] / 4)).to(dtype)
"""


def test_a_sweep_reaches_the_installed_launcher_with_its_config(tmp_path, monkeypatch):
    workload = tuner.Workload("w", {"m": 2, "n": 64, "k": 128})
    only = {"w": [("untuned", {}), ("vllm_gemm", CONFIG), ("vllm_gemm", CONFIG | {"num_warps": 8})]}
    module = tmp_path / "vllm/model_executor/layers/quantization/utils/fp8_utils.py"
    for file, text in {
        module: LAUNCHER,
        tmp_path / "vllm/__init__.py": "",
        tmp_path / "vllm-1.dist-info/METADATA": "Name: vllm\nVersion: 1",
    }.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    frame = tuner.sweep(serving.VLLM_GEMM, [workload], only=only)
    assert sorted(zip(frame["num_warps"].fillna(0), frame["status"], strict=True)) == [
        (0, "ok"),
        (4, "ok"),
        (8, "wrong"),
    ]
