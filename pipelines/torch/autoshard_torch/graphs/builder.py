"""Turns the calls of a step into ops and edges, by following the storage behind each tensor.

A view is no op: its readers read the storage. A call that only changes its one input in place,
before anything else has read it, is folded into the op that wrote that input. Any other in-place
call is an op with no output, in the group of the storage's maker, which follows the earlier readers
and precedes the later ones.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from autoshard_torch._records import Record
from autoshard_torch.graphs.step import Call


@dataclass(eq=False)
class Op:
    name: str
    module: str | None
    backward: bool = False
    outputs: list[Storage] = field(default_factory=list)
    persistent_bytes: int = 0
    outputs_persist: bool = False
    tied_to: Op | None = None
    groups: set[str] = field(default_factory=set)
    sources: dict[Op, set[Storage]] = field(default_factory=dict)  # with none, it only follows
    moved: set[str] = field(default_factory=set)
    calls: list[int] = field(default_factory=list)  # whose time and scratch are its own

    def join(self, other: Op) -> None:
        self.groups.add(other.name)
        other.groups.add(other.name)

    def follow(self, other: Op) -> set[Storage]:
        return self.sources.setdefault(other, set())


@dataclass(eq=False)
class Storage:
    size: int
    maker: Op | None = None  # for a weight, the first of its names to be read
    names: dict[str, str | None] = field(default_factory=dict)  # a weight's, with their modules
    writer: Op | None = None
    readers: list[Op] = field(default_factory=list)  # since it was last written
    is_read: bool = False


def _key(tensor: torch.Tensor) -> StorageWeakRef:
    """It keeps the storage's address from being used again, but not its bytes."""
    if tensor.layout != torch.strided:
        raise ValueError(f"a tensor has the layout {tensor.layout}; only dense ones can be sized")
    return StorageWeakRef(tensor.untyped_storage())


def _ancestors(module: str) -> list[str]:
    """From the model itself down to the module."""
    parts = module.split(".") if module else []
    return [".".join(parts[:count]) for count in range(len(parts) + 1)]


def _kinship(a: str | None, b: str | None) -> int:
    return len(set(_ancestors(a or "")) & set(_ancestors(b or "")))


