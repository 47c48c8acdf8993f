"""What TorchRec's own storage estimator counts, for a table and for a plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torchrec.distributed.planner import shard_estimators
from torchrec.distributed.planner.constants import BIGINT_DTYPE
from torchrec.distributed.planner.enumerators import EmbeddingEnumerator
from torchrec.distributed.planner.types import ParameterConstraints, Topology
from torchrec.distributed.types import PipelineType, get_tensor_size_bytes
from torchrec.modules.embedding_configs import DATA_TYPE_NUM_BITS

from autoshard_torch._records import Record
from autoshard_torch._torchrec.modules import Table
from autoshard_torch._torchrec.options import sharding_options
from autoshard_torch._torchrec.shardings import sharding_plan
from autoshard_torch._torchrec.tables import FusedParams, fused_params


def estimated_weight_bytes(table: Table, is_inference: bool) -> float:
    """Returns what TorchRec's estimator counts for one weight and its optimizer state."""
    weight = table.weight
    optimizer = None if is_inference else (getattr(weight, "_optimizer_classes", None) or [None])[0]
    row = get_tensor_size_bytes(weight) / max(table.rows, 1) + 4 * table.is_quantized
    return (
        row * (1 + shard_estimators._get_optimizer_multipler(optimizer, weight.shape)) / table.dim
    )


def _counts(
    table: Table, params: FusedParams, enumerator: EmbeddingEnumerator, is_inference: bool
) -> tuple[Record, int]:
    """Returns what the enumerator's storage estimator counts for a weight, an id and an output.

    Some pipelines count no outputs, so it also returns the size of an output value.
    """
    kind = shard_estimators.EmbeddingStorageEstimator
    estimator: Any = next((e for e in enumerator._estimators if type(e) is kind), None)
    passes = getattr(params.get("multipass_prefetch_config"), "num_passes", None)
    pipeline = getattr(estimator, "_pipeline_type", PipelineType.NONE)
    is_at_peak = getattr(estimator, "_run_embedding_at_peak_memory", False)
    is_inference &= getattr(estimator, "_is_inference", False)

    def buffers(ids: int = 0, outputs: int = 0, cached_ids: int = 0) -> int:
        if enumerator._compute_device == "cpu":
            return 0 if is_inference else ids + outputs
        return shard_estimators.calculate_pipeline_io_cost(
            ids, outputs, cached_ids, pipeline, passes, is_at_peak, is_inference
        )

    weight, output = table.weight, params.get("output_dtype")
    output_bytes = (
        weight.element_size() if output is None else DATA_TYPE_NUM_BITS.get(output, 32) // 8
    )
    return {
        "weight": estimated_weight_bytes(table, is_inference),
        "id": buffers(ids=BIGINT_DTYPE),
        "cached_id": buffers(cached_ids=BIGINT_DTYPE) + 1,  # TorchRec rounds down
        "output": buffers(outputs=output_bytes),
    }, output_bytes


@dataclass(frozen=True)
class StorageEstimator:
    tables: Sequence[Table]
    constraints: Mapping[str, ParameterConstraints]
    enumerator: EmbeddingEnumerator
    reserved: Topology  # what the storage reservation leaves
    is_inference: bool

    def counts(self) -> list[tuple[Record, int]]:
        """Returns each table's "torchrec_bytes", and the size of its output values."""
        params = (fused_params(table, self.constraints.get(table.name)) for table in self.tables)
        return [
            _counts(table, own, self.enumerator, self.is_inference)
            for table, own in zip(self.tables, params, strict=True)
        ]

    def accepts(self, record: Record) -> bool:
        """Whether the record's plan is within the limits by the enumerator's estimate."""
        plan = sharding_plan(
            self.tables, record["plan"], lambda s: f"rank:{s['device']}/cpu", self.constraints
        )
        left = [rank.storage for rank in self.reserved.devices]
        for option in sharding_options(plan, self.tables, record, self.enumerator):
            for shard in option.shards:
                if shard.storage and shard.rank is not None:
                    left[shard.rank] = left[shard.rank] - shard.storage
        return all(min(storage.hbm, storage.ddr) >= 0 for storage in left)
