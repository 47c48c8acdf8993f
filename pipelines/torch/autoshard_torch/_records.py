"""Helpers for writing records and for reading the output of as-export."""

from __future__ import annotations

import json
import os
import platform
import re
from pathlib import Path
from typing import Any, cast

Record = dict[str, Any]


def processor() -> str:
    """Returns the name of this machine's CPU, for a record's `hardware`."""
    found = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1].strip() if found else platform.machine()


def read_export(source: str | os.PathLike[str] | Record) -> Record:
    """Returns the object that as-export wrote. `source` is its file, or the object itself."""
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
    return cast(Record, export)  # the callers check its type
