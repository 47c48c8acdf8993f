"""FBGEMM's table-batched embedding bags on the CPU, set up to do the same work as ours."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from bridge import EPSILON, LEARNING_RATE, Lookup, Table
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    BoundsCheckMode,
    ComputeDevice,
    EmbeddingLocation,
    PoolingMode,
    SplitTableBatchedEmbeddingBagsCodegen,
)

# FBGEMM's type, and the fields of a Table that its states fill, in order.
_OPTIMIZERS: dict[str, tuple[EmbOptimType, list[str]]] = {
    "sgd": (EmbOptimType.EXACT_SGD, []),
    "rowwise_adagrad": (EmbOptimType.EXACT_ROWWISE_ADAGRAD, ["second_moment"]),
    "adagrad": (EmbOptimType.EXACT_ADAGRAD, ["second_moment"]),
}
_PRECISIONS = {"fp16": SparseType.FP16, "fp32": SparseType.FP32}  # it has no bf16 on the CPU


class Fbgemm:
    """Runs without FBGEMM's separate bounds check, which favours it: our kernels always check."""

    def __init__(
        self,
        shapes: Sequence[tuple[int, int]],
        lookups: Sequence[Lookup],
        dtype: str,
        optimizer: str,
    ):
        self._optimizer = optimizer
        kind, self._moments = _OPTIMIZERS[optimizer]
        self._module = SplitTableBatchedEmbeddingBagsCodegen(
            [(rows, dim, EmbeddingLocation.HOST, ComputeDevice.CPU) for rows, dim in shapes],
            feature_table_map=[lookup.table for lookup in lookups],
            optimizer=kind,
            learning_rate=LEARNING_RATE,
            eps=EPSILON,
            weights_precision=_PRECISIONS[dtype],
            output_dtype=SparseType.FP32,
            pooling_mode=PoolingMode[lookups[0].pooling.upper()],
            stochastic_rounding=False,
            bounds_check_mode=BoundsCheckMode.NONE,
            device=torch.device("cpu"),
        )
        lengths = torch.cat(
            [torch.zeros(1, dtype=torch.int32)] + [x.offsets.diff() for x in lookups]
        )
        id_weights = [x.id_weights for x in lookups if x.id_weights is not None]
        self._input = (
            torch.cat([lookup.ids for lookup in lookups]),
            lengths.cumsum(0, dtype=torch.int32),
            torch.cat(id_weights) if id_weights else None,
        )

    def tables(self) -> list[Table]:
        """Returns views of FBGEMM's own weights and optimizer state."""
        weights = self._module.split_embedding_weights()
        states = self._module.split_optimizer_states() if self._moments else [()] * len(weights)
        return [
            Table(w, self._optimizer, **dict(zip(self._moments, state, strict=True)))
            for w, state in zip(weights, states, strict=True)
        ]

    def forward(self) -> torch.Tensor:
        with torch.no_grad():
            output: torch.Tensor = self._module(*self._input)
        return output

    def step(self, gradient: torch.Tensor) -> None:
        self._module(*self._input).backward(gradient)
