"""Saves and loads checkpoints, one file per rank: residuals differ, and hosts may share no disk."""

from __future__ import annotations

import fcntl
import io
import os
import pickle
import time
import zipfile
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from autoshard_torch.resnet.distributed import all_gather

FORMAT = 1
MIN_SECONDS, SECONDS_PER_SECOND_SAVING = 60, 20  # so that saving takes under 5% of the time


class Timer:
    """Says when the next checkpoint is due: `seconds` after the last, or by default as as-run."""

    def __init__(self, seconds: float | None):
        self._seconds = seconds
        self.restart(0)

    def restart(self, seconds_saving: float) -> None:
        default = max(MIN_SECONDS, SECONDS_PER_SECOND_SAVING * seconds_saving)
        self._due = time.monotonic() + (default if self._seconds is None else self._seconds)

    def is_due(self) -> bool:
        return time.monotonic() >= self._due


def new_folder(name: str) -> str:
    """Creates runs/NAME, or NAME-2 and so on if that is taken, and returns it on every rank."""
    folder = None
    for attempt in count(1) if dist.get_rank() == 0 else ():
        folder = Path("runs", name if attempt == 1 else f"{name}-{attempt}")
        folder.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return str(all_gather(folder)[0])


def _lock(folder: Path) -> None:
    """Keeps other runs out until this process ends, if the file system has locks."""
    try:
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ValueError(f"another run is saving in {folder}; name another --train_dir") from None
    except OSError:
        pass


def _path(folder: str) -> Path:
    return Path(folder, f"rank_{dist.get_rank():02}.pt")


def _verify(path: Path) -> None:
    """Checks the archive's CRCs, which torch.load ignores. A file saved without them has zeros."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for entry in (entry for entry in archive.infolist() if entry.CRC):
                try:
                    archive.read(entry)
                except zipfile.BadZipFile:
                    raise ValueError(f"{path}: its record {entry.filename} is damaged") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        _verify(path)
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except (
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        KeyError,
        IndexError,
    ):
        saved = None
    if not isinstance(saved, dict):
        raise ValueError(f"{path}: it is not a dictionary that torch.save wrote")
    return saved


def save(folder: str, setup: dict[str, Any], state: dict[str, Any]) -> None:
    """Writes this rank's file. No rank replaces its old file until all have written a new one."""
    partial = _path(folder).with_suffix(".partial")
    serialized = io.BytesIO()  # torch.save would hide why a write to a file failed
    torch.save({"format": FORMAT, "setup": setup, "rank": dist.get_rank(), **state}, serialized)
    try:
        with partial.open("wb") as file:
            file.write(serialized.getbuffer())
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(partial)) from None
    dist.barrier()
    _commit(_path(folder))


def _commit(path: Path) -> None:
    """Gives the partial file its name, and keeps the old file as well if it can be linked."""
    previous = path.with_suffix(".previous")
    previous.unlink(missing_ok=True)
    with suppress(OSError):
        os.link(path, previous)
    path.with_suffix(".partial").replace(path)


def _read_own(path: Path) -> dict[str, Any]:
    try:
        saved = _read(path)
    except ValueError as error:
        advice = "restore it from a copy"
        if path.with_suffix(".previous").exists():
            advice += ", or go back one checkpoint by renaming every rank's .previous file to .pt"
        raise ValueError(f"{error}; {advice}") from None
    if saved.get("format") != FORMAT:
        raise ValueError(f"{path}: it is not a checkpoint of format {FORMAT}")
    if saved.get("rank", dist.get_rank()) != dist.get_rank():
        raise ValueError(f"{path} belongs to rank {saved['rank']}, not to rank {dist.get_rank()}")
    return saved


def _step(saved: dict[str, Any] | None) -> int:
    return int(saved["progress"]["iteration"]) if saved else 0


def _finish_commit(path: Path, saved: dict[str, Any] | None) -> dict[str, Any] | None:
    """Catches up with the other ranks, if the run was killed between their renames and this one."""
    newest, partial = max(all_gather(_step(saved))), path.with_suffix(".partial")
    if _step(saved) < newest and partial.exists() and _step(new := _read_own(partial)) == newest:
        _commit(path)
        return new
    return saved


def load(folder: str, setup: dict[str, Any]) -> dict[str, Any] | None:
    """Returns this rank's state, or None if there is no checkpoint. Its `setup` must match."""
    path = _path(folder)
    path.parent.mkdir(parents=True, exist_ok=True)
    if dist.get_rank() == 0:
        _lock(path.parent)
    saved = _read_own(path) if path.exists() else None
    for key, value in setup.items():
        if saved and saved["setup"][key] != value:
            raise ValueError(
                f"{path}: its run has {key} {saved['setup'][key]}, not {value}; "
                "name another --train_dir"
            )
    saved = _finish_commit(path, saved)
    iterations = all_gather(_step(saved))
    if len(set(iterations)) > 1:
        raise ValueError(f"{folder}: the ranks' checkpoints are from different steps: {iterations}")
    if saved and len(set(names := all_gather(saved["progress"]["name"]))) > 1:
        raise ValueError(f"{folder}: the ranks' checkpoints are from different runs: {names}")
    return saved


def load_weights(model: torch.nn.Module, path: Path) -> None:
    saved = _read(path)
    weights = saved.get("model", saved.get("state_dict", saved))
    try:
        model.load_state_dict({name.removeprefix("module."): x for name, x in weights.items()})
    except (RuntimeError, AttributeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise ValueError(f"{path}: its weights do not match this model: {cause}") from None
