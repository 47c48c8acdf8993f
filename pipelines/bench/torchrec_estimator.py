"""Runs TorchRec's planner for hosts of H100s, and its estimators on any ShardingPlan.

Nothing is allocated, because the models are on the meta device.
"""

from __future__ import annotations

import hashlib
import pickle
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import Any, cast

import torch
from autoshard_torch.plan_records import table_shardings
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.planner.enumerators import get_partition_by_type
from torchrec.distributed.planner.proposers import (
    GreedyProposer,
    GridSearchProposer,
    UniformProposer,
)
from torchrec.distributed.planner.shard_estimators import (
    EmbeddingPerfEstimator,
    EmbeddingStorageEstimator,
)
from torchrec.distributed.planner.stats import NoopEmbeddingStats, _calculate_critical_path
from torchrec.distributed.planner.storage_reservations import HeuristicalStorageReservation
from torchrec.distributed.planner.types import PlannerError, Shard, ShardingOption, Storage
from torchrec.distributed.planner.utils import build_sharder_data_map, sharder_name
from torchrec.distributed.types import (
    EnumerableShardingSpec,
    ModuleSharder,
    PipelineType,
    ShardingPlan,
    ShardingType,
)

HBM_BYTES = 80 * 2**30
DEVICES_PER_HOST = 8
HBM_GB, INTRA_GB, INTER_GB = 3350, 284, 46  # GB/s
TUNED_MIN_PARTITION = 32  # columns; its estimator counts a narrower shard as this wide


@dataclass(frozen=True)
class Estimate:
    """The time and memory of a plan, according to TorchRec's estimators."""

    compute_ms: float  # the slowest rank's forward pass, and the slowest backward pass
    exchange_ms: float  # the slowest rank of each sharding type and direction
    plain_bytes: list[int]  # each rank's shards, their buffers and its input batches
    pipelined_bytes: list[int]  # the same under the sparse-dist pipeline, with outputs alive
    dense_bytes: int  # on every rank
    sharding: dict[str, int]  # how many tables have each type

    @property
    def critical_ms(self) -> float:
        return self.compute_ms + self.exchange_ms

    @property
    def table_bytes(self) -> list[int]:
        return list(map(max, self.plain_bytes, self.pipelined_bytes))

    @property
    def ranks_over_hbm(self) -> int:
        return sum(own + self.dense_bytes > HBM_BYTES for own in self.table_bytes)


def _hbm(storage: Storage | None) -> int:
    assert storage is not None, "the estimator has not run"
    return storage.hbm


def h100_topology(devices: int, host_bytes: int | None = None) -> Topology:
    return Topology(
        devices,
        "cuda",
        hbm_cap=HBM_BYTES,
        ddr_cap=host_bytes,
        local_world_size=DEVICES_PER_HOST,
        hbm_mem_bw=HBM_GB * 1e6,  # bytes a millisecond
        intra_host_bw=INTRA_GB * 1e6,
        inter_host_bw=INTER_GB * 1e6,
    )


def sharding_options(
    plan: ShardingPlan,
    model: torch.nn.Module,
    sharders: Sequence[ModuleSharder[Any]],
    constraints: Mapping[str, ParameterConstraints],
    local_batch: int,
) -> list[ShardingOption]:
    """Converts the plan to the ShardingOptions that the estimators fill in."""
    by_type = {sharder.module_type: sharder for sharder in sharders}
    options = []
    for path, name, table in table_shardings(plan):
        module = model.get_submodule(path)
        weights = by_type[type(module)].shardable_parameters(module)[name]
        assert table.ranks is not None
        boxes = [(list(weights.shape), [0, 0])] * len(table.ranks)
        if isinstance(table.sharding_spec, EnumerableShardingSpec):
            boxes = [(s.shard_sizes, s.shard_offsets) for s in table.sharding_spec.shards]
        shards = [Shard(*box, rank=r) for box, r in zip(boxes, table.ranks, strict=True)]
        options.append(
            ShardingOption(
                name,
                weights,
                (path, module),
                constraints[name].pooling_factors,
                local_batch,
                table.sharding_type,
                get_partition_by_type(table.sharding_type),
                table.compute_kernel,
                shards,
                cache_params=table.cache_params,
                output_dtype=table.output_dtype,
                is_pooled=ShardingOption.module_pooled(module, path),
            )
        )
    return options


