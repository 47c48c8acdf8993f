"""Describes a TorchRec model and some of its batches as a task with a trace."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from autoshard_torch._optimizers import OPTIMIZERS, check_optimizer_name
from autoshard_torch._records import Record, write_record

if TYPE_CHECKING:
    from autoshard_torch._torchrec.modules import Table

_MAX_IDS = 2**30


def _describe_table(table: Table, knows_sharders: bool, optimizer: str | None) -> Record:
    from torchrec.distributed.planner import ParameterConstraints

    from autoshard_torch._torchrec import constraints, tables

    params = tables.fused_params(table)
    record = tables.read_table(table, params)
    if not table.is_quantized:
        record["optimizer"] = tables.effective_optimizer(table, params, knows_sharders, optimizer)
    if not record.get("optimizer", True):
        raise ValueError(
            f"table {table.name} has no optimizer attached, so its memory cannot be counted; "
            "attach one with _apply_optimizer_in_backward, pass the sharders, or give optimizer= "
            f"one of {OPTIMIZERS}"
        )
    given = ParameterConstraints()
    constraints.add_constraints(table, params, given, "cuda", {"data_parallel"}, record)
    if not constraints.restricts_types(table, params):
        record.pop("sharding_types", None)  # which would override as-plan's options
    return record


def describe(
    model: torch.nn.Module,
    batches: Any,
    folder: str | os.PathLike[str],
    *,
    batch_size: int | None = None,
    optimizer: str | None = None,
    sharders: Sequence[Any] | None = None,
    world_size: int | None = None,
) -> Record:
    """Writes FOLDER/task.jsonl and its trace, and returns the task.

    `model` may be on the meta device. `batches` are KeyedJaggedTensors or objects that hold them,
    whose samples are concatenated. `batch_size` is the global batch size, and is required.
    `optimizer` is required unless one is attached to each table with
    `_apply_optimizer_in_backward`, or the job's `sharders` are given. `world_size` tells to which
    ranks the raw ids of a managed-collision table go.
    """
    from autoshard_torch._torchrec.batches import read_batches
    from autoshard_torch._torchrec.features import Trace
    from autoshard_torch._torchrec.modules import dense_bytes, find_all_tables
    from autoshard_torch._torchrec.tables import inference_fields

    check_optimizer_name(optimizer)
    tables = find_all_tables(model, sharders)
    if optimizer and all(table.is_quantized for table in tables):
        raise ValueError("the model is quantized, so it takes no optimizer")
    records = [_describe_table(table, sharders is not None, optimizer) for table in tables]
    if batch_size is None:
        raise ValueError("give batch_size, the samples of one step over all ranks")
    for name, value in ("batch_size", batch_size), ("world_size", world_size):
        if value is not None and value < 1:
            raise ValueError(f"{name} is {value}; it must be at least 1")
    samples = read_batches(batches, batch_size // (world_size or 1), batch_size, _MAX_IDS)
    trace = Trace(samples, batch_size, world_size)
    for table, record in zip(tables, records, strict=True):
        for name in (name for name in table.feature_names if name not in samples):
            raise ValueError(f"table {table.name}, feature {name}: no batch has such a key")
        trace.add_table(table, record, [{"name": name} for name in table.feature_names])

    task: Record = {"format": 1, "kind": "tables", "task": 0, "batch_size": batch_size}
    task |= inference_fields(tables, records, is_declared=False)
    task["dense_bytes"] = dense_bytes(model, (t.module for t in tables), "inference" in task)
    folder = Path(folder).resolve()
    task |= trace.write(folder) | {"tables": records}
    write_record(folder / "task.jsonl", task)
    return task
