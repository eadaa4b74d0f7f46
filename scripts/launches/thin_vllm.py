"""Cuts vLLM's block-FP8 kernel, its launcher and its look-up out of the package, to run without its dependencies."""

import ast
from pathlib import Path

MODULE = Path("vllm/model_executor/layers/quantization/utils/fp8_utils.py")
TAKEN = {
    Path("vllm/utils/platform_utils.py"): {"get_device_name_as_file_name"},
    MODULE: {"_w8a8_triton_block_scaled_mm", "get_w8a8_block_fp8_configs", "w8a8_triton_block_scaled_mm"},
}
IMPORTS = """\
import functools, json, logging, os, re, types
from functools import cache
from typing import Any
import torch, triton, triton.language as tl
from vllm.platforms import current_platform
envs, logger = types.SimpleNamespace(VLLM_BATCH_INVARIANT=False), logging.getLogger("vllm")
"""
PLATFORMS = """\
import types, torch
current_platform = types.SimpleNamespace(is_rocm=lambda: False, get_device_name=torch.cuda.get_device_name)
"""


def build(installed: Path, site: Path) -> Path:
    """Gives the folder in which the look-up searches. It starts with the files that vLLM ships."""
    parts = [IMPORTS]
    for path, names in TAKEN.items():
        tree = ast.parse((installed / path).read_text())
        parts += [ast.unparse(node) for node in tree.body if getattr(node, "name", None) in names]
    configs = site / MODULE.parent / "configs"
    configs.mkdir(parents=True)
    (site / MODULE).write_text("\n\n".join(parts) + "\n")
    (site / "vllm/platforms.py").write_text(PLATFORMS)
    (metadata,) = installed.glob("vllm-*.dist-info/METADATA")
    for file in [metadata, *(installed / MODULE.parent / "configs").glob("*.json")]:
        (copy := site / file.relative_to(installed)).parent.mkdir(exist_ok=True)
        copy.write_bytes(file.read_bytes())
    return configs
