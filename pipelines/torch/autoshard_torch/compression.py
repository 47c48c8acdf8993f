"""A DistributedDataParallel communication hook that compresses gradients.

The hook holds DDP's buckets until the last one arrives, and then reduces all parameters at once, in
the model's order. The result therefore does not depend on DDP's bucketing, and an overflow is
detected before any error-feedback residual has changed.
"""

# No postponed annotations here: DDP compares the hook's with the classes themselves.
import math
import time
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from autoshard_torch.reducer import DTYPES, Batch, Config, Reducer


@dataclass
class CodecStats:
    """Statistics of one tensor that a codec encoded. Volumes are relative to its fp32 size."""

    tensor: str
    elements: int
    kept: int
    index_volume: float
    value_volume: float
    encode_ms: float
    decode_ms: float  # of all ranks' messages


@dataclass
class ExchangeStats:
    """Statistics of one step on this rank. After an overflow, both sizes are 0."""

    overflowed: bool = False
    bytes: int = 0
    dense_bytes: int = 0
    exchange_s: float = 0  # the total, including coding and waiting for other ranks
    coding_s: float = 0
    coded: list[CodecStats] = field(default_factory=list)

    @property
    def relative_volume(self) -> float:
        return self.bytes / self.dense_bytes if self.dense_bytes else math.nan


