"""Puts exported text in place, whole or not at all."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tuner.errors import TunerError
from tuner.store.files import replacing

_LONGEST_PART = 48


def name_for(names: Sequence[str]) -> str:
    """A file name that is safe anywhere. The digest tells apart names that are equal once they are made safe."""
    parts = [re.sub(r"[^A-Za-z0-9]+", "_", name)[:_LONGEST_PART].strip("_") for name in names]
    digest = hashlib.sha256(json.dumps(list(names)).encode()).hexdigest()[:8]
    return "-".join([*filter(None, parts), digest]) + ".json"


def write(texts: Mapping[Path, str]) -> None:
    """No file is replaced until all are written."""
    with ExitStack() as drafts:
        for out, text in texts.items():
            drafts.enter_context(writing_to(out))
            if out.exists() and not out.is_file():
                raise TunerError(f"Cannot write {out}: it is a folder or a device. Name a file.")
            # A link stays a link, and what it points to is replaced.
            target = out.resolve()
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = drafts.enter_context(replacing(target))
            draft.write_text(text, encoding="utf-8", newline="")
            if target.exists():
                shutil.copymode(target, draft)


@contextmanager
def writing_to(out: Path) -> Iterator[None]:
    """Turns the file system's errors into a message that names `out`."""
    try:
        yield
    except OSError as error:
        raise TunerError(
            f"Cannot write {out}: {error.strerror}. Name a file in a folder that can be written and has free space."
        ) from error
