"""Writes Python values as the cells of a file, for the C library to parse and look up."""

from __future__ import annotations

import ctypes
import functools
import itertools
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from autoshard_torch import _library as c
from autoshard_torch.trained._calls import call, open_checkpoint


def _plain(value: Any) -> Any:
    """Unwraps NumPy and PyTorch. A column of integers with gaps often arrives as floats."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, (list, tuple)):
        return [item for item in map(_plain, value) if item is not None]
    if isinstance(value, float):
        return None if value != value else int(value) if value.is_integer() else value
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def _cells(name: str, values: Any) -> tuple[int, bytes]:
    """Returns the number of values, and their texts, each ending with a NUL."""
    values = values.to_pylist() if hasattr(values, "to_pylist") else values
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, (str, bytes)) or not isinstance(values, Iterable):
        raise TypeError(f"column {name} is one value; give a sequence, with one for each row")
    texts = ["" if v is None else str(v).strip(" \t") for v in map(_plain, values)]
    cells = "\0".join([*texts, ""]).encode(errors="surrogateescape")
    if cells.count(0) != len(texts):
        raise ValueError(f"column {name} has a value with a NUL character")
    return len(texts), cells


def _column(data: Any, name: str) -> Any:
    try:
        return [row[name] for row in data] if isinstance(data, list) else data[name]
    except KeyError:
        raise ValueError(f"the data has no column {name!r}") from None


class IdMapping:
    """Turns raw values into a model's arguments, by the rules that its training followed.

    `dense_columns` and `columns` name what it reads. For NCF those are "user" and "item". A pickled
    mapping holds only the checkpoint's path.
    """

    def __init__(self, checkpoint: Path):
        library = c.library()
        self._path = checkpoint.resolve()
        with open_checkpoint(checkpoint) as (handle, described):
            self._handle = ctypes.c_void_p(call(library.autoshard_mapping_open, handle))
        weakref.finalize(self, library.autoshard_mapping_close, self._handle)
        self._is_ncf = described["options"]["model"] == "ncf"
        names = self._texts(library.autoshard_mapping_column)
        self.dense_columns = names[: described["dense_inputs"]]
        self.columns = names[described["dense_inputs"] :]

    def __reduce__(self) -> tuple[type[IdMapping], tuple[Path]]:
        return IdMapping, (self._path,)

    def _texts(self, function: Any, *arguments: object) -> list[str]:
        """Calls a function with 0, 1, 2 and so on, until it returns NULL."""
        texts = (function(self._handle, *arguments, ctypes.c_int64(i)) for i in itertools.count())
        return [text.decode(errors="surrogateescape") for text in iter(texts.__next__, None)]

    def _ids(self, feature: int) -> list[str]:
        ids = self._texts(c.library().autoshard_mapping_id, ctypes.c_int64(feature))
        if not ids or not all(ids):
            raise ValueError(f"{self._path} does not record the ids of users and items")
        return ids

    @functools.cached_property
    def users(self) -> list[str]:
        """NCF's original user ids, by row."""
        return self._ids(0)

    @functools.cached_property
    def items(self) -> list[str]:
        """NCF's original item ids, by row."""
        return self._ids(1)

    def __call__(self, data: Any) -> tuple[Any, ...]:
        """Takes columns by name, such as a dict or a DataFrame, or an iterable of rows as dicts.

        Returns (dense, offsets, ids) for DLRM, and (users, items) for NCF. A value is text as in a
        file, a number, None or NaN for an empty cell, or a list for a cell with several values.
        """
        if isinstance(data, tuple) or not hasattr(data, "__getitem__"):
            data = list(data)
        names = self.dense_columns + self.columns
        lengths, columns = zip(*(_cells(name, _column(data, name)) for name in names), strict=True)
        if len(set(lengths)) > 1:
            raise ValueError(
                f"the columns differ in length: {dict(zip(names, lengths, strict=True))}"
            )

        samples, ndense = lengths[0], len(self.dense_columns)
        dense = torch.empty(samples, ndense, dtype=torch.float32, device="cpu")
        words = functools.partial(torch.empty, dtype=torch.int32, device="cpu")
        bags = [(words(samples + 1), words(len(cells))) for cells in columns[ndense:]]
        call(
            c.library().autoshard_mapping_apply,
            self._handle,
            (ctypes.c_char_p * len(columns))(*columns),
            ctypes.c_int64(samples),
            ctypes.c_void_p(dense.data_ptr()),
            (c.Bags * len(bags))(*(c.Bags(o.data_ptr(), i.data_ptr()) for o, i in bags)),
        )
        offsets = [o.long() & 0xFFFFFFFF for o, _ in bags]
        ids = [i[: o[-1]].long() & 0xFFFFFFFF for o, (_, i) in zip(offsets, bags, strict=True)]
        if not self._is_ncf:
            return dense, offsets, ids
        return tuple(
            i.new_full((samples,), -1).masked_scatter(o.diff() > 0, i)
            for o, i in zip(offsets, ids, strict=True)
        )
