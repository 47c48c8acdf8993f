"""Holding a ShardingPlan to the C library's checks, for the model that will really run."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Sequence
from typing import Any

import torch

from autoshard_torch._library import ERROR_BYTES, Cap, library
from autoshard_torch._modules import dense_bytes, read_table
from autoshard_torch._optimizers import running_optimizer
from autoshard_torch._records import Record
from autoshard_torch.plan_records import plan_to_record


def _features(planned: Record, config: Any) -> list[Record]:
    """Each has its own output. If the model has other features, they share the planned ids."""
    factors, count = planned["pooling_factors"], len(config.feature_names)
    if len(factors) != count:
        factors = [sum(factors) / count] * count
    return [{"pooling_factor": factor} for factor in factors]


def _check(record: Record, caps: Sequence[Cap]) -> None:
    error = ctypes.create_string_buffer(ERROR_BYTES)
    if not library().autoshard_check_plan(
        json.dumps(record).encode(), (Cap * len(caps))(*caps), ctypes.c_int64(len(caps)), error
    ):
        raise ValueError(error.value.decode(errors="replace"))


def _add_id_shares(record: Record, export: Record) -> None:
    shares = [iter(export["tables"][t["name"]].get("id_shares", ())) for t in record["tables"]]
    for shard in record["plan"]["shards"]:
        shard["id_share"] = next(shares[shard["table"]], None)


def recount(
    export: Record,
    plan: Any,
    model: torch.nn.Module,
    local_size: int,
    sharders: Sequence[Any] | None,
    optimizer: str | None,
) -> list[str]:
    """Raises ValueError if `plan` would train wrongly or not fit. Returns what it could not check.

    The batch, the ids and the caps are the export's, and all else is the model's own.
    """
    collections = [model.get_submodule(path) for path in plan.plan]
    configs = [(module, c) for module in collections for c in module.embedding_bag_configs()]
    tables = [read_table(module, config) for module, config in configs]
    record = plan_to_record(
        plan, {"tables": tables}, ndevices=export["world_size"], devices_per_host=local_size
    )
    if "capacity_bytes" not in export:
        _check(record, [])
        return [
            "the plan states no caps, so its memory is not checked; export it again from a "
            "record that has capacity_bytes"
        ]

    unseen = []
    for table, (module, config) in zip(tables, configs, strict=True):
        planned = export["tables"][config.name]
        running = running_optimizer(module, config.name, sharders, optimizer)
        table.update(optimizer=running or planned["optimizer"], features=_features(planned, config))
        if not running:
            unseen.append(table)
    record["batch_size"] = export["batch_size"]
    # The model may be only a part of the one that was planned.
    record["dense_bytes"] = max(dense_bytes(model, collections), export["dense_bytes"])
    _add_id_shares(record, export)
    capacity = export["capacity_bytes"]
    reserve = export.get("reserve_bytes", [0] * len(capacity))
    if not len(capacity) == len(reserve) == export["world_size"]:
        raise ValueError("the plan is damaged: it must have a cap and a reserve for each rank")
    _check(record, [Cap(*pair) for pair in zip(capacity, reserve, strict=True)])
    if not unseen:
        return []
    others = f" and {len(unseen) - 1} more" if len(unseen) > 1 else ""
    return [
        f"no optimizer is attached to table {unseen[0]['name']}{others}, so memory is counted for "
        f"the plan's {unseen[0]['optimizer']}; give load_plan the sharders, or name the optimizer"
    ]
