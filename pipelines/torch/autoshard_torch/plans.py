"""Loads the output of as-export as a ShardingPlan, and refuses plans that are unsafe to train."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from autoshard_torch._modules import find_collections
from autoshard_torch._optimizers import check_optimizer_name
from autoshard_torch._plan_check import check_plan
from autoshard_torch._records import Record, read_export
from autoshard_torch.plan_records import table_shardings

if TYPE_CHECKING:
    from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
    from torchrec.distributed import DistributedModelParallel
    from torchrec.distributed.types import ParameterSharding, ShardingPlan

# The variables from which TorchRec reads the number of ranks on a host.
_LOCAL_SIZE_VARIABLES = (
    "LOCAL_WORLD_SIZE",
    "MPI_LOCALNRANKS",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE",
)
_HOST_DEPENDENT_TYPES = ("table_column_wise", "table_row_wise", "grid_shard")


def _check_coverage(name: str, table: Record, world_size: int) -> None:
    """Checks that the shards tile the table. TorchRec would run an edited plan that has a gap."""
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


def _check_layout(name: str, table: Record, world_size: int, local_size: int) -> None:
    """Checks that the shards are those that the sharding type implies.

    TorchRec routes ids by equal blocks of rows, whatever the shard metadata says.
    """
    kind, shards, rows = table["sharding_type"], table["shards"], table["num_embeddings"]
    spans = dict.fromkeys(("table_wise", "column_wise", "table_column_wise"), 1)
    spans |= {"row_wise": world_size, "table_row_wise": local_size, "grid_shard": local_size}
    if kind not in spans or table["compute_kernel"] != "fused":
        raise ValueError(
            f"table {name}: as-export never writes {kind} with {table['compute_kernel']}"
        )
    span = spans[kind]
    block = -(-rows // span)
    is_valid = len(shards) == span or "column" in kind or kind == "grid_shard"
    for i, (shard, rank) in enumerate(zip(shards, table["ranks"], strict=True)):
        top = min(block * (i % span), rows)
        height = min(block, rows - top)
        is_valid &= (shard["shard_offsets"][0], shard["shard_sizes"][0]) == (top, height)
        is_valid &= rank % span == i % span and shard["shard_sizes"][1] % 4 == 0
    if not is_valid:
        raise ValueError(f"table {name}: TorchRec cannot run these shards as {kind}")


def _count_in_environment(*names: str) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal() and int(value) > 0), None)


def _check_world_size(planned: int) -> None:
    has_group = torch.distributed.is_initialized()
    ranks = torch.distributed.get_world_size() if has_group else _count_in_environment("WORLD_SIZE")
    if ranks not in (None, planned):
        raise ValueError(
            f"the plan is for {planned} ranks, but there are {ranks}; plan with --ndevices {ranks}"
        )


def _real_local_size(export: Record) -> int:
    """Returns the ranks per host as the launcher states them, or else as they were planned."""
    from torchrec.distributed.comm import get_local_size

    world_size, planned = export["world_size"], export["local_size"]
    stated = _count_in_environment(*_LOCAL_SIZE_VARIABLES)
    real: int = min(stated or planned, world_size)
    if world_size % real != 0:
        raise ValueError(f"the plan's {world_size} ranks do not fill hosts of {real}")
    for name, table in export["tables"].items():
        if table["sharding_type"] not in _HOST_DEPENDENT_TYPES:
            continue
        planned_as = f"table {name} is {table['sharding_type']} on hosts of {planned}"
        if real != planned:
            raise ValueError(
                f"{planned_as}, but LOCAL_WORLD_SIZE is {real}; "
                f"plan again with --devices-per-host {real}"
            )
        if torch.distributed.is_initialized() and (assumed := get_local_size()) != planned:
            raise ValueError(f"{planned_as}, but TorchRec assumes {assumed}; set LOCAL_WORLD_SIZE")
    return real


def _placement(planned: str, rank: int, local_size: int) -> str:
    return f"rank:{rank}/cuda:{rank % local_size}" if "/cuda" in planned else planned


def _parameter_sharding(
    config: EmbeddingBagConfig, export: Record, local_size: int
) -> ParameterSharding:
    from torchrec.distributed.types import EnumerableShardingSpec, ParameterSharding, ShardMetadata

    table, world_size = export["tables"][config.name], export["world_size"]
    try:
        actual = f"{config.num_embeddings} x {config.embedding_dim}"
        planned = f"{table['num_embeddings']} x {table['embedding_dim']}"
        if "capacity_bytes" not in export:  # then another precision cannot be shown to fit
            actual += f" {config.data_type.value.lower()}"
            planned += f" {table['dtype']}"
        if planned != actual:
            raise ValueError(f"table {config.name} is {actual}, but was planned as {planned}")
        spec = None
        if table["sharding_type"] != "data_parallel":
            _check_coverage(config.name, table, world_size)
            _check_layout(config.name, table, world_size, local_size)
            shards = table["shards"]
            if local_size != export["local_size"]:
                shards = [
                    shard | {"placement": _placement(shard["placement"], rank, local_size)}
                    for shard, rank in zip(shards, table["ranks"], strict=True)
                ]
            spec = EnumerableShardingSpec([ShardMetadata(**shard) for shard in shards])
        elif table["ranks"] != list(range(world_size)) or table["compute_kernel"] != "dense":
            raise ValueError(
                f"table {config.name} is data_parallel, so must be dense on every rank"
            )
        return ParameterSharding(
            table["sharding_type"], table["compute_kernel"], table["ranks"], spec
        )
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise ValueError(f"table {config.name}: its plan is damaged ({error!r})") from error


def _sharding_plan(
    export: Record, collections: dict[str, EmbeddingBagCollection], local_size: int
) -> ShardingPlan:
    from torchrec.distributed.types import EmbeddingModuleShardingPlan, ShardingPlan

    configs = {path: module.embedding_bag_configs() for path, module in collections.items()}
    names = {config.name for some in configs.values() for config in some}
    for name in sorted(names ^ set(export["tables"])):
        sides = ("model", "plan") if name in names else ("plan", "model")
        raise ValueError(f"table {name} is in the {sides[0]}, but not in the {sides[1]}")
    return ShardingPlan(
        {
            path: EmbeddingModuleShardingPlan(
                {config.name: _parameter_sharding(config, export, local_size) for config in some}
            )
            for path, some in configs.items()
        }
    )


def _replica_names(plan: ShardingPlan) -> list[str]:
    return [
        f"{path}.embedding_bags.{name}.weight".removeprefix(".")
        for path, name, sharding in table_shardings(plan)
        if sharding.sharding_type == "data_parallel"
    ]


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
    that DistributedModelParallel will get, or name it in `optimizer`.
    """
    export = read_export(source)
    if not isinstance(export, dict) or export.get("kind") != "torchrec_plan":
        raise ValueError("this is not a torchrec_plan; pass it through as-export --format torchrec")
    if export.get("format", 1) != 1:
        raise ValueError(f"the plan has format {export['format']!r}, and this version reads 1")
    check_optimizer_name(optimizer)
    collections = find_collections(model)
    try:
        _check_world_size(export["world_size"])
        local_size = _real_local_size(export)
        plan = _sharding_plan(export, collections, local_size)
        messages = check_plan(
            export, plan, model, list(collections.values()), local_size, sharders, optimizer
        )
    except (KeyError, TypeError, IndexError, AttributeError, ZeroDivisionError) as error:
        raise ValueError(f"the plan is damaged: {error!r}") from error
    if replicas := _replica_names(plan):
        messages.append(
            "TorchRec fuses no optimizer into a replicated table, so these learn only if the dense "
            f"optimizer takes them: {', '.join(replicas)}; autoshard_torch.replicated_parameters "
            "returns them from the sharded model"
        )
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return plan


def replicated_parameters(sharded: DistributedModelParallel) -> dict[str, torch.nn.Parameter]:
    """Returns the data-parallel tables' parameters by name, to pass to the dense optimizer."""
    from torchrec.distributed import DistributedModelParallel

    if not isinstance(sharded, DistributedModelParallel):
        raise ValueError(
            f"this {type(sharded).__name__} is not a DistributedModelParallel; sharding replaces "
            "the tables' parameters, so shard it first"
        )
    parameters = dict(sharded.named_parameters())
    return {name: parameters[name] for name in _replica_names(sharded.plan)}
