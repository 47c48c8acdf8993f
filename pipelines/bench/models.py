"""DLRM and NCF in PyTorch, with as-run's parameter names, and readers for their data."""

from __future__ import annotations

import gzip
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

Batch = dict[str, torch.Tensor]


def load_batch(folder: Path, iteration: int, micro_batch: int = 0, rank: int = 0) -> Batch:
    """Reads one file that as-run --save-batches wrote."""
    tensors = load_file(folder / f"{iteration}-{micro_batch}-{rank}.safetensors")
    return {name: t if t.is_floating_point() else t.long() for name, t in tensors.items()}


def _mlp(widths: Sequence[int], ends_in_relu: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        linear = nn.Linear(inputs, outputs)
        nn.init.normal_(linear.weight, std=math.sqrt(2 / (inputs + outputs)))
        nn.init.normal_(linear.bias, std=math.sqrt(1 / outputs))
        layers += [linear, nn.ReLU()]
    return nn.Sequential(*(layers if ends_in_relu else layers[:-1]))


class Dlrm(nn.Module):
    """`tables` is the list of tables in a task record."""

    def __init__(
        self,
        tables: list[dict[str, Any]],
        bottom: Sequence[int] = (512, 256, 64),
        top: Sequence[int] = (512, 256),
        sparse: bool = False,
    ) -> None:
        super().__init__()
        self.dim = max(table["dim"] for table in tables)
        self.features = [
            (t, table.get("pooling") == "mean")
            for t, table in enumerate(tables)
            for _ in table.get("features", [table])
        ]
        self.emb_l = nn.ModuleList()
        for table in tables:
            bag = nn.EmbeddingBag(
                table["rows"], table["dim"], mode="sum", include_last_offset=True, sparse=sparse
            )
            nn.init.uniform_(bag.weight, -(table["rows"] ** -0.5), table["rows"] ** -0.5)
            self.emb_l.append(bag)
        vectors = len(self.features) + 1
        self.bot_l = _mlp([13, *bottom, self.dim], True)
        self.top_l = _mlp([self.dim + vectors * (vectors - 1) // 2, *top, 1], False)

    def forward(self, batch: Batch) -> torch.Tensor:
        vectors = [self.bot_l(batch["dense"])]
        for f, (t, is_mean) in enumerate(self.features):
            offsets = batch[f"offsets.{f}"]
            pooled = self.emb_l[t](batch[f"ids.{f}"], offsets, batch.get(f"id_weights.{f}"))
            if is_mean:
                pooled = pooled / offsets.diff().clamp(min=1)[:, None]
            vectors.append(nn.functional.pad(pooled, (0, self.dim - pooled.shape[1])))
        stacked = torch.stack(vectors, dim=1)
        rows, cols = torch.tril_indices(len(vectors), len(vectors), -1)
        dots = (stacked @ stacked.mT)[:, rows, cols]
        logits: torch.Tensor = self.top_l(torch.cat([vectors[0], dots], dim=1))
        return logits[:, 0]


class Ncf(nn.Module):
    def __init__(self, users: int, items: int, factors: int, layers: Sequence[int]) -> None:
        super().__init__()
        self.mf_user_embed = nn.Embedding(users, factors)
        self.mf_item_embed = nn.Embedding(items, factors)
        self.mlp_user_embed = nn.Embedding(users, layers[0] // 2)
        self.mlp_item_embed = nn.Embedding(items, layers[0] // 2)
        for table in self.parameters():
            nn.init.normal_(table, std=0.01)
        self.mlp = nn.ModuleList(nn.Linear(*widths) for widths in pairwise(layers))
        self.final = nn.Linear(factors + layers[-1], 1)

    def forward(self, batch: Batch) -> torch.Tensor:
        users, items = batch["ids.0"], batch["ids.1"]
        x = torch.cat([self.mlp_user_embed(users), self.mlp_item_embed(items)], dim=1)
        for layer in self.mlp:
            x = layer(x).relu()
        product = self.mf_user_embed(users) * self.mf_item_embed(items)
        logits: torch.Tensor = self.final(torch.cat([product, x], dim=1))
        return logits[:, 0]


def log_loss(model: nn.Module, batch: Batch) -> torch.Tensor:
    return nn.functional.binary_cross_entropy_with_logits(model(batch), batch["labels"])


def auc(scores: torch.Tensor, labels: torch.Tensor) -> float:
    gaps = scores[labels == 1][:, None] - scores[labels == 0][None, :]
    return float((gaps.sign().double().mean() + 1) / 2)


def _hash(value: str) -> int:
    """The hash of a categorical value, as autoshard-folder(5) specifies it."""
    x = 0xCBF29CE484222325
    for byte in value.encode():
        x = (x ^ byte) * 0x100000001B3 % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


@dataclass
class Criteo:
    """A log in Criteo's layout. Ids are -1 where a value is missing."""

    labels: torch.Tensor
    dense: torch.Tensor
    ids: torch.Tensor
    vocabularies: list[dict[str, int]]

    @classmethod
    def read(cls, path: Path, vocabularies: list[dict[str, int]] | None = None) -> Criteo:
        with gzip.open(path, "rt") as file:
            rows = [line.rstrip("\r\n").split("\t") for line in file]
        known = vocabularies or [
            {value: row for row, value in enumerate(sorted(set(column) - {""}, key=_hash))}
            for column in list(zip(*rows, strict=True))[14:]
        ]
        numbers = torch.tensor([[float(cell or 0) for cell in row[:14]] for row in rows])
        ids = [
            [v.get(cell, len(v)) if cell else -1 for cell, v in zip(row[14:], known, strict=True)]
            for row in rows
        ]
        dense = numbers[:, 1:].sign() * numbers[:, 1:].abs().log1p()
        return cls(numbers[:, 0], dense, torch.tensor(ids), known)

    def tables(self, dim: int) -> list[dict[str, Any]]:
        return [{"rows": len(vocabulary) + 1, "dim": dim} for vocabulary in self.vocabularies]

    def batch(self, samples: torch.Tensor | slice = slice(None)) -> Batch:
        batch = {"labels": self.labels[samples], "dense": self.dense[samples]}
        for f, ids in enumerate(self.ids[samples].T):
            batch[f"ids.{f}"] = ids[ids >= 0]
            batch[f"offsets.{f}"] = nn.functional.pad((ids >= 0).cumsum(0), (1, 0))
        return batch


def train_dlrm(model: Dlrm, batches: Sequence[Batch], lr: float) -> None:
    """Trains with PyTorch's own optimizers: SparseAdam for the tables, and Adam for the rest."""
    layers = [*model.bot_l.parameters(), *model.top_l.parameters()]
    optimizers = [
        torch.optim.SparseAdam(model.emb_l.parameters(), lr),
        torch.optim.Adam(layers, lr),
    ]
    for batch in batches:
        model.zero_grad()
        torch.autograd.backward(log_loss(model, batch))
        for optimizer in optimizers:
            optimizer.step()
