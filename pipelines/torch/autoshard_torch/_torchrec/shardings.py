"""Converts a record's plan to a ShardingPlan.

TorchRec's own constructors round widths and drop ranks, so each ParameterSharding is built here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy

import torch
from torchrec.distributed.planner.types import ParameterConstraints
from torchrec.distributed.types import (
    CacheParams,
    EmbeddingModuleShardingPlan,
    EnumerableShardingSpec,
    ParameterSharding,
    ShardingPlan,
    ShardMetadata,
)

from autoshard_torch._records import Record
from autoshard_torch._torchrec.modules import Table
from autoshard_torch._torchrec.tables import KERNEL_SETTINGS
from autoshard_torch.plan_records import table_shardings


def _spec(
    table: Table, shards: list[Record], place: Callable[[Record], str]
) -> EnumerableShardingSpec:
    """TorchRec changes shards and placements in place, so no two tables may share them."""
    metadata = []
    for shard in shards:
        (top, bottom), (left, right) = shard["rows"], shard["cols"]
        width = table.weight.shape[1] if right - left == table.dim else right - left
        metadata.append(ShardMetadata([top, left], [bottom - top, width], place(shard)))
    return EnumerableShardingSpec(metadata)


def _parameter_sharding(
    table: Table,
    kind: str,
    shards: list[Record],
    place: Callable[[Record], str],
    given: ParameterConstraints | None,
) -> ParameterSharding:
    ranks = [shard["device"] for shard in shards]
    settings = {key: copy(getattr(given, key)) for key in KERNEL_SETTINGS} if given else {}
    if kind == "data_parallel":
        return ParameterSharding(kind, "dense", ranks, **settings)
    kernel = shards[0].get("compute_kernel", "fused")
    if kernel == "fused_uvm_caching":
        settings["cache_params"] = settings.get("cache_params") or CacheParams()
        settings["cache_params"].load_factor = shards[0]["cache_load_factor"]
    if table.is_quantized:
        kernel = kernel.replace("fused", "quant")
    return ParameterSharding(kind, kernel, ranks, _spec(table, shards, place), **settings)


def sharding_plan(
    tables: Sequence[Table],
    plan: Record,
    place: Callable[[Record], str],
    constraints: Mapping[str, ParameterConstraints],
) -> ShardingPlan:
    """`place` returns a shard's placement. A module gets an equal plan under each of its paths."""
    shards: list[list[Record]] = [[] for _ in tables]
    for shard in plan["shards"]:
        shards[shard["table"]].append(shard)
    modules = {path: EmbeddingModuleShardingPlan() for table in tables for path in table.paths}
    for table, kind, own in zip(tables, plan["sharding"], shards, strict=True):
        if kind == "grid_shard":  # TorchRec lists one column block after another
            own.sort(key=lambda shard: (shard["cols"], shard["device"]))
        for path in table.paths:
            given = constraints.get(table.name)
            modules[path][table.name] = _parameter_sharding(table, kind, own, place, given)
    return ShardingPlan(dict(modules))


def replicas(model: torch.nn.Module, plan: ShardingPlan) -> dict[str, torch.nn.Parameter]:
    """Returns the parameters of the data-parallel tables by name, before or after sharding."""
    paths: dict[str, list[str]] = {}
    for path, name, sharding in table_shardings(plan):
        if sharding.sharding_type == "data_parallel":
            paths.setdefault(name, []).append(f"{path}." if path else "")
    return {
        name: parameter
        for name, parameter in (model.named_parameters() if paths else ())
        if name.endswith("weight")
        and any(name.startswith(tuple(paths.get(part, ()))) for part in name.split(".")[-2:])
    }


def replica_warnings(model: torch.nn.Module, plan: ShardingPlan) -> list[str]:
    if not (names := replicas(model, plan)):
        return []
    return [
        "TorchRec fuses no optimizer into a replicated table, so these learn only if the dense "
        f"optimizer takes them: {', '.join(names)}; autoshard_torch.replicated_parameters "
        "returns them from the sharded model"
    ]
