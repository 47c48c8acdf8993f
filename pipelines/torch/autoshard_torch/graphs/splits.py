"""Loads as-export's split_spec in the form that torch.distributed.pipelining takes."""

from __future__ import annotations

import os
from typing import Any

import torch

from autoshard_torch._records import Record, read_export


def load_split_spec(
    source: str | os.PathLike[str] | Record, model: torch.nn.Module
) -> dict[str, Any]:
    """Returns the split_spec for `pipeline` from the output of `as-export --format split_spec`.

    `source` is that output's file, or the parsed object.
    """
    from torch.distributed.pipelining import SplitPoint

    export = read_export(source)
    if not isinstance(export, dict) or any(point != "BEGINNING" for point in export.values()):
        raise ValueError("this is not a split_spec; make one with as-export --format split_spec")
    modules = dict(model.named_modules(remove_duplicate=False))
    for name in export:
        if name not in modules:
            raise ValueError(f"the model has no module {name}; was it exported with a wrapper?")
        if type(modules[name]).forward is torch.nn.Module.forward:
            raise ValueError(f"{name} only holds other modules, so it cannot be a split point")
    return dict.fromkeys(export, SplitPoint.BEGINNING)
