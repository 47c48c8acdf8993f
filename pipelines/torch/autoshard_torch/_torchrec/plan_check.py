"""Runs the C library's checks on a plan that TorchRec is about to train."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Sequence

from autoshard_torch._library import ERROR_BYTES, Cap, library
from autoshard_torch._records import Record


def check_plan(record: Record, limits: Sequence[Cap] = ()) -> None:
    """Raises ValueError if the plan would train wrongly, or exceed one of the limits."""
    error = ctypes.create_string_buffer(ERROR_BYTES)
    if not library().autoshard_check_plan(
        json.dumps(record).encode(),
        (Cap * len(limits))(*limits),
        ctypes.c_int64(len(limits)),
        error,
    ):
        raise ValueError(error.value.decode(errors="replace"))
