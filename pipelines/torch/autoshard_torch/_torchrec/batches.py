"""Reads the sparse features of sample batches, whatever objects hold them."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torchrec import KeyedJaggedTensor

_MAX_DEPTH = 4  # of the objects around a KeyedJaggedTensor
_LOADER_SAMPLES, _LOADER_BATCHES = 2**16, 2**10
_IDS_PER_KEY = 256  # as many ids take as long to read as a feature of one batch does


class Bags(NamedTuple):
    """One feature of one batch."""

    lengths: torch.Tensor
    ids: torch.Tensor
    samples: int  # of the batch, which may have more or fewer than the feature has bags
    is_variable: bool


# For each key and each batch that has it, the bags. A batch may hold the key more than once.
Samples = dict[str, list[list[Bags]]]


def _jagged_tensors(holder: Any, depth: int = _MAX_DEPTH) -> Iterator[KeyedJaggedTensor]:
    if isinstance(holder, KeyedJaggedTensor):
        yield holder
        return
    if isinstance(holder, Mapping):
        members: Iterable[Any] = holder.values()
    elif isinstance(holder, list | tuple):
        members = holder
    elif dataclasses.is_dataclass(holder):
        members = (getattr(holder, field.name) for field in dataclasses.fields(holder))
    else:
        members = getattr(holder, "__dict__", {}).values()
    for member in members if depth > 0 else ():
        yield from _jagged_tensors(member, depth - 1)


def _is_one_batch(batches: Any) -> bool:
    if isinstance(batches, tuple):  # such as (dense, sparse, labels)
        return any(isinstance(item, torch.Tensor) for item in batches)
    is_indexed = hasattr(batches, "__getitem__")  # as a Dataset is
    return isinstance(batches, KeyedJaggedTensor | Mapping) or not (
        is_indexed or isinstance(batches, Iterable)
    )


def _check(tensor: KeyedJaggedTensor, place: str) -> None:
    ids = tensor.values()
    if ids.is_meta:
        raise ValueError(f"{place} is on the meta device, so it has no ids to read")
    if ids.is_floating_point() and ids.numel() > 0:
        raise ValueError(f"{place} has {ids.dtype} values, but ids must be integers")
    if (stated := sum(tensor.length_per_key())) != ids.numel():
        raise ValueError(f"{place} has {ids.numel()} ids, but its lengths add up to {stated}")


def _bags(tensor: KeyedJaggedTensor, samples: int, copy: bool) -> Iterator[tuple[str, Bags]]:
    lengths = torch.split(tensor.lengths().to("cpu", copy=copy).flatten(), tensor.stride_per_key())
    ids = torch.split(tensor.values().to("cpu", copy=copy), tensor.length_per_key())
    for key, own_lengths, own_ids in zip(tensor.keys(), lengths, ids, strict=True):
        yield key, Bags(own_lengths, own_ids, samples, tensor.variable_stride_per_key())


def read_batches(batches: Any, batch_size: int, global_batch_size: int, max_ids: int) -> Samples:
    """Reads whole batches, and at least one, until another would bring their ids over `max_ids`.

    A loader, which may never end, also stops when it has given a global batch and 65,536 samples,
    or 1,024 batches.

    If a batch's tensors differ in their strides, its size is `batch_size` if one has that, and
    otherwise the least.
    """
    batches = [batches] if _is_one_batch(batches) else batches
    is_loader = not isinstance(batches, Sequence)  # it may also reuse its buffers
    found: Samples = defaultdict(list)
    samples = ids = 0
    for number, batch in enumerate(batches, start=1):
        tensors = [tensor for tensor in _jagged_tensors(batch) if tensor.keys()]
        if not tensors:
            raise ValueError(
                f"batch {number - 1} is a {type(batch).__name__} that holds no KeyedJaggedTensor"
            )
        strides = [tensor.stride() for tensor in tensors if tensor.stride() > 0]
        size = batch_size if batch_size in strides else min(strides, default=0)
        own = defaultdict(list)
        for tensor in (tensor for tensor in tensors if tensor.stride() > 0):
            _check(tensor, f"batch {number - 1}")
            ids += tensor.values().numel() + _IDS_PER_KEY * len(tensor.keys())
            for key, bags in _bags(tensor, size, copy=is_loader):
                own[key].append(bags)
        for key, alternatives in own.items():
            found[key].append(alternatives)
        samples += size
        is_enough = samples >= max(global_batch_size, _LOADER_SAMPLES) or number >= _LOADER_BATCHES
        if ids + ids / number > max_ids or (is_loader and is_enough):
            break
    if not found:
        raise ValueError("batches must hold one or more KeyedJaggedTensors with samples")
    return dict(found)
