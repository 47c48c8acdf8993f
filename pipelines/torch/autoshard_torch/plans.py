"""Loads the output of as-export as a ShardingPlan, and refuses plans that are unsafe to train."""

from __future__ import annotations

import operator
import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from autoshard_torch._library import Cap
from autoshard_torch._optimizers import check_optimizer_name
from autoshard_torch._records import Record, read_export

if TYPE_CHECKING:
    from torchrec.distributed import DistributedModelParallel
    from torchrec.distributed.types import ShardingPlan

    from autoshard_torch._torchrec.modules import Table


def _as_record(
    export: Record, tables: Sequence[Table], knows_sharders: bool, named: str | None
) -> tuple[Record, list[str]]:
    """Returns the record of the model under the plan, and warnings about what was assumed."""
    from autoshard_torch._torchrec import collisions, exports, job
    from autoshard_torch._torchrec.tables import effective_optimizer, fused_params

    job.check_world_size(export)
    local_size, entries = job.real_local_size(export), exports.match_tables(export, tables)
    device, records, shards, assumed = job.device_type(export), [], [], []
    for position, (table, entry) in enumerate(zip(tables, entries, strict=True)):
        collisions.check_buckets(table, export["world_size"])
        params, optimizer = fused_params(table), None
        if "capacity_bytes" in export and not table.is_quantized:
            optimizer = effective_optimizer(table, params, knows_sharders, named)
            if export.get("inference") and optimizer in (None, "sgd"):
                optimizer = None
            elif not optimizer:
                assumed.append((table.name, optimizer := entry["optimizer"]))
        record, own = exports.read_entry(
            table, params, optimizer, entry, export, local_size, device
        )
        records.append(record)
        shards += [shard | {"table": position} for shard in own]
    plan = {
        "ndevices": export["world_size"],
        "sharding": [entry["sharding_type"] for entry in entries],
        "shards": shards,
        "topology": {"devices_per_host": local_size},
        "host_capacity_bytes": export.get("host_capacity_bytes"),
    }
    is_inference = export.get("inference") or any(table.is_quantized for table in tables)
    messages = job.group_warnings(export)
    if assumed:
        others = f" and {len(assumed) - 1} more" if len(assumed) > 1 else ""
        messages.append(
            f"no optimizer is attached to table {assumed[0][0]}{others}, so memory is counted for "
            f"the plan's {assumed[0][1]}; give load_plan the sharders, or name the optimizer"
        )
    task = {"device": device, "inference": bool(is_inference), "tables": records}
    return task | {"plan": plan}, messages


def _check(export: Record, record: Record, dense_bytes: int) -> list[str]:
    from autoshard_torch._torchrec.plan_check import check_plan

    if "capacity_bytes" not in export:
        check_plan(record)
        return [
            "the plan has no memory limits, so its memory is not checked; export it again from "
            "a record that has capacity_bytes"
        ]
    capacity = export["capacity_bytes"]
    reserve = export.get("reserve_bytes", [0] * len(capacity))
    if not len(capacity) == len(reserve) == export["world_size"]:
        raise ValueError("the plan is damaged: each rank needs a memory limit and a reserve")
    step = {
        "batch_size": operator.index(export["batch_size"]),
        "input_bytes": export.get("input_bytes"),
        # The model may be only a part of the one that was planned.
        "dense_bytes": max(dense_bytes, export["dense_bytes"]),
    }
    check_plan(record | step, [Cap(*pair) for pair in zip(capacity, reserve, strict=True)])
    return []


def load_plan(
    source: str | os.PathLike[str] | Record,
    model: torch.nn.Module,
    *,
    sharders: Sequence[Any] | None = None,
    optimizer: str | None = None,
) -> ShardingPlan:
    """Returns the ShardingPlan for `model` from the output of `as-export --format torchrec`.

    `source` is that output's file, or the parsed object. The plan must have exactly the model's
    tables, match the job's ranks and hosts, and fit its memory limits with the tables' real
    precision and optimizer. If that optimizer is not attached to the tables, pass the `sharders`
    that DistributedModelParallel will get, or name it in `optimizer`. Without them, the modules are
    found with TorchRec's default sharders.
    """
    from autoshard_torch._torchrec.modules import dense_bytes, find_all_tables
    from autoshard_torch._torchrec.shardings import replica_warnings, sharding_plan

    export = read_export(source)
    if not isinstance(export, dict) or export.get("kind") != "torchrec_plan":
        raise ValueError("this is not a torchrec_plan; pass it through as-export --format torchrec")
    if export.get("format", 1) != 1:
        raise ValueError(f"the plan has format {export['format']!r}, and this version reads 1")
    check_optimizer_name(optimizer)
    tables = find_all_tables(model, sharders)
    try:
        record, messages = _as_record(export, tables, sharders is not None, optimizer)
        dense = dense_bytes(model, (table.module for table in tables), record["inference"])
        messages += _check(export, record, dense)
        plan = sharding_plan(tables, record["plan"], lambda shard: shard["placement"], {})
    except (KeyError, TypeError, IndexError, AttributeError, ZeroDivisionError) as error:
        raise ValueError(f"the plan is damaged: {error!r}") from error
    for message in messages + replica_warnings(model, plan):
        warnings.warn(message, stacklevel=2)
    return plan


def replicated_parameters(sharded: DistributedModelParallel) -> dict[str, torch.nn.Parameter]:
    """Returns the data-parallel tables' parameters by name, to pass to the dense optimizer."""
    from torchrec.distributed import DistributedModelParallel

    from autoshard_torch._torchrec.shardings import replicas

    if not isinstance(sharded, DistributedModelParallel):
        raise ValueError(
            f"this {type(sharded).__name__} is not a DistributedModelParallel; sharding replaces "
            "the tables' parameters, so shard it first"
        )
    return replicas(sharded, sharded.plan)