class _PendingBucket:
    """A bucket that waits to be reduced, with a copy of its elements in host memory."""

    def __init__(self, bucket: dist.GradBucket):
        self.buffer = bucket.buffer()
        self.parameters = bucket.parameters()
        self.future: torch.futures.Future[torch.Tensor] = torch.futures.Future(
            devices=None if self.buffer.is_cpu else [self.buffer.device]
        )

    def copy_to_host(self) -> None:
        dtype = self.buffer.dtype if self.buffer.dtype in DTYPES else torch.float32
        self.host = self.buffer.to_dense().to("cpu", dtype).reshape(-1)

    def gradients(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Pairs each parameter with its flat gradient, which is in the parameter's memory order."""
        sizes = [parameter.numel() for parameter in self.parameters]
        return zip(self.parameters, torch.split(self.host, sizes), strict=True)

    def complete(self) -> None:
        if self.buffer.is_sparse:
            dense = self.host.view(self.buffer.shape).to(self.buffer.device, self.buffer.dtype)
            self.future.set_result(dense.to_sparse(self.buffer.sparse_dim()))
        else:
            self.future.set_result(self.buffer.copy_(self.host))


class Compression:
    """The state of compression_hook: this rank's error-feedback residuals and its statistics.

    `config` is a dict, or the string that --grace_config takes. Given the `scaler` of
    mixed-precision training, residuals and thresholds are in the units of the unscaled gradient.
    `seed` must be the same on all ranks.
    """

    def __init__(
        self,
        model: DistributedDataParallel,
        config: Config,
        *,
        scaler: torch.amp.GradScaler | None = None,
        seed: int = 0,
    ):
        if not isinstance(model, DistributedDataParallel):
            raise TypeError(f"wrap the {type(model).__name__} in DistributedDataParallel first")
        if getattr(model, "skip_all_reduce_unused_params", False):
            raise ValueError("skip_all_reduce_unused_params withholds buckets that the hook needs")
        named = {
            name: parameter
            for name, parameter in model.module.named_parameters()
            if parameter.requires_grad and name not in model.parameters_to_ignore
        }
        for name, parameter in named.items():
            if parameter.is_complex():
                raise ValueError(f"{name} is complex, and only real gradients are compressed")

        self._group = model.process_group
        self._rank, self._world_size = dist.get_rank(self._group), dist.get_world_size(self._group)
        self._reducer = Reducer(config, self._rank, seed)
        for message in self._reducer.warnings if self._rank == 0 else ():
            warnings.warn(message, stacklevel=2)
        # NCCL can send only tensors that are on a GPU.
        on_host = "cpu:" in dist.get_backend_config(self._group)
        self._comm_device = torch.device("cpu") if on_host else model.device
        self._names = {parameter: name for name, parameter in named.items() if parameter.numel()}
        self._scaler = scaler
        self._may_be_unused = model.find_unused_parameters
        self._pending: list[_PendingBucket] = []
        self._bytes = self._dense_bytes = 0

        self.label, self.config = self._reducer.label, self._reducer.config
        self.step = 0
        self.latest = ExchangeStats()
        # A residual has its parameter's strides, which is how DDP lays out the gradient.
        self.residuals = {
            name: torch.zeros_like(parameter, dtype=torch.float32, device="cpu")
            for parameter, name in self._names.items()
            if self._reducer.has_residual
        }

    @property
    def mean_relative_volume(self) -> float:
        return self._bytes / self._dense_bytes if self._dense_bytes else math.nan

    def state_dict(self) -> dict[str, Any]:
        """Returns a copy of this rank's state. Each rank must save its own."""
        residuals = {name: residual.clone() for name, residual in self.residuals.items()}
        sizes = {"bytes": self._bytes, "dense_bytes": self._dense_bytes}
        owner = {"rank": self._rank, "world_size": self._world_size}
        return {"step": self.step, "residuals": residuals, **sizes, **owner}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restores this rank's state. Residuals that another rank saved raise ValueError."""
        saved = state["residuals"]
        owner = state.get("rank", self._rank), state.get("world_size", self._world_size)
        if saved and owner != (self._rank, self._world_size):
            raise ValueError(
                f"the compression state is that of rank {owner[0]} of {owner[1]}, but this is rank "
                f"{self._rank} of {self._world_size}; residuals differ between ranks, so save and "
                "load one state for each, or load none to start from zero residuals"
            )
        for name in sorted(saved.keys() | self.residuals.keys()):
            found, needed = (
                f"one of shape {list(side[name].shape)}" if name in side else "none"
                for side in (saved, self.residuals)
            )
            if found != needed:
                raise ValueError(f"the residual of {name}: {found} was saved, but {needed} is kept")
        self.step, self._bytes, self._dense_bytes = (
            state[key] for key in ("step", "bytes", "dense_bytes")
        )
        for name, residual in self.residuals.items():
            residual.copy_(saved[name])

    def _add_bucket(self, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        del self._pending[bucket.index() :]  # left over from a backward pass that failed
        self._pending.append(latest := _PendingBucket(bucket))
        if bucket.is_last():
            buckets, self._pending = self._pending, []
            self._exchange(buckets)
        return latest.future

    def _exchange(self, buckets: list[_PendingBucket]) -> None:
        if not buckets[0].buffer.is_cpu:
            torch.accelerator.synchronize(buckets[0].buffer.device)
        started = time.perf_counter()
        for bucket in buckets:
            bucket.copy_to_host()
        if self._any_rank_overflowed(buckets):
            self.latest = ExchangeStats(overflowed=True)
            for bucket in buckets:
                bucket.host.fill_(math.nan)
        else:
            found = dict(pair for bucket in buckets for pair in bucket.gradients())
            gradients = self._drop_unused(
                {n: found[p] for p, n in self._names.items() if p in found}
            )
            self.latest = self._reduce(gradients) if gradients else ExchangeStats()
        for bucket in buckets:
            bucket.complete()
        self.step += 1
        self._bytes += self.latest.bytes
        self._dense_bytes += self.latest.dense_bytes
        self.latest.exchange_s = time.perf_counter() - started

    def _any_rank_overflowed(self, buckets: list[_PendingBucket]) -> bool:
        extremes = (x for b in buckets if b.host.numel() for x in torch.aminmax(b.host))
        flags = torch.tensor([int(not all(map(math.isfinite, extremes)))], device=self._comm_device)
        dist.all_reduce(flags, group=self._group)
        return bool(flags)

    def _drop_unused(self, gradients: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Drops parameters that no rank used: DDP discards their result, losing the residual."""
        if not self._may_be_unused:
            return gradients
        flags = torch.tensor([int(g.any()) for g in gradients.values()], device=self._comm_device)
        dist.all_reduce(flags, group=self._group)
        return dict(item for item, used in zip(gradients.items(), flags, strict=True) if used)

    def _reduce(self, gradients: dict[str, torch.Tensor]) -> ExchangeStats:
        scale = self._scaler.get_scale() if self._scaler else 1
        batch = Batch(gradients, self.residuals)
        own = self._reducer.encode(batch, self.step, 1 / scale)
        self._reducer.average(
            batch, self._communicate(own.to(self._comm_device)), self._world_size, scale
        )

        exchange = ExchangeStats()
        for (name, gradient), reduction in zip(gradients.items(), batch.reductions, strict=True):
            elements = gradient.numel()
            exchange.bytes += reduction.bytes
            exchange.dense_bytes += 4 * elements
            exchange.coding_s += reduction.selecting + reduction.encoding + reduction.decoding
            if reduction.is_coded:
                volumes = (
                    reduction.index_bytes / (4 * elements),
                    reduction.value_bytes / (4 * elements),
                )
                times = 1e3 * reduction.encoding, 1e3 * reduction.decoding
                exchange.coded.append(CodecStats(name, elements, reduction.kept, *volumes, *times))
        return exchange

    def _communicate(self, own: torch.Tensor) -> list[torch.Tensor]:
        """Returns every rank's encoded bytes in host memory, or for all-reduce their sum."""
        if self._reducer.communicator == "allreduce":
            dist.all_reduce(own.view(torch.float32), group=self._group)
            return [own.cpu()]

        counts = torch.empty(self._world_size, 1, dtype=torch.int64, device=self._comm_device)
        dist.all_gather(list(counts), counts.new_tensor([len(own)]), group=self._group)
        sizes = counts.flatten().tolist()
        payloads = own.new_zeros(self._world_size, max(sizes))
        payloads[self._rank, : len(own)] = own
        if self._reducer.communicator == "allgather":
            dist.all_gather(list(payloads), payloads[self._rank].clone(), group=self._group)
        else:
            for rank, size in enumerate(sizes):
                source = dist.get_global_rank(self._group, rank)
                dist.broadcast(payloads[rank, :size], source, group=self._group)
        return [payload[:size] for payload, size in zip(payloads.cpu(), sizes, strict=True)]


def compression_hook(
    state: Compression, bucket: dist.GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """Register this with model.register_comm_hook(Compression(model, config), compression_hook)."""
    return state._add_bucket(bucket)


def compress(
    model: DistributedDataParallel,
    config: Config,
    *,
    scaler: torch.amp.GradScaler | None = None,
    seed: int = 0,
) -> Compression:
    """Registers compression_hook on the model and returns its state. See Compression."""
    state = Compression(model, config, scaler=scaler, seed=seed)
    model.register_comm_hook(state, compression_hook)
    return state
