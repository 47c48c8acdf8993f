"""Reads the tables from a Merlin schema, which is a Schema message of TensorFlow Metadata."""

from __future__ import annotations

import codecs
import json
import re
import struct
from pathlib import Path
from typing import Any

from autoshard_torch._records import Record

_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|#.*|[{}]|[^\s{}:,;"'#]+""")
_REPEATED = ("feature", "tag", "extra_metadata")
# The entry "dimension" of a serialized google.protobuf.Struct, and its double.
_DIMENSION = re.compile(rb"\n\tdimension\x12\t\x11(.{8})", re.DOTALL)


def find_schema(part: Path) -> Path | None:
    """Looks where merlin.io.Dataset does: beside the file, and in the folder above."""
    folders = (part.parent, part.absolute().parent.parent)
    names = (".merlin/schema.json", "schema.pbtxt")
    paths = (folder / name for folder in folders for name in names)
    return next((path for path in paths if path.is_file()), None)


def _parse_text_format(text: str) -> Record:
    """Parses protobuf's text format. Scalars stay strings, and the bytes of an Any are Latin-1."""
    open_messages: list[Record] = [{}]
    tokens = (token for token in _TOKEN.findall(text) if token[0] != "#")
    for key in tokens:
        if key == "}" and len(open_messages) > 1:
            open_messages.pop()
            continue
        token, message = next(tokens, "}"), open_messages[-1]
        value: Any = token
        if token == "}":
            raise ValueError(f"{key} has no value")
        if token == "{":
            open_messages.append(value := {})
        elif token[0] in "\"'":
            value = codecs.decode(token[1:-1].encode(), "unicode_escape")
            value = value if key == "value" else value.encode("latin-1").decode()
        message[key] = [*message.get(key, []), value] if key in _REPEATED else value
    if len(open_messages) > 1:
        raise ValueError("a brace is never closed")
    return open_messages[0]


def _field(message: Record, name: str, default: Any) -> Any:
    """JSON has the fields' names in camel case."""
    camel = re.sub("_(.)", lambda found: found[1].upper(), name)
    return message.get(name, message.get(camel, default))


def _suggested_dim(annotation: Record) -> int | None:
    """NVTabular's suggestion, rounded up to the multiple of 4 that FBGEMM needs."""
    for extra in _field(annotation, "extra_metadata", []):
        dim = extra.get("embedding_sizes", {}).get("dimension")
        if found := _DIMENSION.search(str(extra.get("value")).encode("latin-1", "replace")):
            [dim] = struct.unpack("<d", found[1])
        if dim:
            return -(-int(dim) // 4) * 4
    return None


def _table(feature: Record) -> Record | None:
    annotation, domain = feature.get("annotation", {}), _field(feature, "int_domain", {})
    tags = annotation.get("tag", [])
    is_categorical = "categorical" in tags or _field(domain, "is_categorical", "") in (True, "true")
    if not is_categorical or "target" in tags:
        return None
    table = {"name": feature["name"], "dim": _suggested_dim(annotation)}
    if "sequence" in tags:
        table["pooling"] = "none"
    if "max" in domain:  # Merlin Models makes one table of this size for each domain
        table |= {"rows": int(domain["max"]) + 1, "embedding_name": domain.get("name")}
    return {key: value for key, value in table.items() if value}


def read_tables(path: Path) -> dict[str, Record]:
    """Returns an entry of a table list for each categorical feature that is not a target."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        schema = json.loads(text) if path.suffix == ".json" else _parse_text_format(text)
        return {table["name"]: table for table in map(_table, schema["feature"]) if table}
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"{path} is not a Merlin schema ({error!r}); fix or move it") from None
