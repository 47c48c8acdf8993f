"""Runs autoshard's embedding kernels on PyTorch tensors, through bridge.c.

The structures mirror kernels/embedding_bags.h. $AS_BRIDGE names the shared library.
"""

from __future__ import annotations

import ctypes as c
import itertools
import os
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import torch

LEARNING_RATE = 0.01
EPSILON = 1e-8
_FLUSH, _FORWARD, _BACKWARD_UPDATE, _WAIT = range(4)
_DTYPES = (torch.float16, torch.float32, torch.bfloat16)
_POOLINGS = ("sum", "mean", "none")


@dataclass
class Table:
    weights: torch.Tensor
    optimizer: str = "sgd"
    first_moment: torch.Tensor | None = None
    second_moment: torch.Tensor | None = None


@dataclass
class Lookup:
    """One feature's bags: int32 ids, and int32 offsets that start at 0."""

    table: int
    ids: torch.Tensor
    offsets: torch.Tensor
    id_weights: torch.Tensor | None = None
    pooling: str = "sum"


class _Table(c.Structure):
    _fields_ = (
        ("name", c.c_char_p),
        ("rows", c.c_int64),
        ("dim", c.c_int32),
        ("dtype", c.c_int),
        ("optimizer", c.c_int),
        ("weights", c.c_void_p),
        ("first_moment", c.c_void_p),
        ("second_moment", c.c_void_p),
        ("gradient", c.c_int64 * 4),
    )


class _Lookup(c.Structure):
    _fields_ = (
        ("table", c.c_int32),
        ("pooling", c.c_int),
        ("samples", c.c_uint32),
        ("count", c.c_uint32),
        ("offsets", c.c_void_p),
        ("ids", c.c_void_p),
        ("id_weights", c.c_void_p),
        ("output", c.c_void_p),
        ("output_gradient", c.c_void_p),
        ("stride", c.c_int64),
    )


class _Bags(c.Structure):
    _fields_ = (
        ("tables", c.POINTER(_Table)),
        ("ntables", c.c_size_t),
        ("lookups", c.POINTER(_Lookup)),
        ("nlookups", c.c_size_t),
        ("is_forward_only", c.c_bool),
    )


class _Step(c.Structure):
    _fields_ = (
        ("learning_rate", c.c_float),
        ("epsilon", c.c_float),
        ("beta1", c.c_float),
        ("beta2", c.c_float),
        ("number", c.c_int64),
    )


def _address(tensor: torch.Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def _load_library() -> c.CDLL:
    library = c.CDLL(os.environ["AS_BRIDGE"])
    library.bridge_new.restype = c.c_void_p
    library.bridge_error.restype = library.bridge_hardware.restype = c.c_char_p
    library.bridge_open.restype = library.bridge_bind.restype = c.c_bool
    library.bridge_call.restype = c.c_bool
    return library


class Bags:
    """Tables and lookups bound to the kernels.

    `output` and `gradient` are laid out as FBGEMM's: [samples, total dim], or [total ids, dim] if
    the lookups are unpooled. They must then all be so, and of one width.
    """

    def __init__(self, tables: Sequence[Table], lookups: Sequence[Lookup], threads: int = 1):
        self._tensors = (tables, lookups)  # the C side holds only their addresses
        self._library = _load_library()
        self._handle = c.c_void_p(self._library.bridge_new())
        weakref.finalize(self, self._library.bridge_free, self._handle)
        self._step = _Step(LEARNING_RATE, EPSILON, 0.9, 0.999, 0)

        device = tables[0].weights.device
        dims = [tables[lookup.table].weights.shape[1] for lookup in lookups]
        if lookups[0].pooling == "none":
            sizes = [len(lookup.ids) * dims[0] for lookup in lookups]
            self.output = torch.zeros(sum(sizes) // dims[0], dims[0], device=device)
        else:
            sizes = dims
            self.output = torch.zeros(len(lookups[0].offsets) - 1, sum(dims), device=device)
        starts = itertools.accumulate(sizes, initial=0)
        self.gradient = torch.randn_like(self.output)
        self._bags = _Bags(
            (_Table * len(tables))(*map(self._describe_table, tables)),
            len(tables),
            (_Lookup * len(lookups))(*map(self._describe_lookup, lookups, starts)),
            len(lookups),
        )
        self._check(self._library.bridge_open(self._handle, 0 if self.output.is_cuda else threads))
        self._check(self._library.bridge_bind(self._handle, c.byref(self._bags)))
        self.hardware: str = self._library.bridge_hardware(self._handle).decode()

    def _describe_table(self, table: Table) -> _Table:
        optimizer = self._library.bridge_optimizer(table.optimizer.encode())
        if optimizer < 0:
            raise ValueError(f"the kernels have no optimizer called {table.optimizer}")
        return _Table(
            None,
            *table.weights.shape,
            _DTYPES.index(table.weights.dtype),
            optimizer,
            _address(table.weights),
            _address(table.first_moment),
            _address(table.second_moment),
        )

    def _describe_lookup(self, lookup: Lookup, start: int) -> _Lookup:
        if lookup.ids.dtype != torch.int32 or lookup.offsets.dtype != torch.int32:
            raise TypeError("ids and offsets must be int32")
        return _Lookup(
            lookup.table,
            _POOLINGS.index(lookup.pooling),
            len(lookup.offsets) - 1,
            len(lookup.ids),
            _address(lookup.offsets),
            _address(lookup.ids),
            _address(lookup.id_weights),
            _address(self.output.view(-1)[start:]),
            _address(self.gradient.view(-1)[start:]),
            self.output.shape[1],
        )

    def _check(self, ok: bool) -> None:
        if not ok:
            raise RuntimeError(self._library.bridge_error(self._handle).decode())

    def _call(self, *calls: int) -> None:
        for call in calls:
            self._check(self._library.bridge_call(self._handle, call, c.byref(self._step)))

    def flush_cache(self) -> None:
        self._call(_FLUSH, _WAIT)

    def forward(self) -> None:
        self._call(_FORWARD, _WAIT)

    def step(self) -> None:
        """Runs the forward pass, and the backward pass from `gradient` with the fused update."""
        self._step.number += 1
        self._call(_FORWARD, _BACKWARD_UPDATE, _WAIT)
