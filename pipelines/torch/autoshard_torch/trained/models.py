"""as-run's models in plain PyTorch, with the parameter names of its checkpoints."""

# TorchScript reads the annotations, so they are not postponed.
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def _mlp(widths: Sequence[int], dropout: float = 0.0) -> list[nn.Module]:
    """Linear layers at even positions, each followed by its activation."""
    return [
        layer
        for inputs, outputs in pairwise(widths)
        for layer in (nn.Linear(inputs, outputs), nn.Sequential(nn.ReLU(), nn.Dropout(dropout)))
    ]


class DLRM(nn.Module):
    """`tables` are those of a task record. The features of all tables are numbered in order."""

    def __init__(
        self,
        tables: Sequence[Mapping[str, Any]],
        dense_inputs: int,
        bottom_mlp: Sequence[int],
        top_mlp: Sequence[int],
        dropout: float = 0.0,
    ):
        super().__init__()
        self.dim: int = max(table["dim"] for table in tables)
        self.features_per_table = [len(table.get("features", [table])) for table in tables]
        self.is_mean = [table.get("pooling") == "mean" for table in tables]
        self.emb_l = nn.ModuleList(
            nn.EmbeddingBag(table["rows"], table["dim"], mode="sum", include_last_offset=True)
            for table in tables
        )
        vectors = 1 + sum(self.features_per_table)
        interactions = self.dim + vectors * (vectors - 1) // 2
        self.bot_l = nn.Sequential(*_mlp([max(dense_inputs, 1), *bottom_mlp, self.dim]))
        self.top_l = nn.Sequential(*_mlp([interactions, *top_mlp, 1], dropout)[:-1])

    def logits(
        self,
        dense: Tensor,
        offsets: list[Tensor],
        ids: list[Tensor],
        id_weights: list[Tensor | None] | None = None,
    ) -> Tensor:
        """Takes [samples, dense inputs], and each feature's bags as nn.EmbeddingBag does.

        The offsets include the last one. A model with no dense inputs reads one that is 0.
        """
        vectors = [self.bot_l(functional.pad(dense, (0, 1)) if dense.shape[1] == 0 else dense)]
        for t, table in enumerate(self.emb_l):
            for _ in range(self.features_per_table[t]):
                f = len(vectors) - 1
                pooled = table(ids[f], offsets[f], None if id_weights is None else id_weights[f])
                if self.is_mean[t]:
                    pooled = pooled / offsets[f].diff().clamp(min=1)[:, None]
                vectors.append(functional.pad(pooled, (0, self.dim - pooled.shape[1])))
        stacked = torch.stack(vectors, dim=1)
        pairs = torch.tril_indices(len(vectors), len(vectors), -1, device=dense.device)
        dots = (stacked @ stacked.mT)[:, pairs[0], pairs[1]]
        logits: Tensor = self.top_l(torch.cat([vectors[0], dots], dim=1))
        return logits[:, 0]

    def forward(
        self,
        dense: Tensor,
        offsets: list[Tensor],
        ids: list[Tensor],
        id_weights: list[Tensor | None] | None = None,
    ) -> Tensor:
        """Returns each sample's score, which is the sigmoid of its logit."""
        return self.logits(dense, offsets, ids, id_weights).sigmoid()


class NCF(nn.Module):
    """NeuMF. `rows` has the number of rows of each of its four tables, by name."""

    def __init__(
        self, rows: Mapping[str, int], factors: int, layers: Sequence[int], dropout: float = 0.0
    ):
        super().__init__()
        self.mf_user_embed = nn.Embedding(rows["mf_user_embed"], factors)
        self.mf_item_embed = nn.Embedding(rows["mf_item_embed"], factors)
        self.mlp_user_embed = nn.Embedding(rows["mlp_user_embed"], layers[0] // 2)
        self.mlp_item_embed = nn.Embedding(rows["mlp_item_embed"], layers[0] // 2)
        self.mlp = nn.ModuleList(nn.Linear(*widths) for widths in pairwise(layers))
        self.dropout = nn.Dropout(dropout)
        self.final = nn.Linear(factors + layers[-1], 1)

    def logits(self, users: Tensor, items: Tensor) -> Tensor:
        """Takes rows, which broadcast. Row -1 is an unknown id, whose embeddings are 0."""
        users, items = torch.broadcast_tensors(users, items)  # type: ignore[no-untyped-call]
        has_user, has_item = (users >= 0).unsqueeze(-1), (items >= 0).unsqueeze(-1)
        users, items = users.clamp(min=0), items.clamp(min=0)
        product = self.mf_user_embed(users) * has_user * self.mf_item_embed(items) * has_item
        user, item = self.mlp_user_embed(users) * has_user, self.mlp_item_embed(items) * has_item
        x = torch.cat([user, item], dim=-1)
        for layer in self.mlp:
            x = self.dropout(layer(x).relu())
        logits: Tensor = self.final(torch.cat([product, x], dim=-1))
        return logits.squeeze(-1)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """Returns each pair's score, which is the sigmoid of its logit."""
        return self.logits(users, items).sigmoid()
