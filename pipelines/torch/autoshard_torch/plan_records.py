"""Converts a ShardingPlan from TorchRec's planner to a record."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

from autoshard_torch._records import KERNELS, Record, find_module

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


def _find_shardings(plan: ShardingPlan, tables: list[Record]) -> list[ParameterSharding]:
    by_name: dict[str, dict[str, ParameterSharding]] = {}
    for path, name, sharding in table_shardings(plan):
        by_name.setdefault(name, {})[path] = sharding
    found = []
    for table in tables:
        if not (candidates := by_name.get(table["name"])):
            raise ValueError(f"table {table['name']} is not in TorchRec's plan")
        if (module := find_module(table.get("module"), candidates)) is None:
            raise ValueError(
                f"TorchRec's plan has a table {table['name']} in each of {', '.join(candidates)}; "
                'give the task\'s table one of these as its "module"'
            )
        found.append(candidates[module])
    return found


def _kernel(table: Record, sharding: ParameterSharding) -> Record:
    """Returns the fields that a shard has if its weights are in host memory."""
    if (kernel := KERNELS.get(sharding.compute_kernel)) is None:
        raise ValueError(
            f"table {table['name']} uses the {sharding.compute_kernel} kernel, which records "
            "cannot describe"
        )
    fields: Record = {"compute_kernel": kernel} if "uvm" in kernel else {}
    own = sharding.cache_params and sharding.cache_params.load_factor
    if kernel == "fused_uvm_caching" and (factor := own or table.get("cache_load_factor")):
        fields["cache_load_factor"] = factor
    return fields


def _shard_records(
    position: int, table: Record, sharding: ParameterSharding, ndevices: int
) -> list[Record]:
    kernel = _kernel(table, sharding)
    if sharding.sharding_type == "data_parallel":
        return [{"table": position, "device": device} for device in range(ndevices)]
    metadata = cast("EnumerableShardingSpec", sharding.sharding_spec).shards
    columns = max(shard.shard_offsets[1] + shard.shard_sizes[1] for shard in metadata)
    # TorchRec cuts a quantized table by the columns of its packed tensor.
    dim = table["dim"] if sharding.compute_kernel.startswith("quant") else columns
    shards = []
    for shard in metadata:
        rank = shard.placement.rank() if shard.placement else None
        (top, left), (height, width) = shard.shard_offsets, shard.shard_sizes
        cols = [edge * dim // columns for edge in (left, left + width)]
        box = {"rows": [top, top + height], "cols": cols}
        shards.append({"table": position, "device": rank, **box, **kernel})
    return shards


def _copy_estimate(key: str, cause: str, known: list[Record], shards: list[Record]) -> None:
    """Copies a field that, in any plan, depends only on the shard's table and on its `cause`."""
    values = {(s["table"], str(s.get(cause))): s[key] for s in known if key in s}
    for shard in shards:
        if cause in shard and (case := (shard["table"], str(shard[cause]))) in values:
            shard[key] = values[case]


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
    tables = [{**t, "name": t.get("name") or f"table_{i}"} for i, t in enumerate(like["tables"])]
    shardings = _find_shardings(plan, tables)
    result: Record = {
        "alg": "torchrec",
        "label": label,
        "ndevices": ndevices,
        "seconds": seconds,
        "sharding": [sharding.sharding_type for sharding in shardings],
        "shards": [
            shard
            for position, table in enumerate(tables)
            for shard in _shard_records(position, table, shardings[position], ndevices)
        ],
    }
    if ours.get("ndevices") == ndevices:
        limits = ("capacity_bytes", "host_capacity_bytes", "reserve_bytes")
        devices = (*limits, "hardware", "topology", "sharding_groups")
        result |= {key: ours[key] for key in devices if key in ours}
        if "rule" in ours.get("memory", {}):
            result["memory"] = {"rule": ours["memory"]["rule"]}
    for key, cause in ("id_share", "rows"), ("miss_rate", "cache_load_factor"):
        _copy_estimate(key, cause, ours.get("shards", []), result["shards"])
    if devices_per_host:
        result["topology"] = result.get("topology", {}) | {"devices_per_host": devices_per_host}
    stale = ("plan", "predicted", "measured", "simulated", "error")
    return {key: value for key, value in like.items() if key not in stale} | {"plan": result}
