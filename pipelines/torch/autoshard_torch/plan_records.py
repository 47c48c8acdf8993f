"""From TorchRec's ShardingPlans to our records."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from autoshard_torch._records import Record


def shards_of(position: int, table: Record, sharding: Any, ndevices: int) -> list[Record]:
    if sharding.compute_kernel not in ("fused", "dense"):
        raise ValueError(
            f"table {table['name']} uses the {sharding.compute_kernel} kernel, which keeps it "
            "outside the device's memory and cannot be measured"
        )
    if sharding.sharding_type == "data_parallel":
        return [{"table": position, "device": device} for device in range(ndevices)]
    return [
        {
            "table": position,
            "device": shard.placement.rank(),
            **{
                key: [
                    shard.shard_offsets[axis],
                    shard.shard_offsets[axis] + shard.shard_sizes[axis],
                ]
                for axis, key in enumerate(("rows", "cols"))
            },
        }
        for shard in sharding.sharding_spec.shards
    ]


def _copy_id_shares(known: list[Record], shards: list[Record]) -> None:
    """A block of rows gets the same ids in any plan."""
    shares = {(s["table"], *s.get("rows", ())): s["id_share"] for s in known if "id_share" in s}
    for shard in shards:
        if "rows" in shard and (block := (shard["table"], *shard["rows"])) in shares:
            shard["id_share"] = shares[block]


def plan_to_record(
    plan: Any,
    like: Mapping[str, Any],
    *,
    ndevices: int | None = None,
    devices_per_host: int | None = None,
    label: str = "torchrec",
    seconds: float | None = None,
) -> Record:
    """A record with TorchRec's own ShardingPlan, for as-measure and as-report.

    `like` is the task. If it is a record with one of our plans, the new one takes that plan's
    devices, caps, memory rule and topology, so that a report judges both alike. Otherwise
    `ndevices` is needed, and with several hosts `devices_per_host`.
    """
    ours = like.get("plan", {})
    ndevices = ndevices or ours.get("ndevices")
    if not ndevices:
        raise ValueError("give ndevices, or a record that has a plan")
    shardings = {name: one for module in plan.plan.values() for name, one in module.items()}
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
            for shard in shards_of(position, table, shardings[table["name"]], ndevices)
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