def torchrec_plan(
    model: torch.nn.Module,
    sharders: list[ModuleSharder[Any]],
    arguments: Mapping[str, Any],
    folder: Path | None,
    key: object,
) -> ShardingPlan | None:
    """Returns the plan of TorchRec's default search, if it finds one.

    A folder keeps it for the next call with the same key, which must describe the problem.
    """
    name = hashlib.sha256(repr((key, metadata.version("torchrec"))).encode()).hexdigest()[:16]
    if folder and (folder / name).exists():
        return cast(ShardingPlan | None, pickle.loads((folder / name).read_bytes()))
    try:
        planner = EmbeddingShardingPlanner(**arguments, stats=NoopEmbeddingStats(), debug=False)
        plan: ShardingPlan | None = planner.plan(model, sharders)
    except PlannerError:
        plan = None
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(pickle.dumps(plan))
    return plan


class LimitedGreedyProposer(GreedyProposer):
    """Stops after a number of proposals. The planner's time limit would starve later proposers."""

    def __init__(self, proposals: int, use_depth: bool) -> None:
        super().__init__(use_depth=use_depth)
        self._proposals_left = proposals

    def propose(self) -> Any:
        self._proposals_left -= 1
        return super().propose() if self._proposals_left >= 0 else None


class Estimator:
    """Gives TorchRec the true pooling factors, and restricts it to kernels that use HBM."""

    def __init__(
        self,
        model: torch.nn.Module,
        pooling_factors: Mapping[str, float],
        devices: int,
        batch_size: int,
    ) -> None:
        self.model, self._local_batch = model, batch_size // devices
        self._sharder: ModuleSharder[Any] = EmbeddingBagCollectionSharder()
        self._topology = h100_topology(devices)
        self._constraints = {
            name: ParameterConstraints(pooling_factors=[factor], compute_kernels=["fused", "dense"])
            for name, factor in pooling_factors.items()
        }

    def plan(self, greedy_proposals: int | None = None, is_tuned: bool = False) -> ShardingPlan:
        """Returns TorchRec's own plan, with its default proposers and its default 15% reserve.

        By default it tries neither grid shards nor shards under 128 columns. With `is_tuned` it
        does.
        """
        constraints, proposers = self._constraints, None
        if is_tuned:
            types = [kind.value for kind in ShardingType]
            constraints = {
                name: replace(own, sharding_types=types, min_partition=TUNED_MIN_PARTITION)
                for name, own in constraints.items()
            }
        if greedy_proposals:
            greedy = (LimitedGreedyProposer(greedy_proposals, depth) for depth in (True, False))
            proposers = [GridSearchProposer(), *greedy, UniformProposer()]
        planner = EmbeddingShardingPlanner(
            self._topology,
            self._local_batch,
            proposer=proposers,
            stats=NoopEmbeddingStats(),
            constraints=constraints,
            debug=False,
        )
        return planner.plan(self.model, [self._sharder])

    def estimate(self, plan: ShardingPlan) -> Estimate:
        options = sharding_options(
            plan, self.model, [self._sharder], self._constraints, self._local_batch
        )
        sharders = build_sharder_data_map({sharder_name(self._sharder.module_type): self._sharder})
        EmbeddingPerfEstimator(self._topology, self._constraints).estimate(options, sharders)
        path = _calculate_critical_path(options)

        reservation = HeuristicalStorageReservation(0)
        reservation.reserve(
            self._topology, self._local_batch, self.model, [self._sharder], self._constraints
        )

        def memory(pipeline: PipelineType) -> list[int]:
            estimator = EmbeddingStorageEstimator(
                self._topology, self._constraints, pipeline, run_embedding_at_peak_memory=True
            )
            estimator.estimate(options, sharders)
            ranks = [_hbm(reservation._kjt_storage)] * self._topology.world_size
            for shard in (shard for option in options for shard in option.shards):
                assert shard.rank is not None
                ranks[shard.rank] += _hbm(shard.storage)
            return ranks

        return Estimate(
            compute_ms=path.comp_estimate,
            exchange_ms=path.comms_estimate,
            plain_bytes=memory(PipelineType.NONE),
            pipelined_bytes=memory(PipelineType.TRAIN_SPARSE_DIST),
            dense_bytes=_hbm(reservation._dense_storage),
            sharding=dict(Counter(option.sharding_type for option in options).most_common()),
        )
