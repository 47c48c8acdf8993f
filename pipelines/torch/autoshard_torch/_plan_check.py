"""Runs the C library's plan checks on a ShardingPlan, for the model that will really be trained."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from autoshard_torch._library import ERROR_BYTES, Cap, library
from autoshard_torch._modules import dense_bytes, read_table
from autoshard_torch._optimizers import effective_optimizer
from autoshard_torch._records import Record
from autoshard_torch.plan_records import plan_to_record

if TYPE_CHECKING:
    from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
    from torchrec.distributed.types import ShardingPlan


def _features(planned: Record, config: EmbeddingBagConfig) -> list[Record]:
    """Returns the table's features, each of which has its own output buffer.

    If the model has a different number of features than planned, they share the planned ids evenly.
    """
    factors, count = planned["pooling_factors"], len(config.feature_names)
    if len(factors) != count:
        factors = [sum(factors) / count] * count
    return [{"pooling_factor": factor} for factor in factors]


def _check(record: Record, limits: Sequence[Cap]) -> None:
    error = ctypes.create_string_buffer(ERROR_BYTES)
    if not library().autoshard_check_plan(
        json.dumps(record).encode(),
        (Cap * len(limits))(*limits),
        ctypes.c_int64(len(limits)),
        error,
    ):
        raise ValueError(error.value.decode(errors="replace"))


def _add_id_shares(record: Record, export: Record) -> None:
    shares = [iter(export["tables"][t["name"]].get("id_shares", ())) for t in record["tables"]]
    for shard in record["plan"]["shards"]:
        shard["id_share"] = next(shares[shard["table"]], None)


def check_plan(
    export: Record,
    plan: ShardingPlan,
    model: torch.nn.Module,
    collections: Sequence[EmbeddingBagCollection],
    local_size: int,
    sharders: Sequence[Any] | None,
    optimizer: str | None,
) -> list[str]:
    """Raises ValueError if `plan` would train wrongly or exceed a memory limit.

    The batch size, the pooling factors and the limits come from the export, and everything else
    from the model. Returns warnings about what could not be checked.
    """
    configs = [(module, c) for module in collections for c in module.embedding_bag_configs()]
    tables = [read_table(module, config) for module, config in configs]
    record = plan_to_record(
        plan, {"tables": tables}, ndevices=export["world_size"], devices_per_host=local_size
    )
    if "capacity_bytes" not in export:
        _check(record, [])
        return [
            "the plan has no memory limits, so its memory is not checked; export it again from "
            "a record that has capacity_bytes"
        ]

    assumed = []
    for table, (module, config) in zip(tables, configs, strict=True):
        planned = export["tables"][config.name]
        effective = effective_optimizer(module, config.name, sharders, optimizer)
        table.update(
            optimizer=effective or planned["optimizer"], features=_features(planned, config)
        )
        if not effective:
            assumed.append(table)
    record["batch_size"] = export["batch_size"]
    # The model may be only a part of the one that was planned.
    record["dense_bytes"] = max(dense_bytes(model, collections), export["dense_bytes"])
    _add_id_shares(record, export)
    capacity = export["capacity_bytes"]
    reserve = export.get("reserve_bytes", [0] * len(capacity))
    if not len(capacity) == len(reserve) == export["world_size"]:
        raise ValueError("the plan is damaged: each rank needs a memory limit and a reserve")
    _check(record, [Cap(*pair) for pair in zip(capacity, reserve, strict=True)])
    if not assumed:
        return []
    others = f" and {len(assumed) - 1} more" if len(assumed) > 1 else ""
    return [
        f"no optimizer is attached to table {assumed[0]['name']}{others}, so memory is counted for "
        f"the plan's {assumed[0]['optimizer']}; give load_plan the sharders, or name the optimizer"
    ]
