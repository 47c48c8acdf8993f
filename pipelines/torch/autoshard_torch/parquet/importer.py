"""Streams Parquet files to as-import as a click log, with a table list of what they state."""

from __future__ import annotations

import bisect
import contextlib
import json
import logging
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from autoshard_torch._records import Record
from autoshard_torch.parquet import merlin

if TYPE_CHECKING:
    from autoshard_torch.parquet.columns import Column

logger = logging.getLogger(__name__)
PathLike = str | os.PathLike[str]

_CRITEO = re.compile(r"(c|cat|sparse|categorical_feature)_?\d+", re.IGNORECASE)
_NOT_A_FEATURE = re.compile(
    r"(is_)?(label|click|clicked|clk|target|y)(_?\d+)?|(i|int|dense|integer_feature)_?\d+"
    r"|(.*_)?(time|time_?stamp|ts|date)|__\w+__",  # the last is the index of pandas or Dask
    re.IGNORECASE,
)


class UsageError(ValueError):
    """The options are wrong, whatever the files hold."""


def find_as_import() -> str:
    """The wheel installs the command among the environment's scripts."""
    folders = (sysconfig.get_path("scripts"), *os.get_exec_path())
    if not (command := shutil.which("as-import", path=os.pathsep.join(folders))):
        raise FileNotFoundError("as-import is not on the PATH; reinstall autoshard_torch")
    return command


def _find_parts(path: Path) -> Iterator[Path]:
    """Descends only into partitions like day=3, since NVTabular keeps vocabularies in a folder."""
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir(), key=lambda p: re.sub(r"\d+", _pad_number, p.name)):
        if child.name[0] not in "._" and ("=" in child.name if child.is_dir() else _is_part(child)):
            yield from _find_parts(child)


def _pad_number(number: re.Match[str]) -> str:
    return number[0].zfill(20)


