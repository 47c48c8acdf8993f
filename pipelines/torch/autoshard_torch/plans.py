"""Between TorchRec's ShardingPlans and ours."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import torch

from autoshard_torch._records import Record, read_export
from autoshard_torch.tasks import find_collections


def _check_cover(name: str, table: Record, world_size: int) -> None:
    """TorchRec would run a plan with a hole in it. The file may have been edited."""
    shards, ranks = table["shards"], table["ranks"]
    rows, dim = table["num_embeddings"], table["embedding_dim"]
    placed = [shard["placement"].split("/")[0] for shard in shards]
    if placed != [f"rank:{rank}" for rank in ranks] or not all(
        0 <= rank < world_size for rank in ranks
    ):
        raise ValueError(
            f"table {name}: its ranks are not those of its shards, or not in the world"
        )
    boxes = sorted((*shard["shard_offsets"], *shard["shard_sizes"]) for shard in shards)
    for i, (top, left, height, width) in enumerate(boxes):
        if min(top, left, height, width) < 0 or top + height > rows or left + width > dim:
            raise ValueError(f"table {name}: a shard reaches outside its {rows} x {dim} weights")
        for other in boxes[i + 1 :]:
            if other[0] >= top + height:
                break
            if other[2] > 0 and other[1] < left + width and left < other[1] + other[3]:
                raise ValueError(f"table {name}: two shards overlap at row {other[0]}")
    if sum(height * width for _, _, height, width in boxes) != rows * dim:
        raise ValueError(f"table {name}: a shard is missing")


def _check_form(name: str, table: Record, world_size: int, local_size: int) -> None:
    """It routes ids by equal blocks of rows, whatever the shards say."""
    kind, shards, rows = table["sharding_type"], table["shards"], table["num_embeddings"]
    spans = dict.fromkeys(("table_wise", "column_wise", "table_column_wise"), 1)
    spans |= {"row_wise": world_size, "table_row_wise": local_size, "grid_shard": local_size}
    if kind not in spans or table["compute_kernel"] != "fused":
        raise ValueError(
            f"table {name}: as-export never writes {kind} with {table['compute_kernel']}"
        )
    span = spans[kind]
    block = -(-rows // span)
    sound = len(shards) == span or "column" in kind or kind == "grid_shard"
    for i, (shard, rank) in enumerate(zip(shards, table["ranks"], strict=True)):
        top = min(block * (i % span), rows)
        sound &= (shard["shard_offsets"][0], shard["shard_sizes"][0]) == (
            top,
            min(block, rows - top),
        )
        sound &= rank % span == i % span and shard["shard_sizes"][1] % 4 == 0
    if not sound:
        raise ValueError(f"table {name}: TorchRec cannot run these shards as {kind}")


def _parameter_sharding(config: Any, table: Record, world_size: int, local_size: int) -> Any:
    from torchrec.distributed.types import EnumerableShardingSpec, ParameterSharding, ShardMetadata

    try:
        actual = (
            f"{config.num_embeddings} x {config.embedding_dim} {config.data_type.value.lower()}"
        )
        planned = f"{table['num_embeddings']} x {table['embedding_dim']} {table['dtype']}"
        if planned != actual:
            raise ValueError(f"table {config.name} is {actual}, but was planned as {planned}")
        spec = None
        if table["sharding_type"] != "data_parallel":
            _check_cover(config.name, table, world_size)
            _check_form(config.name, table, world_size, local_size)
            spec = EnumerableShardingSpec([ShardMetadata(**shard) for shard in table["shards"]])
        elif table["ranks"] != list(range(world_size)) or table["compute_kernel"] != "dense":
            raise ValueError(
                f"table {config.name} is data_parallel, so must be dense on every rank"
            )
        return ParameterSharding(
            table["sharding_type"], table["compute_kernel"], table["ranks"], spec
        )
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise ValueError(f"table {config.name}: its plan is damaged ({error!r})") from error


def load_plan(source: str | os.PathLike[str] | Record, model: torch.nn.Module) -> Any:
    """The ShardingPlan for `model`, from `as-export --format torchrec`: its file, or its object.

    The plan must have just the model's tables, and be for the size of any process group.
    """
    from torchrec.distributed.types import EmbeddingModuleShardingPlan, ShardingPlan

    export = read_export(source)
    if not isinstance(export, dict) or export.get("kind") != "torchrec_plan":
        raise ValueError("this is no torchrec_plan; pass it through as-export --format torchrec")
    if export.get("format", 1) != 1:
        raise ValueError(f"the plan has format {export['format']!r}, and this version reads 1")
    try:
        world_size, tables = export["world_size"], export["tables"]
        if torch.distributed.is_initialized() and torch.distributed.get_world_size() != world_size:
            ranks = torch.distributed.get_world_size()
            raise ValueError(f"the plan is for {world_size} ranks, but there are {ranks}")
        configs = {path: m.embedding_bag_configs() for path, m in find_collections(model).items()}
        names = {config.name for some in configs.values() for config in some}
        for name in sorted(names ^ set(tables)):
            sides = ("model", "plan") if name in names else ("plan", "model")
            raise ValueError(f"table {name} is in the {sides[0]}, but not in the {sides[1]}")
        return ShardingPlan(
            {
                path: EmbeddingModuleShardingPlan(
                    {
                        c.name: _parameter_sharding(
                            c, tables[c.name], world_size, export["local_size"]
                        )
                        for c in some
                    }
                )
                for path, some in configs.items()
            }
        )
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise ValueError(f"the plan is damaged: {error!r}") from error


def _shards_of(position: int, table: Record, sharding: Any, ndevices: int) -> list[Record]:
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
    devices, caps and topology, so that a report judges both alike. Otherwise `ndevices` is needed,
    and with several hosts `devices_per_host`.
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
            for shard in _shards_of(position, table, shardings[table["name"]], ndevices)
        ],
    }
    if ours.get("ndevices") == ndevices:
        result |= {key: ours[key] for key in ("capacity_bytes", "topology") if key in ours}
    if devices_per_host:
        result["topology"] = result.get("topology", {}) | {"devices_per_host": devices_per_host}
    stale = ("plan", "predicted", "measured", "simulated", "error")
    return {key: value for key, value in like.items() if key not in stale} | {"plan": result}
