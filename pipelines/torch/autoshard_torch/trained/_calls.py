"""Calls the C library's readers of checkpoints."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from autoshard_torch import _library as c
from autoshard_torch._records import Record


def call(function: Any, *arguments: object) -> Any:
    """Calls a function whose last argument is for its error, and raises that as ValueError."""
    error = ctypes.create_string_buffer(c.ERROR_BYTES)
    if not (result := function(*arguments, error)):
        raise ValueError(error.value.decode(errors="replace"))
    return result


@contextlib.contextmanager
def open_checkpoint(path: Path) -> Iterator[tuple[ctypes.c_void_p, Record]]:
    """Yields the checkpoint's handle and its description."""
    library = c.library()
    handle = ctypes.c_void_p(call(library.autoshard_checkpoint_open, os.fsencode(path)))
    try:
        yield handle, json.loads(library.autoshard_checkpoint_describe(handle))
    finally:
        library.autoshard_checkpoint_close(handle)