class Ledger:
    def __init__(
        self,
        weights: Mapping[str, torch.Tensor],
        constants: Mapping[str, torch.Tensor],
        inputs: Mapping[str, torch.Tensor],
    ):
        self._ops: list[Op] = []
        self._storages: dict[StorageWeakRef, Storage] = {}
        self._weights: dict[str, Op] = {}  # those that have an op so far
        self._names = Counter([*weights, *constants])
        self._op_of: list[Op | None] = []  # for each call; a view's is that of its storage
        self._made_bytes: list[int] = []  # the same
        self._latest: Op | None = None
        for name, tensor in {**constants, **weights}.items():
            storage = self._storages.setdefault(_key(tensor), Storage(self._size(tensor)))
            storage.names[name] = name.rpartition(".")[0] if name in weights else None
        for name, tensor in inputs.items():
            if _key(tensor) not in self._storages:  # the caller holds it for the whole step
                op = Op(self._unique(name), None, outputs_persist=True)
                op.persistent_bytes = self._make(op, [tensor])
                self._ops.append(op)

    def add(self, call: Call, results: list[torch.Tensor]) -> None:
        reads, writes = self._find(call.reads), self._find(call.writes)
        fresh = {_key(t): t for t in [*results, *call.saves] if _key(t) not in self._storages}
        if call.may_be_view and not fresh and not writes:
            op, payer = (reads[0].writer if reads else None), self._latest
            self._made_bytes.append(0)
        else:
            op = payer = self._host(call, reads, writes) or self._begin(call, reads, writes)
            self._made_bytes.append(self._make(op, list(fresh.values())))
            self._latest = op
        if payer:
            payer.calls.append(len(self._op_of))
        self._op_of.append(op)

    def finish(self, times_us: list[float], rises: list[int]) -> Record:
        """A record's ops and edges, given each call's time and the most bytes that it added."""
        ops = self._with_unread_weights()
        scratch = [max(rise - made, 0) for rise, made in zip(rises, self._made_bytes, strict=True)]
        kept = {op: [s for s in op.outputs if s.is_read or op.outputs_persist] for op in ops}
        position = {op: i for i, op in enumerate(ops)}
        records, edges = [], []
        for op in ops:
            unread = sum(s.size for s in op.outputs) - sum(s.size for s in kept[op])
            optional = {
                "temp_bytes": unread + max((scratch[call] for call in op.calls), default=0),
                "persistent_bytes": op.persistent_bytes,
                "outputs_persist": op.outputs_persist,
                "tied_to": op.tied_to and op.tied_to.name,
                "backward": op.backward,
                "group": sorted(op.groups) if len(op.groups) > 1 else "".join(op.groups),
                "moved": sorted(op.moved),
            }
            time_us = max(round(sum(times_us[call] for call in op.calls)), 1)
            records.append(
                {"name": op.name, "time_us": time_us, "outputs": [s.size for s in kept[op]]}
                | {key: value for key, value in optional.items() if value}
                | ({} if op.module is None else {"module": op.module})
            )
            for source, storages in op.sources.items():
                edge: Record = {"from": position[source], "to": position[op]}
                if len(storages) < len(kept[source]):
                    edge["outputs"] = [i for i, s in enumerate(kept[source]) if s in storages]
                edges.append(edge)
        return {"ops": records, "edges": edges}

    @staticmethod
    def _size(tensor: torch.Tensor) -> int:
        return int(tensor.untyped_storage().nbytes())

    def _unique(self, stem: str) -> str:
        self._names[stem] += 1
        return stem if self._names[stem] == 1 else f"{stem}#{self._names[stem]}"

    def _find(self, tensors: list[torch.Tensor]) -> list[Storage]:
        """One that nobody was seen to make is a Python number, which autograd has wrapped."""
        keys = dict.fromkeys(_key(tensor) for tensor in tensors)
        return [self._storages[key] for key in keys if key in self._storages]

    def _make(self, op: Op, tensors: list[torch.Tensor]) -> int:
        for tensor in tensors:
            op.outputs.append(Storage(self._size(tensor), maker=op, writer=op))
            self._storages[_key(tensor)] = op.outputs[-1]
        return sum(map(self._size, tensors))

    @staticmethod
    def _host(call: Call, reads: list[Storage], writes: list[Storage]) -> Op | None:
        """The op that an in-place call can be folded into."""
        if len(reads) != 1 or writes != reads or reads[0].readers:
            return None
        host = reads[0].writer
        return (
            host if host and not host.outputs_persist and host.backward == call.backward else None
        )

    def _begin(self, call: Call, reads: list[Storage], writes: list[Storage]) -> Op:
        served = None if call.serves is None else self._op_of[call.serves]
        op = Op(self._unique(f"{served.name}:{call.name}" if served else call.name), call.module)
        op.backward, op.persistent_bytes = call.backward, call.persistent_bytes
        if served:
            op.module = served.module
            op.join(served)
        moved = self._find(call.moved)
        for storage in reads:
            source = self._source(storage, op)
            op.follow(source).add(storage)
            storage.is_read = True
            if storage.writer and storage.writer is not storage.maker:
                op.follow(storage.writer)
            if storage in moved:
                op.moved.add(source.name)
            if storage in writes:
                op.join(source)
                for reader in storage.readers:
                    op.follow(reader)
                storage.writer, storage.readers = op, []
            else:
                storage.readers.append(op)
        self._ops.append(op)
        return op

    def _source(self, storage: Storage, reader: Op) -> Op:
        """torch.export keeps one name of a tied weight, so each reader takes its nearest."""
        if storage.maker and not storage.names:
            return storage.maker
        name = max(storage.names, key=lambda name: _kinship(storage.names[name], reader.module))
        if name not in self._weights:
            self._ops.append(self._weight(name, storage, beside=reader))
        return self._weights[name]

    def _weight(self, name: str, storage: Storage, beside: Op) -> Op:
        op = Op(name, storage.names[name], outputs=[storage], outputs_persist=True)
        op.tied_to, op.persistent_bytes = storage.maker, 0 if storage.maker else storage.size
        op.join(beside)
        storage.maker = storage.maker or op
        self._weights[name] = op
        return op

    def _with_unread_weights(self) -> list[Op]:
        """Each goes after the last op of the nearest module that has any, and in its group."""
        forward = [op for op in self._ops if not op.backward]
        last = {"": forward[-1]} | {
            ancestor: op
            for op in forward
            if op.module is not None and not op.outputs_persist
            for ancestor in _ancestors(op.module)
        }
        after: dict[Op, list[Op]] = {}
        for storage in self._storages.values():
            for name, module in storage.names.items():
                if name not in self._weights and module is not None:
                    host = next(last[a] for a in reversed(_ancestors(module)) if a in last)
                    after.setdefault(host, []).append(self._weight(name, storage, beside=host))
        return [each for op in self._ops for each in (op, *after.get(op, ()))]
