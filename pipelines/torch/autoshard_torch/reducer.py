"""Wraps the C library's gradient reducer for tensors in host memory."""

from __future__ import annotations

import ctypes
import json
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from autoshard_torch import _library as c

DTYPES = {torch.float32: b"fp32", torch.float16: b"fp16", torch.bfloat16: b"bf16"}
Config = str | Mapping[str, Any]


class Batch:
    """One step's contiguous gradients and residuals by name, and the statistics of each."""

    def __init__(
        self, gradients: Mapping[str, torch.Tensor], residuals: Mapping[str, torch.Tensor]
    ):
        self._keep_alive = (gradients, residuals)
        self.reductions = (c.Reduction * len(gradients))()
        self.gradients = (c.Gradient * len(gradients))()
        for i, (name, tensor) in enumerate(gradients.items()):
            residual = residuals[name].data_ptr() if name in residuals else None
            self.gradients[i] = c.Gradient(
                name.encode(), DTYPES[tensor.dtype], tensor.numel(), tensor.data_ptr(), residual
            )


class Reducer:
    """One rank's encoder and decoder. An invalid configuration raises ValueError."""

    def __init__(self, config: Config, rank: int = 0, seed: int = 0):
        if not isinstance(config, str):  # NumPy's and PyTorch's scalars do not print as literals
            config = repr({k: v.item() if hasattr(v, "item") else v for k, v in config.items()})
        self.warnings: list[str] = []
        self._error = ctypes.create_string_buffer(c.ERROR_BYTES)
        warn = c.Tell(lambda message: self.warnings.append(message.decode(errors="replace")))
        self._handle = ctypes.c_void_p(
            c.library().autoshard_reducer_create(
                config.encode(errors="replace"), rank, ctypes.c_uint64(seed), warn, self._error
            )
        )
        if not self._handle:
            raise ValueError(self._error.value.decode(errors="replace"))
        weakref.finalize(self, c.library().autoshard_reducer_free, self._handle)

        described = c.Compression()
        c.library().autoshard_reducer_describe(self._handle, ctypes.byref(described))
        self.label: str = described.label.decode()
        self.config: dict[str, Any] = json.loads(described.config)
        self.communicator: str = described.communicator.decode()
        self.has_residual: bool = described.has_residual
        self.micro_benchmark: bool = described.micro_benchmark

    def _call(self, function: Any, batch: Batch, scale: float, *more: object) -> None:
        count, factor = ctypes.c_int64(len(batch.gradients)), ctypes.c_float(scale)
        if not function(
            self._handle, batch.gradients, count, factor, *more, batch.reductions, self._error
        ):
            raise RuntimeError(self._error.value.decode(errors="replace"))

    def encode(self, batch: Batch, step: int, scale: float = 1) -> torch.Tensor:
        """Returns this rank's payload: its messages end to end, valid until the next call."""
        payload = c.Parcel()
        encode = c.library().autoshard_reducer_encode
        self._call(encode, batch, scale, ctypes.c_int64(step), ctypes.byref(payload))
        memory = (ctypes.c_char * payload.bytes).from_address(payload.data)
        return torch.frombuffer(memory, dtype=torch.uint8)

    def average(
        self, batch: Batch, payloads: Sequence[torch.Tensor], ranks: int, scale: float = 1
    ) -> None:
        """Overwrites the gradients with the mean of the payloads. All-reduce passes their sum."""
        expected = 1 if self.communicator == "allreduce" else ranks
        given = (c.Parcel * expected)(*(c.Parcel(p.data_ptr(), p.nbytes) for p in payloads))
        self._call(c.library().autoshard_reducer_average, batch, scale, given, ranks)
