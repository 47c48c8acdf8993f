"""One device's load as FBGEMM's modules, grouped as TorchRec groups them."""

from __future__ import annotations

import ctypes
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    DenseTableBatchedEmbeddingBagsCodegen,
    EmbeddingLocation,
    PoolingMode,
    SplitTableBatchedEmbeddingBagsCodegen,
)

from autoshard_torch._library import Lookup
from autoshard_torch._optimizers import optimizer_info

# PyTorch says this of FBGEMM's dense operator, which does set its own gradient.
warnings.filterwarnings("ignore", "fbgemm::dense_embedding.* an autograd kernel was not registered")

LEARNING_RATE = 0.01


class Arena:
    """Memory that is written once, in which loads take turns. Each kind of value has its own."""

    def __init__(self, device: torch.device):
        self.device = device
        self._zones: dict[tuple[str, torch.dtype], torch.Tensor] = {}
        self._used: dict[tuple[str, torch.dtype], int] = {}

    def begin(self) -> None:
        self._used.clear()

    def take(self, kind: str, dtype: torch.dtype, count: int) -> torch.Tensor:
        key = (kind, dtype)
        start = self._used.get(key, 0)
        self._used[key] = end = start + -(-count // 128) * 128
        zone = self._zones.setdefault(key, torch.empty(0, dtype=dtype, device=self.device))
        if len(zone) < end:  # in place, so that views from before follow it
            written = len(zone)
            zone.resize_(max(end, written + written // 4))[written:].fill_(0.01)
        return zone[start : start + count]


class _Fused(SplitTableBatchedEmbeddingBagsCodegen):  # type: ignore[misc]
    """Takes its weights and state from the arena. Fresh ones take far longer than a timing."""

    def __init__(self, arena: Arena, *args: Any, **kwargs: Any):
        object.__setattr__(self, "_arena", arena)
        super().__init__(*args, **kwargs)

    def _apply_split(
        self, split: Any, prefix: str, dtype: torch.dtype, *args: Any, **kw: Any
    ) -> None:
        empty = split._replace(dev_size=0, host_size=0)
        super()._apply_split(empty, prefix, dtype, *args, **kw)
        if split.dev_size:
            setattr(self, f"{prefix}_dev", self._arena.take(prefix, dtype, split.dev_size))
        if split.host_size:
            host = self._arena.take(prefix, dtype, split.host_size)
            setattr(self, f"{prefix}_host", torch.nn.Parameter(host))


def _tensor(address: int, count: int) -> torch.Tensor:
    """As int64, which TorchRec gives FBGEMM."""
    if count == 0:
        return torch.zeros(0, dtype=torch.int64)
    words = (ctypes.c_uint32 * count).from_address(address)
    return torch.frombuffer(words, dtype=torch.int32).long() & 0xFFFFFFFF


class _Group:
    def __init__(self, lookups: Sequence[Lookup], arena: Arena):
        first, device = lookups[0], arena.device
        shapes = {x.shard: (max(x.rows, 1), x.dim) for x in lookups}
        tables = {shard: number for number, shard in enumerate(shapes)}
        common = {
            "feature_table_map": [tables[x.shard] for x in lookups],
            "pooling_mode": PoolingMode.MEAN if first.pooling == b"mean" else PoolingMode.SUM,
            "weights_precision": SparseType(first.dtype.decode()),
        }
        on_cpu = device.type == "cpu"
        info = optimizer_info(first.optimizer.decode())
        self._optimizer = None
        if first.is_replica:
            common["weights_precision"] = SparseType.FP32  # as TorchRec keeps its replicas
            self._module = DenseTableBatchedEmbeddingBagsCodegen(
                list(shapes.values()), use_cpu=on_cpu, **common
            )
            dense_class = getattr(torch.optim, info.dense_class)
            self._optimizer = dense_class(self._module.parameters(), lr=LEARNING_RATE)
        else:
            place = EmbeddingLocation.HOST if on_cpu else EmbeddingLocation.DEVICE
            compute = ComputeDevice.CPU if on_cpu else ComputeDevice.CUDA
            self._module = _Fused(
                arena,
                [(rows, dim, place, compute) for rows, dim in shapes.values()],
                optimizer=EmbOptimType(info.fbgemm_types[0]),
                learning_rate=LEARNING_RATE,
                device=device,
                **common,
            )
        lengths = [_tensor(x.ids.offsets, x.ids.samples + 1).diff() for x in lookups]
        ids = torch.cat([_tensor(x.ids.ids, x.ids.count) for x in lookups]).to(device)
        offsets = torch.cat([torch.zeros(1, dtype=torch.int64), *lengths]).cumsum(0).to(device)
        weights = arena.take("inputs", torch.float32, len(ids)) if first.weighted else None
        self._input = (ids, offsets, weights)
        width = sum(x.dim for x in lookups)
        self._gradient = arena.take("inputs", torch.float32, first.ids.samples * width).view(
            -1, width
        )

    def step(self) -> None:
        self._module(*self._input).backward(self._gradient)
        if self._optimizer:
            self._optimizer.step()
            self._optimizer.zero_grad()


class Load:
    def __init__(self, lookups: Sequence[Lookup], arena: Arena):
        def kind(x: Lookup) -> tuple[object, ...]:
            return (x.is_replica, x.dtype, x.optimizer, x.pooling, x.weighted)

        arena.begin()
        busy = sorted((x for x in lookups if x.ids.samples > 0), key=kind)
        self._groups = [_Group(list(some), arena) for _, some in itertools.groupby(busy, kind)]

    def step(self) -> None:
        """Forward, backward and update."""
        for group in self._groups:
            group.step()


def uses_generated_kernels() -> bool:
    """Where FBGEMM detects no AVX2, it silently runs reference loops, ten times as slow."""
    import fbgemm_gpu

    try:
        library = ctypes.CDLL(fbgemm_gpu.__path__[0] + "/fbgemm.so")
        library.cpuinfo_initialize()
        has_avx2 = library["_ZN6fbgemm20fbgemmHasAvx2SupportEv"]
    except (OSError, AttributeError):
        return True  # this build does not say
    has_avx2.restype = ctypes.c_bool
    return bool(has_avx2())
