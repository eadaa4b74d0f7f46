"""The name of a file that holds one workload on one gpu."""

import hashlib
import json
import re
from collections.abc import Sequence

_LONGEST_PART = 48


def name_for(names: Sequence[str]) -> str:
    """A file name that is safe anywhere. The digest tells apart names that are equal once they are made safe."""
    parts = [re.sub(r"[^A-Za-z0-9]+", "_", name)[:_LONGEST_PART].strip("_") for name in names]
    digest = hashlib.sha256(json.dumps(list(names)).encode()).hexdigest()[:8]
    return "-".join([*filter(None, parts), digest]) + ".json"
