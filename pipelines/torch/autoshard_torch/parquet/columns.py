"""Tells what a Parquet column holds, and turns it into the cells of a click log."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

BATCH_ROWS = 8192
LARGEST_ROW_ID = 2**30  # larger integers are taken for hashes or keys, as as-import does in arrays

# TorchEasyRec puts \x03 between encoded ids, \x1d between raw values and ; between the steps of a
# sequence, and may write a weight after an id.
_ID_SEPARATOR = r"[\x03\x1d;|,]"
_WEIGHT = r":[-+.\deE]+"
_ID = rf" *(-?\d+({_WEIGHT})? *)?"
_IDS = f"^{_ID}({_ID_SEPARATOR}{_ID})*$"
_REAL = r" *([-+]?\d*\.?\d*([eE][-+]?\d+)? *)?"
_REALS = f"^{_REAL}({_ID_SEPARATOR}{_REAL})*$"
_ESCAPED = b'%,"[|\0\t\r\n'  # what as-import would read as syntax; % must come first


def read_batches(part: Path, columns: Sequence[str] | None = None) -> Iterator[Any]:
    """Reads a page of each column at a time, however large the row groups are."""
    try:
        with pq.ParquetFile(part, buffer_size=1 << 16, pre_buffer=False) as file:
            if missing := [name for name in columns or () if name not in file.schema_arrow.names]:
                raise ValueError(f"{part} has no column {missing[0]!r}")
            yield from file.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{part}: {error}") from None


def _unnest(array: Any) -> tuple[Any, list[Any]]:
    """Returns the innermost values, and the offsets of the lists around them, outermost first."""
    offsets = []
    while True:
        kind = array.type
        if pa.types.is_dictionary(kind):
            array = array.dictionary_decode()
        elif pa.types.is_float16(kind):  # few of Arrow's functions take it
            array = array.cast(pa.float32())
        elif pa.types.is_map(kind):  # from ids to their weights
            offsets.append(array.offsets.cast(pa.int64()))
            array = array.keys
        elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
            offsets.append(array.offsets.cast(pa.int64()))
            array = array.values
        elif pa.types.is_fixed_size_list(kind):
            lengths = pc.list_value_length(array).cast(pa.int64()).fill_null(0)
            offsets.append(pa.concat_arrays([pa.array([0]), pc.cumulative_sum(lengths)]))
            array = array.flatten()
        else:
            return array, offsets


def _is_text(values: Any) -> bool:
    return re.search("string|binary", str(values.type)) is not None and not values.type.num_fields


def _all_match(values: Any, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(values, pattern), min_count=0).as_py())


def _any_match(values: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(values, pattern)).as_py())


def _join_ids(texts: Any) -> Any:
    return pc.replace_substring_regex(
        pc.replace_substring_regex(texts, _WEIGHT, ""), _ID_SEPARATOR, "|"
    )


def _escape(texts: Any, separators: bytes) -> Any:
    for byte in dict.fromkeys(_ESCAPED + separators):
        old = bytes([byte])
        if pc.any(pc.match_substring(texts, old)).as_py():
            texts = pc.replace_substring(
                texts, old, b"|" if old in separators else b"%%%02X" % byte
            )
    return texts


@dataclass(frozen=True)
class Column:
    """A column, as its first rows show it."""

    name: str
    is_usable: bool  # it holds integers or text, or floats that may stand for integers
    is_categorical: bool  # by its type alone
    has_integers: bool
    has_row_ids: bool  # small integers, none of them negative
    is_weighted: bool
    is_sequence: bool

    @staticmethod
    def probe(name: str, array: Any) -> Column:
        values, offsets = _unnest(array)
        is_weighted, is_sequence = pa.types.is_map(array.type), len(offsets) > 1
        is_float, is_text = pa.types.is_floating(values.type), _is_text(values)
        has_integers = is_categorical = pa.types.is_integer(values.type)
        if is_text:
            values = values.cast(pa.binary())
            has_integers = _all_match(values, _IDS) and _any_match(values, r"\d")
            has_reals = _all_match(values, _REALS) and _any_match(values, r"\.")
            is_categorical = has_integers or not has_reals
        if is_text and has_integers:
            is_weighted |= _any_match(values, ":")
            is_sequence |= _any_match(values, ";")
            ids = pc.split_pattern_regex(_join_ids(values), r"[|\s]+").flatten()
            values = ids.filter(pc.not_equal(ids, b"")).cast(pa.string()).cast(pa.float64())
        has_integers |= is_float
        least, largest = pc.min_max(values).as_py().values() if has_integers else (-1, -1)
        return Column(
            name=name,
            is_usable=has_integers or is_text,
            is_categorical=is_categorical,
            has_integers=has_integers,
            has_row_ids=not (least or 0) < 0 and not (largest or 0) >= LARGEST_ROW_ID,
            is_weighted=is_weighted,
            is_sequence=is_sequence and not is_weighted,
        )

    def cells(self, array: Any, separator: str | None) -> Any:
        """Returns each row's values, joined by |. `separator` is --value-separator."""
        values, offsets = _unnest(array)
        if pa.types.is_floating(values.type):  # pandas makes floats of integers with gaps
            values = pc.if_else(pc.is_nan(values), None, values).cast(pa.int64())
        if not _is_text(values):
            values = values.cast(pa.string()).cast(pa.binary())
        elif separator is None and self.has_integers:
            values = _escape(_join_ids(values.cast(pa.binary())), b"|")
        else:
            default = "\x03\x1d" if offsets else "\x03\x1d|"
            separators = default if separator is None else "" if separator == "none" else separator
            values = _escape(values.cast(pa.binary()), separators.encode())
        for ends in reversed(offsets):
            values = pc.binary_join(
                pa.LargeListArray.from_arrays(ends, values.fill_null(b"")), b"|"
            )
        return values.fill_null(b"")


def read_lines(
    part: Path, columns: Sequence[Column], separator: str | None
) -> Iterator[tuple[int, Any]]:
    """Yields numbers of rows, and buffers of them. Each row starts with a line end and a 0."""
    for batch in read_batches(part, [column.name for column in columns]):
        cells = []
        for column in columns:
            try:
                cells.append(column.cells(batch[column.name], separator))
            except pa.ArrowException as error:
                raise ValueError(f"{part}: column {column.name} holds no ids: {error}") from None
        lines = pc.binary_join_element_wise(b"\n0", *cells, b",")
        whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), b"")
        yield len(lines), whole[0].as_buffer()