def _is_part(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix == ".parquet" or file.read(4) == b"PAR1"


def _heading(name: str) -> str:
    """as-import ignores the punctuation of a name, so what would break its options can go."""
    return re.sub(r'[,"\x00-\x1f]', " ", name).strip()


def _named(columns: Sequence[Column], names: Sequence[str], part: Path) -> list[Column]:
    by_name = {column.name.casefold(): column for column in columns}
    by_name |= {column.name: column for column in columns}
    chosen = []
    for name in names:
        if not (column := by_name.get(name) or by_name.get(name.casefold())):
            known = ", ".join(column.name for column in columns)
            raise ValueError(f"{part} has no column {name!r}; its columns are {known}")
        if not column.is_usable:
            raise ValueError(f"{part}: column {name} holds neither integers nor text")
        chosen.append(column)
    return chosen


def _guess_features(columns: Sequence[Column]) -> list[Column]:
    candidates = [column for column in columns if column.is_categorical]
    criteo = [column for column in columns if column.is_usable and _CRITEO.fullmatch(column.name)]
    if len(criteo) == 26:
        return criteo
    chosen = [column for column in candidates if not _NOT_A_FEATURE.fullmatch(column.name)]
    if chosen:
        logger.warning(
            "there is no Merlin schema, so %s become tables; --columns chooses others",
            ", ".join(column.name for column in chosen),
        )
    return chosen


def _table_list(columns: Sequence[Column], schema: dict[str, Record]) -> list[Record]:
    """The features of a shared table must agree, so each gets the largest value of any."""
    entries = [
        {
            **({"weighted": True} if column.is_weighted else {}),
            **({"pooling": "none"} if column.is_sequence else {}),
            **schema.get(column.name, {}),
            "name": _heading(column.name),
        }
        for column in columns
    ]
    tables: dict[str, Record] = {}
    for entry in entries:
        table = tables.setdefault(entry.get("embedding_name", entry["name"]), {})
        table |= {key: max(value, table.get(key, value)) for key, value in entry.items()}
    return [
        tables[entry.get("embedding_name", entry["name"])] | {"name": entry["name"]}
        for entry in entries
    ]


def _arguments(options: dict[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, os.PathLike | str) or not hasattr(value, "__iter__"):
            yield f"--{name}={os.fspath(value) if isinstance(value, os.PathLike) else value}"
        else:
            yield f"--{name}={','.join(map(str, value))}"


class _Stream:
    """The click log that as-import reads. It remembers which file each line came from."""

    def __init__(self, parts: Sequence[Path], columns: Sequence[Column], separator: str | None):
        self.parts, self.columns, self.separator = parts, columns, separator
        self.first_lines: list[int] = []

    def write(self, pipe: IO[bytes]) -> None:
        """Gzip's trailer marks the end, so as-import refuses a stream that broke off."""
        from autoshard_torch.parquet.columns import read_lines

        gzip = zlib.compressobj(level=0, wbits=16 + zlib.MAX_WBITS)
        # The first column keeps a row with no values from looking blank.
        header = ",".join(["(sample)", *(_heading(column.name) for column in self.columns)])
        pipe.write(gzip.compress(header.encode()))
        line = 2
        for part in self.parts:
            self.first_lines.append(line)
            for count, text in read_lines(part, self.columns, self.separator):
                pipe.write(gzip.compress(text))
                line += count
        pipe.write(gzip.flush())

    def place(self, found: re.Match[str]) -> str:
        """Turns <stdin> or <stdin>:LINE into a file and a row."""
        line = int(found[1] or 0)
        at = bisect.bisect(self.first_lines, line) - 1
        return (
            f"{self.parts[at]}: row {line - self.first_lines[at]}"
            if at >= 0
            else str(self.parts[0])
        )


def _run_as_import(stream: _Stream, options: dict[str, Any]) -> None:
    command = [find_as_import(), "-", "--delimiter=,", "--value-separator=|", *_arguments(options)]
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        child = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log)
        assert child.stdin
        try:
            with contextlib.suppress(BrokenPipeError), child.stdin:  # its message says why
                stream.write(child.stdin)
        finally:
            child.wait()
        log.seek(0)
        messages = [
            re.sub(r"<stdin>(?::(\d+))?", stream.place, line.removeprefix("as-import: ").rstrip())
            for line in log
        ]
    failure = messages.pop() if child.returncode > 0 and messages else "as-import was killed"
    for message in messages:
        is_news = re.match("wrote |replaced |kept |.* has a trace, ", message)
        logger.log(logging.INFO if is_news else logging.WARNING, message)
    if child.returncode:
        raise (UsageError if child.returncode == 2 else ValueError)(failure)


def import_parquet(
    paths: PathLike | Sequence[PathLike],
    out_dir: PathLike | None = None,
    *,
    columns: str | Sequence[str] | None = None,
    value_separator: str | None = None,
    **options: Any,
) -> None:
    """Writes a data folder from Parquet files, or from folders of them.

    The keywords are the options of as-import-parquet(1), such as `dim=128` or
    `num_embeddings_per_feature=[1000, 50]`. Warnings are logged, and a failure raises ValueError.
    """
    if not find_spec("pyarrow"):
        raise ImportError("reading Parquet needs pyarrow; install it with: pip install pyarrow")
    from autoshard_torch.parquet.columns import Column, read_batches

    if value_separator not in (None, "none") and len(str(value_separator).encode()) != 1:
        raise UsageError("--value-separator must be one character, or none")
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    parts = [part for path in given for part in _find_parts(Path(path))]
    first = next((batch for part in parts for batch in read_batches(part) if len(batch)), None)
    if first is None:
        raise ValueError(f"{', '.join(map(str, given))}: there is no Parquet file with any rows")
    found = [Column.probe(name, first[name]) for name in first.schema.names]
    options = {k: v for k, v in (options | {"out_dir": out_dir}).items() if v is not None}
    has_list = "table_configs" in options
    schema_path = None if has_list else merlin.find_schema(parts[0])
    schema = merlin.read_tables(schema_path) if schema_path else {}

    if columns is not None:
        names = (
            [name.strip() for name in columns.split(",")] if isinstance(columns, str) else columns
        )
        chosen = _named(found, names, parts[0])
        options["columns"] = [_heading(column.name) for column in chosen]
    elif has_list:  # as-import chooses among them
        chosen = [column for column in found if column.is_categorical]
    else:
        chosen = _named(found, list(schema), parts[0]) if schema else _guess_features(found)
    if not chosen:
        raise ValueError(f"{parts[0]} has no column that looks categorical; give --columns")

    has_sizes = has_list or {"num_embeddings", "num_embeddings_per_feature"} & options.keys()
    row_ids = [
        _heading(column.name)
        for column in chosen
        if column.has_integers
        and (has_sizes or column.has_row_ids or "rows" in schema.get(column.name, {}))
    ]
    options.setdefault("row_ids", "all" if len(row_ids) == len(chosen) else row_ids or "none")
    with tempfile.NamedTemporaryFile("w", suffix=".json") as table_list:
        json.dump(_table_list(chosen, schema), table_list)
        table_list.flush()
        options.setdefault("table_configs", table_list.name)
        _run_as_import(_Stream(parts, chosen, value_separator), options)
