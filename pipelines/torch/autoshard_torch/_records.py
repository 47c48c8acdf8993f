"""Helpers for records, and for reading the output of as-export."""

from __future__ import annotations

import json
import os
import platform
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, cast

Record = dict[str, Any]

# TorchRec's compute kernels that can be planned, and what records call them.
KERNELS = {name: name for name in ("fused", "dense", "fused_uvm", "fused_uvm_caching")} | {
    "quant": "fused",
    "quant_uvm": "fused_uvm",
    "quant_uvm_caching": "fused_uvm_caching",
}


def processor() -> str:
    """Returns the name of this machine's CPU, for a record's `hardware`."""
    found = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1].strip() if found else platform.machine()


def find_module(path: str | None, candidates: Collection[str]) -> str | None:
    """Returns which of the modules that have a table of some name is the one at `path`.

    A model may have been wrapped or unwrapped since it was described, so a path may have lost or
    gained a prefix.
    """
    if path in candidates:
        return path
    if len(candidates) > 1 and path is not None:
        candidates = [c for c in candidates if c.endswith(f".{path}") or path.endswith(f".{c}")]
    return next(iter(candidates)) if len(candidates) == 1 else None


def to_json(record: Record) -> str:
    """A caller's numbers may be NumPy's or PyTorch's scalars, which json does not know."""
    return json.dumps(record, separators=(",", ":"), default=lambda scalar: scalar.item())


def write_record(path: Path, record: Record) -> None:
    """Writes the file aside, and then renames it."""
    partial = path.with_name(f"{path.name}.part")
    partial.write_text(to_json(record) + "\n", encoding="utf-8")
    partial.replace(path)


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
