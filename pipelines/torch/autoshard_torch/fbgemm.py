"""Runs one device's load on FBGEMM's table-batched modules, grouped as TorchRec groups them."""

from __future__ import annotations

import ctypes
import itertools
import math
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
_POOLING_MODES = {b"sum": PoolingMode.SUM, b"mean": PoolingMode.MEAN, b"none": PoolingMode.NONE}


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


def _make_module(
    first: Lookup, shapes: list[tuple[int, int]], arena: Arena, **common: Any
) -> torch.nn.Module:
    """Returns the module for tables of these shapes, which are otherwise like `first`."""
    on_cpu = arena.device.type == "cpu"
    module: torch.nn.Module
    if first.is_replica:  # in fp32, as TorchRec keeps its replicas
        module = DenseTableBatchedEmbeddingBagsCodegen(shapes, use_cpu=on_cpu, **common)
        return module
    if on_cpu and first.dtype == b"bf16":
        raise ValueError("its CPU kernels cannot run bf16 tables; as-measure can time them")
    place = EmbeddingLocation.HOST if on_cpu else EmbeddingLocation.DEVICE
    compute = ComputeDevice.CPU if on_cpu else ComputeDevice.CUDA
    return _ArenaModule(
        arena,
        [(rows, dim, place, compute) for rows, dim in shapes],
        optimizer=EmbOptimType(optimizer_info(first.optimizer.decode() or "sgd").fbgemm_types[0]),
        learning_rate=LEARNING_RATE,
        weights_precision=SparseType(first.dtype.decode()),
        device=arena.device,
        **common,
    )


def _needs_single_bags(lookup: Lookup, arena: Arena) -> bool:
    """FBGEMM's dense CPU module sums even when told not to pool, so it gets a bag for each id."""
    return bool(lookup.pooling == b"none" and lookup.is_replica and arena.device.type == "cpu")


def _takes_variable_batch(lookup: Lookup) -> bool:
    """Whether FBGEMM takes a batch size for each feature. If not, they are padded to one size."""
    return not lookup.is_replica and lookup.pooling != b"none" and lookup.optimizer != b"adagrad"


class _TableGroup:
    """The lookups that share one FBGEMM module, with their input and output gradient."""

    def __init__(self, lookups: Sequence[Lookup], arena: Arena):
        first, device = lookups[0], arena.device
        pooling = _POOLING_MODES[first.pooling]
        ids = torch.cat([_int64_tensor(x.ids.ids, x.ids.count) for x in lookups])
        lengths = [_int64_tensor(x.ids.offsets, x.ids.samples + 1).diff() for x in lookups]
        if _needs_single_bags(first, arena):
            lookups, lengths, pooling = [first], [torch.ones_like(ids)], PoolingMode.SUM

        shapes = {x.shard: (max(x.rows, 1), x.dim) for x in lookups}
        tables = {shard: number for number, shard in enumerate(shapes)}
        self._module = _make_module(
            first,
            list(shapes.values()),
            arena,
            feature_table_map=[tables[x.shard] for x in lookups],
            pooling_mode=pooling,
        )

        sizes = [len(some) for some in lengths]
        self._input: dict[str, Any] = {"indices": ids.to(device)}
        output: tuple[int, ...]
        if min(sizes) < max(sizes) and _takes_variable_batch(first):
            self._input["batch_size_per_feature_per_rank"] = [[size] for size in sizes]
            output = (sum(size * x.dim for size, x in zip(sizes, lookups, strict=True)),)
        else:
            lengths = [torch.nn.functional.pad(x, (0, max(sizes) - len(x))) for x in lengths]
            pooled = (max(sizes), sum(x.dim for x in lookups))
            output = (len(ids), first.dim) if pooling == PoolingMode.NONE else pooled
        self._input["offsets"] = torch.cat([ids.new_zeros(1), *lengths]).cumsum(0).to(device)
        if first.weighted:
            self._input["per_sample_weights"] = arena.allocate("inputs", torch.float32, len(ids))

        self._gradient: torch.Tensor | None = None
        self._optimizer: torch.optim.Optimizer | None = None
        if first.optimizer:
            self._gradient = arena.allocate("inputs", torch.float32, math.prod(output)).view(output)
        if first.optimizer and first.is_replica:
            dense_class = getattr(torch.optim, optimizer_info(first.optimizer.decode()).dense_class)
            self._optimizer = dense_class(self._module.parameters(), lr=LEARNING_RATE)

    def step(self) -> None:
        if self._gradient is None:
            with torch.no_grad():
                self._module(**self._input)
            return
        self._module(**self._input).backward(self._gradient)
        if self._optimizer:
            self._optimizer.step()
            self._optimizer.zero_grad()


class Load:
    """The shards on one device, with a module for each precision, optimizer and pooling.

    FBGEMM also needs a module for each width of sequence tables.
    """

    def __init__(self, lookups: Sequence[Lookup], arena: Arena):
        def kind(x: Lookup) -> tuple[object, ...]:
            width = x.dim if x.pooling == b"none" else 0
            shard = x.shard if _needs_single_bags(x, arena) else 0
            return (x.is_replica, x.dtype, x.optimizer, x.pooling, x.weighted, width, shard)

        def has_output(x: Lookup) -> bool:
            return bool(x.ids.count if x.pooling == b"none" else x.ids.samples)

        arena.reset()
        active = sorted(filter(has_output, lookups), key=kind)
        self._groups = [
            _TableGroup(list(some), arena) for _, some in itertools.groupby(active, kind)
        ]

    def step(self) -> None:
        """Runs the forward pass, and in training the backward pass and the optimizer update."""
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
