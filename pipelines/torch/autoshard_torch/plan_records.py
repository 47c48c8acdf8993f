"""Converts a ShardingPlan from TorchRec's planner to a record."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

from autoshard_torch._records import Record

if TYPE_CHECKING:
    from torchrec.distributed.types import (
        EmbeddingModuleShardingPlan,
        EnumerableShardingSpec,
        ParameterSharding,
        ShardingPlan,
    )


def table_shardings(plan: ShardingPlan) -> Iterator[tuple[str, str, ParameterSharding]]:
    """Yields each table's module path, name and sharding."""
    for path, module_plan in plan.plan.items():
        for name, sharding in cast("EmbeddingModuleShardingPlan", module_plan).items():
            yield path, name, sharding


def _shard_records(
    position: int, table: Record, sharding: ParameterSharding, ndevices: int
) -> list[Record]:
    if sharding.compute_kernel not in ("fused", "dense"):
        raise ValueError(
            f"table {table['name']} uses the {sharding.compute_kernel} kernel, which keeps it "
            "outside the device's memory and cannot be measured"
        )
    if sharding.sharding_type == "data_parallel":
        return [{"table": position, "device": device} for device in range(ndevices)]
    shards = []
    for shard in cast("EnumerableShardingSpec", sharding.sharding_spec).shards:
        rank = shard.placement.rank() if shard.placement else None
        (top, left), (height, width) = shard.shard_offsets, shard.shard_sizes
        box = {"rows": [top, top + height], "cols": [left, left + width]}
        shards.append({"table": position, "device": rank, **box})
    return shards


def _copy_id_shares(known: list[Record], shards: list[Record]) -> None:
    """Copies `id_share` between equal row blocks, which receive the same ids in any plan."""
    shares = {(s["table"], *s.get("rows", ())): s["id_share"] for s in known if "id_share" in s}
    for shard in shards:
        if "rows" in shard and (block := (shard["table"], *shard["rows"])) in shares:
            shard["id_share"] = shares[block]


def plan_to_record(
    plan: ShardingPlan,
    like: Mapping[str, Any],
    *,
    ndevices: int | None = None,
    devices_per_host: int | None = None,
    label: str = "torchrec",
    seconds: float | None = None,
) -> Record:
    """Returns a record that holds TorchRec's own ShardingPlan, for as-measure and as-report.

    `like` is the task. If it has one of our plans, the new record takes that plan's devices, memory
    limits, memory rule and topology, so that a report compares the two on equal terms. Otherwise
    `ndevices` is required, and so is `devices_per_host` if there are several hosts.
    """
    ours = like.get("plan", {})
    ndevices = ndevices or ours.get("ndevices")
    if not ndevices:
        raise ValueError("give ndevices, or a record that has a plan")
    shardings = {name: sharding for _, name, sharding in table_shardings(plan)}
    tables = [{**t, "name": t.get("name") or f"table_{i}"} for i, t in enumerate(like["tables"])]
    for table in tables:
        if table["name"] not in shardings:
            raise ValueError(f"table {table['name']} is not in TorchRec's plan")
    result: Record = {
        "alg": "torchrec",
        "label": label,
        "ndevices": ndevices,
        "seconds": seconds,
        "sharding": [shardings[table["name"]].sharding_type for table in tables],
        "shards": [
            shard
            for position, table in enumerate(tables)
            for shard in _shard_records(position, table, shardings[table["name"]], ndevices)
        ],
    }
    if ours.get("ndevices") == ndevices:
        devices = ("capacity_bytes", "reserve_bytes", "hardware", "topology")
        result |= {key: ours[key] for key in devices if key in ours}
        if "rule" in ours.get("memory", {}):
            result["memory"] = {"rule": ours["memory"]["rule"]}
    _copy_id_shares(ours.get("shards", []), result["shards"])
    if devices_per_host:
        result["topology"] = result.get("topology", {}) | {"devices_per_host": devices_per_host}
    stale = ("plan", "predicted", "measured", "simulated", "error")
    return {key: value for key, value in like.items() if key not in stale} | {"plan": result}
