"""Describes a TorchRec model and some of its batches as a task with a trace."""

from __future__ import annotations

import ctypes
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from autoshard_torch._library import ERROR_BYTES, Ids, Statistics, library
from autoshard_torch._modules import dense_bytes, find_collections, read_table
from autoshard_torch._optimizers import OPTIMIZERS, check_optimizer_name, effective_optimizer
from autoshard_torch._records import Record

if TYPE_CHECKING:
    from torchrec import EmbeddingBagCollection, EmbeddingBagConfig

Bags = tuple[torch.Tensor, torch.Tensor]  # offsets and ids


def _describe_table(
    collection: EmbeddingBagCollection, config: EmbeddingBagConfig, optimizer: str | None
) -> Record:
    optimizer = effective_optimizer(collection, config.name, None, optimizer)
    if not optimizer:
        raise ValueError(
            f"table {config.name} has no optimizer attached, so its memory cannot be counted; "
            f"attach one with _apply_optimizer_in_backward, or give optimizer= one of {OPTIMIZERS}"
        )
    features = [{"name": name} for name in config.feature_names]
    return read_table(collection, config) | {"optimizer": optimizer, "features": features}


def _concatenate(batches: Sequence[dict[str, Any]], feature: str, table: Record) -> Bags:
    place = f"table {table['name']}, feature {feature}"
    for number, batch in enumerate(batches):
        if feature not in batch:
            raise ValueError(f"{place}: batch {number} has no such key")
    lengths = torch.cat([batch[feature].lengths().cpu().long() for batch in batches])
    ids = torch.cat([batch[feature].values().cpu().long() for batch in batches])
    out_of_range = ids[(ids < 0) | (ids >= min(table["rows"], 2**32))]
    if len(out_of_range) > 0:
        raise ValueError(f"{place}: id {int(out_of_range[0])} is outside its {table['rows']} rows")
    if len(ids) >= 2**31:
        raise ValueError(f"{place}: there are over 2^31 ids; give fewer batches")
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    return offsets.to(torch.int32), ids.to(torch.int32)  # ids from 2^31 keep their bits


def _write_trace(folder: Path, features: Sequence[Bags]) -> tuple[Sequence[Statistics], str]:
    given = (Ids * len(features))(
        *(
            Ids(len(offsets) - 1, len(ids), offsets.data_ptr(), ids.data_ptr())
            for offsets, ids in features
        )
    )
    statistics = (Statistics * len(features))()
    fingerprint, error = ctypes.create_string_buffer(17), ctypes.create_string_buffer(ERROR_BYTES)
    if not library().autoshard_write_trace(
        os.fsencode(folder), given, ctypes.c_int64(len(features)), statistics, fingerprint, error
    ):
        raise OSError(error.value.decode(errors="replace"))
    return list(statistics), fingerprint.value.decode()


def describe(
    model: torch.nn.Module,
    batches: Iterable[Any],
    folder: str | os.PathLike[str],
    *,
    batch_size: int | None = None,
    optimizer: str | None = None,
) -> Record:
    """Writes FOLDER/task.jsonl and its trace, and returns the task.

    `model` is an EmbeddingBagCollection or contains some, and may be on the meta device. `batches`
    are KeyedJaggedTensors, whose samples are concatenated. `batch_size` is the global batch size,
    and is required. `optimizer` is required unless one is attached to each table with
    `_apply_optimizer_in_backward`.
    """
    folder = Path(folder).resolve()
    if (folder / "table_configs.json").exists():
        raise FileExistsError(f"{folder} is a data folder, whose trace would be lost; name another")
    check_optimizer_name(optimizer)
    collections = find_collections(model)
    tables = [
        _describe_table(collection, config, optimizer)
        for collection in collections.values()
        for config in collection.embedding_bag_configs()
    ]
    given = [batches] if hasattr(batches, "to_dict") else list(batches)
    if not given or not all(hasattr(batch, "to_dict") for batch in given):
        raise ValueError("batches must be one or more KeyedJaggedTensors")
    keyed = [batch.to_dict() for batch in given]
    features = [(feature, table) for table in tables for feature in table["features"]]
    bags = [_concatenate(keyed, feature["name"], table) for feature, table in features]
    counts = sorted({len(offsets) - 1 for offsets, _ in bags})
    if len(counts) > 1 or counts[0] == 0:
        raise ValueError(f"the features have {counts} samples; they need one nonzero count")
    if batch_size is None:
        raise ValueError("give batch_size, the samples of one step over all ranks")
    if batch_size < 1:
        raise ValueError(f"batch_size is {batch_size}; it must be at least 1")

    statistics, fingerprint = _write_trace(folder, bags)
    for number, ((feature, _), own) in enumerate(zip(features, statistics, strict=True)):
        feature.update(id=number, pooling_factor=own.pooling_factor, bins=list(own.bins))
    task = {
        "format": 1,
        "kind": "tables",
        "task": 0,
        "batch_size": batch_size,
        "bins_batch_size": counts[0],
        "dense_bytes": dense_bytes(model, collections.values()),
        "data_dir": str(folder),
        "trace_fingerprint": fingerprint,
        "tables": tables,
    }
    partial = folder / "task.jsonl.part"
    partial.write_text(json.dumps(task, separators=(",", ":")) + "\n", encoding="utf-8")
    partial.replace(folder / "task.jsonl")
    return task
