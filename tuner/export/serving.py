"""vLLM's and SGLang's config files: for one weight and gpu, the best config of their own kernel at each batch size."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from dataclasses import dataclass

import pandas as pd

from tuner.analysis.rows import Row, plain_rows
from tuner.errors import TunerError

_KEYS = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M", "num_warps", "num_stages")


@dataclass(frozen=True)
class Package:
    name: str
    comma: str
    """Between the two sizes of a scale block."""

    @property
    def needs(self) -> str:
        name = self.name
        return f"a config timed on {name}'s own kernel, as by `tuner sweep {name}_gemm` or `tuner sweep {name}_moe`"

    def usable(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A config that won on another kernel would load, but would not be tuned for theirs."""
        own = frame["variant"].isin([f"{self.name}_gemm", f"{self.name}_moe"])
        return frame[own & ~frame["imported"] & (frame["gpu"] != "cpu")]

    def files(self, winners: pd.DataFrame) -> dict[str, pd.DataFrame]:
        places: dict[str, dict[int, int]] = defaultdict(dict)
        rows = plain_rows(winners)
        for place, row in enumerate(rows):
            name, m = self._file_name(row), json.loads(row["options"])["m"]
            other = rows[places[name].setdefault(m, place)]
            if (other["workload"], other["gpu"]) != (row["workload"], row["gpu"]):
                raise TunerError(
                    f"{other['workload']} on {other['gpu']} and {row['workload']} on {row['gpu']} both belong at "
                    f"M={m} in {name}. Choose one with --workload or --gpu."
                )
        # Of two batch sizes that are equally near, their readers take the first in the file.
        return {name: winners.take([by_m[m] for m in sorted(by_m)]) for name, by_m in places.items()}

    def _file_name(self, row: Row) -> str:
        options, is_moe = json.loads(row["options"]), row["variant"].endswith("_moe")
        device = re.sub(r"[\s/]+", "_", row["gpu"])
        if is_moe and self.name == "vllm" and "H200" in device.split("_"):
            device = "NVIDIA_H200"
        sizes = f"E={options['e']:d},N={options['n']:d}" if is_moe else f"N={options['n']:d},K={options['k']:d}"
        kind = ""
        if options["dtype"] == "fp8_w8a8":
            kind = f",dtype=fp8_w8a8,block_shape=[{options['block_n']:d}{self.comma}{options['block_k']:d}]"
        return f"{sizes},device_name={device}{kind}.json"


VLLM, SGLANG = Package("vllm", ","), Package("sglang", ", ")


def render(winners: pd.DataFrame) -> str:
    """Every key of a config becomes a keyword of the launch, so there is no room for anything else."""
    configs = {str(json.loads(row["options"])["m"]): row["config"] for row in plain_rows(winners)}
    return json.dumps({m: {key: config[key] for key in _KEYS} for m, config in configs.items()}, indent=4) + "\n"
