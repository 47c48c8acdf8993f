"""Reads a stock enumerator, and builds the ShardingOptions that stats and callbacks take."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from torchrec.distributed.planner import shard_estimators
from torchrec.distributed.planner.enumerators import EmbeddingEnumerator, get_partition_by_type
from torchrec.distributed.planner.estimator import estimator as perf
from torchrec.distributed.planner.estimator.config import EmbeddingPerfEstimatorConfig
from torchrec.distributed.planner.estimator.types import HardwarePerfConfig
from torchrec.distributed.planner.types import Shard, ShardingOption, Topology
from torchrec.distributed.planner.utils import build_sharder_data_map, sharder_name
from torchrec.distributed.types import (
    EnumerableShardingSpec,
    ParameterSharding,
    ShardingPlan,
)

from autoshard_torch._records import Record
from autoshard_torch._torchrec.errors import InvalidInput
from autoshard_torch._torchrec.features import ids_per_batch
from autoshard_torch._torchrec.modules import Table
from autoshard_torch._torchrec.tables import KERNEL_SETTINGS

_STOCK_ESTIMATORS = (
    perf.EmbeddingPerfEstimator,
    shard_estimators.EmbeddingPerfEstimator,
    shard_estimators.EmbeddingStorageEstimator,
)
_STOCK_CONFIGS = (type(None), HardwarePerfConfig, EmbeddingPerfEstimatorConfig)


def check_enumerator(enumerator: Any, topology: Topology) -> EmbeddingEnumerator:
    """Only TorchRec's own classes are known to mean nothing more than their arguments."""
    if type(enumerator) is not EmbeddingEnumerator:
        raise InvalidInput(
            f"Planner lists its own sharding options, so enumerator cannot be a "
            f"{type(enumerator).__name__}; give an EmbeddingEnumerator, or constraints"
        )
    for estimator in enumerator._estimators:
        config = getattr(estimator, "config", None)
        if type(estimator) not in _STOCK_ESTIMATORS or type(config) not in _STOCK_CONFIGS:
            raise InvalidInput(
                f"Planner makes its own estimates, so the enumerator's estimator cannot use a "
                f"{type(config or estimator).__name__}; give hardware or cost_model"
            )
    own = enumerator._world_size, enumerator._compute_device
    if own != (topology.world_size, topology.compute_device):
        raise InvalidInput(
            f"the enumerator is for {own[0]} {own[1]} ranks, but the topology has "
            f"{topology.world_size} {topology.compute_device} ranks"
        )
    return enumerator


def declares_inference(enumerator: EmbeddingEnumerator, has_state: bool) -> bool:
    """If only the time is estimated for inference, TorchRec still counts the optimizer's state."""
    return any(
        getattr(estimator, "_is_inference", False)
        and (type(estimator) is shard_estimators.EmbeddingStorageEstimator or not has_state)
        for estimator in enumerator._estimators
    )


def _shards(table: Table, sharding: ParameterSharding) -> list[Shard]:
    ranks = sharding.ranks or []
    if not isinstance(sharding.sharding_spec, EnumerableShardingSpec):
        return [Shard(list(table.weight.shape), [0, 0], rank=rank) for rank in ranks]
    return [
        Shard(list(shard.shard_sizes), list(shard.shard_offsets), rank=rank)
        for shard, rank in zip(sharding.sharding_spec.shards, ranks, strict=True)
    ]


def sharding_options(
    plan: ShardingPlan, tables: Sequence[Table], task: Record, enumerator: EmbeddingEnumerator
) -> list[ShardingOption]:
    """Returns an option for each table of the plan, with TorchRec's estimates of its shards."""
    options, batch_size = [], task["batch_size"]
    for table, record in zip(tables, task["tables"], strict=True):
        given = (enumerator._constraints or {}).get(table.name)
        lengths = [ids_per_batch(f, batch_size) / batch_size for f in record["features"]]
        if given and (given.batch_sizes or given.num_poolings):  # the estimators apply these
            lengths = given.pooling_factors
        for path in table.paths:
            sharding = cast(dict[str, ParameterSharding], plan.plan[path])[table.name]
            options.append(
                ShardingOption(
                    table.name,
                    table.weight,
                    (path, table.module),
                    lengths,
                    enumerator._batch_size,
                    sharding.sharding_type,
                    get_partition_by_type(sharding.sharding_type),
                    sharding.compute_kernel,
                    _shards(table, sharding),
                    is_pooled=table.is_pooled,
                    feature_names=given.feature_names if given else None,
                    **{key: getattr(sharding, key) for key in KERNEL_SETTINGS},
                )
            )
    enumerator._sharder_map = {sharder_name(type(t.module)): t.sharder for t in tables}
    enumerator._sharder_data_map = build_sharder_data_map(enumerator._sharder_map)
    enumerator.populate_estimates(options)
    return options
