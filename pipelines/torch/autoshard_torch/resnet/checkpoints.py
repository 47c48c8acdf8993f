"""Saves and loads checkpoints, one file per rank: residuals differ, and hosts may share no disk."""

from __future__ import annotations

import io
import os
import pickle
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from autoshard_torch.resnet.distributed import all_gather

FORMAT = 1


def _path(folder: str) -> Path:
    return Path(folder, f"rank_{dist.get_rank():02}.pt")


def _read(path: Path) -> dict[str, Any]:
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError):
        saved = None
    if not isinstance(saved, dict):
        raise ValueError(f"{path}: it is not a dictionary that torch.save wrote")
    return saved


def save(folder: str, setup: dict[str, Any], state: dict[str, Any]) -> None:
    """Writes this rank's file. No rank replaces its old file until all have written a new one."""
    partial = _path(folder).with_suffix(".partial")
    serialized = io.BytesIO()  # torch.save would hide why a write to a file failed
    torch.save({"format": FORMAT, "setup": setup, **state}, serialized)
    try:
        with partial.open("wb") as file:
            file.write(serialized.getbuffer())
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(partial)) from None
    dist.barrier()
    partial.replace(_path(folder))


def load(folder: str, setup: dict[str, Any]) -> dict[str, Any] | None:
    """Returns this rank's state, or None if there is no checkpoint. Its `setup` must match."""
    path = _path(folder)
    path.parent.mkdir(parents=True, exist_ok=True)
    saved = _read(path) if path.exists() else None
    if saved is not None and saved.get("format") != FORMAT:
        raise ValueError(f"{path}: it is not a checkpoint of format {FORMAT}")
    for key, value in setup.items():
        if saved and saved["setup"][key] != value:
            raise ValueError(
                f"{path}: its run has {key} {saved['setup'][key]}, not {value}; "
                "name another --train_dir"
            )
    iterations = all_gather(saved["progress"]["iteration"] if saved else 0)
    if len(set(iterations)) > 1:
        raise ValueError(f"{folder}: the ranks' checkpoints are from different steps: {iterations}")
    return saved


def load_weights(model: torch.nn.Module, path: Path) -> None:
    saved = _read(path)
    weights = saved.get("model", saved.get("state_dict", saved))
    try:
        model.load_state_dict({name.removeprefix("module."): x for name, x in weights.items()})
    except (RuntimeError, AttributeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise ValueError(f"{path}: its weights do not match this model: {cause}") from None
