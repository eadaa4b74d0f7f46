"""`vllm_reads.py N K`: what vLLM's own look-up finds for a weight, as JSON."""

import json
import sys

from vllm.model_executor.layers.quantization.utils.fp8_utils import get_w8a8_block_fp8_configs

print(json.dumps(get_w8a8_block_fp8_configs(int(sys.argv[1]), int(sys.argv[2]), 128, 128)))
