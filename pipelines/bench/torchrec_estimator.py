"""TorchRec's planner for hosts of H100s, and its time and memory estimates of any ShardingPlan.

Nothing is allocated: models are on the meta device.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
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
from torchrec.distributed.planner.types import Shard, ShardingOption
from torchrec.distributed.planner.utils import build_sharder_data_map, sharder_name
from torchrec.distributed.types import PipelineType, ShardingPlan, ShardingType

CARD_BYTES = 80 * 2**30
DEVICES_PER_HOST = 8
HBM_GB, INTRA_GB, INTER_GB = 3350, 284, 46  # a second
TUNED_MIN_PARTITION = 32  # columns; its estimator counts a narrower shard as this wide


@dataclass(frozen=True)
class Estimate:
    """A plan by TorchRec's estimators."""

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
    def ranks_over_card(self) -> int:
        return sum(own + self.dense_bytes > CARD_BYTES for own in self.table_bytes)


class StoppedGreedyProposer(GreedyProposer):  # type: ignore[misc]
    """Stops after so many proposals. The planner's own time limit would starve later proposers."""

    def __init__(self, proposals: int, use_depth: bool) -> None:
        super().__init__(use_depth=use_depth)
        self._proposals_left = proposals

    def propose(self) -> Any:
        self._proposals_left -= 1
        return super().propose() if self._proposals_left >= 0 else None


class Judge:
    """TorchRec is told the true pooling factors, and keeps tables in the GPUs' memory."""

    def __init__(
        self,
        model: torch.nn.Module,
        pooling_factors: Mapping[str, float],
        devices: int,
        batch_size: int,
    ) -> None:
        self.model, self._local_batch = model, batch_size // devices
        self._sharder = EmbeddingBagCollectionSharder()
        self._topology = Topology(
            devices,
            "cuda",
            hbm_cap=CARD_BYTES,
            local_world_size=DEVICES_PER_HOST,
            hbm_mem_bw=HBM_GB * 1e6,  # bytes a millisecond
            intra_host_bw=INTRA_GB * 1e6,
            inter_host_bw=INTER_GB * 1e6,
        )
        self._constraints = {
            name: ParameterConstraints(pooling_factors=[factor], compute_kernels=["fused", "dense"])
            for name, factor in pooling_factors.items()
        }

    def plan(self, greedy_proposals: int | None = None, is_tuned: bool = False) -> ShardingPlan:
        """TorchRec's own plan, with its default proposers and its default reserve of 15%.

        By default it tries no grid shards, and no shard under 128 columns. Tuned, it does.
        """
        constraints, proposers = self._constraints, None
        if is_tuned:
            types = [kind.value for kind in ShardingType]
            constraints = {
                name: replace(own, sharding_types=types, min_partition=TUNED_MIN_PARTITION)
                for name, own in constraints.items()
            }
        if greedy_proposals:
            greedy = (StoppedGreedyProposer(greedy_proposals, depth) for depth in (True, False))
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
        options = self._options(plan)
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
            ranks = [reservation._kjt_storage.hbm] * self._topology.world_size
            for shard in (shard for option in options for shard in option.shards):
                ranks[shard.rank] += shard.storage.hbm
            return ranks

        return Estimate(
            compute_ms=path.comp_estimate,
            exchange_ms=path.comms_estimate,
            plain_bytes=memory(PipelineType.NONE),
            pipelined_bytes=memory(PipelineType.TRAIN_SPARSE_DIST),
            dense_bytes=reservation._dense_storage.hbm,
            sharding=dict(Counter(option.sharding_type for option in options).most_common()),
        )

    def _options(self, plan: ShardingPlan) -> list[ShardingOption]:
        """The plan in the form that the estimators fill in."""
        options = []
        for path, shardings in plan.plan.items():
            module = self.model.get_submodule(path)
            for name, weights in self._sharder.shardable_parameters(module).items():
                table = shardings[name]
                boxes = [(list(weights.shape), [0, 0])] * len(table.ranks)
                if table.sharding_spec:
                    boxes = [(s.shard_sizes, s.shard_offsets) for s in table.sharding_spec.shards]
                shards = [Shard(*box, rank=r) for box, r in zip(boxes, table.ranks, strict=True)]
                options.append(
                    ShardingOption(
                        name,
                        weights,
                        (path, module),
                        self._constraints[name].pooling_factors,
                        self._local_batch,
                        table.sharding_type,
                        get_partition_by_type(table.sharding_type),
                        table.compute_kernel,
                        shards,
                        is_pooled=True,
                    )
                )
        return options
