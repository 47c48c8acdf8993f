"""Runs one device's load on FBGEMM's table-batched modules, grouped as TorchRec groups them."""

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

# PyTorch warns about FBGEMM's dense operator, although that does set its own gradient.
warnings.filterwarnings("ignore", "fbgemm::dense_embedding.* an autograd kernel was not registered")

LEARNING_RATE = 0.01


class Arena:
    """Memory that is initialized once and reused by every load, with a buffer for each kind."""

    def __init__(self, device: torch.device):
        self.device = device
        self._buffers: dict[tuple[str, torch.dtype], torch.Tensor] = {}
        self._used: dict[tuple[str, torch.dtype], int] = {}

    def reset(self) -> None:
        self._used.clear()

    def allocate(self, kind: str, dtype: torch.dtype, count: int) -> torch.Tensor:
        key = (kind, dtype)
        start = self._used.get(key, 0)
        self._used[key] = end = start + -(-count // 128) * 128
        buffer = self._buffers.setdefault(key, torch.empty(0, dtype=dtype, device=self.device))
        if len(buffer) < end:  # grow in place, so that earlier views stay valid
            written = len(buffer)
            buffer.resize_(max(end, written + written // 4))[written:].fill_(0.01)
        return buffer[start : start + count]


class _ArenaModule(SplitTableBatchedEmbeddingBagsCodegen):
    """A fused module whose weights and state are in the arena.

    Initializing fresh memory would take far longer than the timing itself.
    """

    _arena: Arena

    def __init__(self, arena: Arena, *args: Any, **kwargs: Any):
        object.__setattr__(self, "_arena", arena)
        super().__init__(*args, **kwargs)

    def _apply_split(self, split: Any, prefix: str, dtype: Any, *args: Any, **kw: Any) -> None:
        empty = split._replace(dev_size=0, host_size=0)
        super()._apply_split(empty, prefix, dtype, *args, **kw)
        if split.dev_size:
            setattr(self, f"{prefix}_dev", self._arena.allocate(prefix, dtype, split.dev_size))
        if split.host_size:
            host = self._arena.allocate(prefix, dtype, split.host_size)
            setattr(self, f"{prefix}_host", torch.nn.Parameter(host))


def _int64_tensor(address: int, count: int) -> torch.Tensor:
    """Copies uint32 values from C to int64, the type that TorchRec passes to FBGEMM."""
    if count == 0:
        return torch.zeros(0, dtype=torch.int64)
    words = (ctypes.c_uint32 * count).from_address(address)
    return torch.frombuffer(words, dtype=torch.int32).long() & 0xFFFFFFFF


class _TableGroup:
    """The lookups that share one FBGEMM module, with their input and output gradient."""

    def __init__(self, lookups: Sequence[Lookup], arena: Arena):
        first, device = lookups[0], arena.device
        shapes = {x.shard: (max(x.rows, 1), x.dim) for x in lookups}
        tables = {shard: number for number, shard in enumerate(shapes)}
        common: dict[str, Any] = {
            "feature_table_map": [tables[x.shard] for x in lookups],
            "pooling_mode": PoolingMode.MEAN if first.pooling == b"mean" else PoolingMode.SUM,
            "weights_precision": SparseType(first.dtype.decode()),
        }
        on_cpu = device.type == "cpu"
        info = optimizer_info(first.optimizer.decode())
        self._module: torch.nn.Module
        self._optimizer: torch.optim.Optimizer | None = None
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
            self._module = _ArenaModule(
                arena,
                [(rows, dim, place, compute) for rows, dim in shapes.values()],
                optimizer=EmbOptimType(info.fbgemm_types[0]),
                learning_rate=LEARNING_RATE,
                device=device,
                **common,
            )
        lengths = [_int64_tensor(x.ids.offsets, x.ids.samples + 1).diff() for x in lookups]
        ids = torch.cat([_int64_tensor(x.ids.ids, x.ids.count) for x in lookups]).to(device)
        offsets = torch.cat([torch.zeros(1, dtype=torch.int64), *lengths]).cumsum(0).to(device)
        weights = arena.allocate("inputs", torch.float32, len(ids)) if first.weighted else None
        self._input = (ids, offsets, weights)
        width = sum(x.dim for x in lookups)
        gradient = arena.allocate("inputs", torch.float32, first.ids.samples * width)
        self._gradient = gradient.view(-1, width)

    def step(self) -> None:
        self._module(*self._input).backward(self._gradient)
        if self._optimizer:
            self._optimizer.step()
            self._optimizer.zero_grad()


class Load:
    """The shards on one device, with a module for each precision, optimizer and pooling."""

    def __init__(self, lookups: Sequence[Lookup], arena: Arena):
        def kind(x: Lookup) -> tuple[object, ...]:
            return (x.is_replica, x.dtype, x.optimizer, x.pooling, x.weighted)

        arena.reset()
        active = sorted((x for x in lookups if x.ids.samples > 0), key=kind)
        self._groups = [
            _TableGroup(list(some), arena) for _, some in itertools.groupby(active, kind)
        ]

    def step(self) -> None:
        """Runs the forward pass, the backward pass and the optimizer update."""
        for group in self._groups:
            group.step()


def uses_generated_kernels() -> bool:
    """Returns whether FBGEMM detects AVX2. If not, it silently runs 10x slower reference loops."""
    import fbgemm_gpu

    try:
        library = ctypes.CDLL(fbgemm_gpu.__path__[0] + "/fbgemm.so")
        library.cpuinfo_initialize()
        has_avx2 = library["_ZN6fbgemm20fbgemmHasAvx2SupportEv"]
    except (OSError, AttributeError):
        return True  # this build does not export the check
    has_avx2.restype = ctypes.c_bool
    return bool(has_avx2())
