"""What the package's records and exports have in common."""

from __future__ import annotations

import json
import os
import platform
import re
from pathlib import Path
from typing import Any

Record = dict[str, Any]


def processor() -> str:
    """This machine's CPU, as a record's hardware."""
    found = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1].strip() if found else platform.machine()


def read_export(source: str | os.PathLike[str] | Record) -> Record:
    """What as-export wrote: its file, or its object."""
    if isinstance(source, dict):
        return source
    data = Path(source).read_bytes()
    try:
        text = data.decode(json.detect_encoding(data)).strip()
        export, end = json.JSONDecoder().raw_decode(text)
    except ValueError as error:
        raise ValueError(f"{source} holds no plan from as-export: {error}") from None
    if end < len(text):
        raise ValueError(f"{source} holds more than one plan; export just one")
    return export  # type: ignore[no-any-return]
