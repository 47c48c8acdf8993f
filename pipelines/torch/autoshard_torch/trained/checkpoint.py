"""Builds the module that a checkpoint describes, and fills in its weights."""

from __future__ import annotations

import ctypes
import os
from pathlib import Path

import torch

from autoshard_torch import _library as c
from autoshard_torch._records import Record
from autoshard_torch.trained._calls import call, open_checkpoint
from autoshard_torch.trained.mapping import IdMapping
from autoshard_torch.trained.models import DLRM, NCF


def _widths(option: str) -> list[int]:
    return [int(float(width)) for width in option.split(",")]


def _build(described: Record) -> DLRM | NCF:
    options, tables = described["options"], described["tables"]
    dropout = float(options["dropout"])
    if options["model"] == "ncf":
        rows = {table["name"]: table["rows"] for table in tables}
        return NCF(rows, options["factors"], _widths(options["layers"]), dropout)
    bottom, top = _widths(options["bottom_mlp"]), _widths(options["top_mlp"])
    return DLRM(tables, described["dense_inputs"], bottom, top, dropout)


def load_model(checkpoint: str | os.PathLike[str]) -> tuple[DLRM | NCF, IdMapping | None]:
    """Returns the model of a run's folder, or of one iteration's, and its mapping of raw values.

    The module is unsharded, in fp32, on the CPU and in evaluation mode. `model(*mapping(rows))`
    gives the scores of as-run --predictions. A run on synthetic samples has no mapping. A
    checkpoint that cannot be read raises ValueError.
    """
    path = Path(checkpoint)
    with open_checkpoint(path) as (handle, described):
        with torch.device("meta"):
            model = _build(described)
        weights = {
            name: torch.empty(meta.shape, dtype=torch.float32, device="cpu")
            for name, meta in model.state_dict().items()
        }
        for name, tensor in weights.items():
            shape = map(ctypes.c_int64, (*tensor.shape, 1)[:2])
            values = ctypes.c_void_p(tensor.data_ptr())
            call(c.library().autoshard_checkpoint_read, handle, name.encode(), *shape, values)
    model.load_state_dict(weights, assign=True)
    return model.eval(), IdMapping(path) if described["has_mapping"] else None
