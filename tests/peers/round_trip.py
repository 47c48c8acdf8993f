"""A small TorchRec model, and a rank that trains it both sharded and unsharded to compare them.

A plan's file name ends with the pooling of the model's tables: .sum, .mean or .mixed.
"""

import sys

import torch
import torch.distributed as dist
from autoshard_torch import load_plan, replicated_parameters
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, PoolingType
from torchrec.distributed import DistributedModelParallel

RANKS, BATCH, LEARNING_RATE = 4, 16, 0.1
TABLES = {
    "ads": (500, 32, ["clicked", "seen"]),
    "users": (90, 16, ["user"]),
    "regions": (5, 8, ["region"]),  # its fourth block of rows is empty
    "days": (7, 8, ["day"]),
}
FEATURES = {feature: rows for rows, _, features in TABLES.values() for feature in features}
MEAN_TABLES = {"sum": (), "mixed": ("users",), "mean": tuple(TABLES)}


class Model(torch.nn.Module):
    def __init__(self, device, pooling="mixed"):
        super().__init__()
        self.sparse = EmbeddingBagCollection(
            [
                EmbeddingBagConfig(
                    rows,
                    dim,
                    name,
                    feature_names=features,
                    pooling=PoolingType.MEAN if name in MEAN_TABLES[pooling] else PoolingType.SUM,
                )
                for name, (rows, dim, features) in TABLES.items()
            ],
            device=torch.device(device),
        )

    def forward(self, batch):
        pooled = self.sparse(batch).to_dict()
        return torch.cat([pooled[feature] for feature in FEATURES], dim=1)


def make_batch(seed):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randint(4, (len(FEATURES), BATCH), generator=generator)
    ids = [
        torch.randint(rows, (int(own.sum()),), generator=generator)
        for rows, own in zip(FEATURES.values(), lengths, strict=True)
    ]
    return KeyedJaggedTensor.from_lengths_sync(list(FEATURES), torch.cat(ids), lengths.flatten())


def attach(model, optimizer=torch.optim.SGD):
    _apply_optimizer_in_backward(optimizer, model.sparse.parameters(), {"lr": LEARNING_RATE})
    return model


def paired_weights(unsharded, sharded, suffix=""):
    """Yields each shard or replica of this rank, with its part of the unsharded table."""
    for name, tensor in sharded.state_dict().items():
        if not name.endswith(suffix):
            continue
        source = unsharded.state_dict()[name]
        if not hasattr(tensor, "local_shards"):
            yield tensor.detach(), source
            continue
        for shard in tensor.local_shards():
            (top, left), (rows, cols) = shard.metadata.shard_offsets, shard.metadata.shard_sizes
            yield shard.tensor.detach(), source[top : top + rows, left : left + cols]


def train(rank, path):
    torch.manual_seed(0)
    unsharded, model = Model("cpu", path.suffix[1:]), attach(Model("meta", path.suffix[1:]))
    sharded = DistributedModelParallel(
        model, device=torch.device("cpu"), plan=load_plan(path, model)
    )
    assert type(sharded.module.sparse).__name__ == "ShardedEmbeddingBagCollection"
    for own, source in paired_weights(unsharded, sharded):
        own.copy_(source)
    optimizer = torch.optim.SGD(unsharded.parameters(), lr=LEARNING_RATE)
    dense = torch.optim.SGD(
        [{"params": list(replicated_parameters(sharded).values())}], lr=LEARNING_RATE
    )
    for step in range(2):
        expected = [unsharded(make_batch(RANKS * step + r)) for r in range(RANKS)]
        actual = sharded(make_batch(RANKS * step + rank))
        torch.testing.assert_close(actual, expected[rank], rtol=1e-4, atol=1e-5)
        actual.square().sum().mul(0.1).backward()
        dense.step()
        dense.zero_grad()
        optimizer.zero_grad()
        (torch.cat(expected).square().sum() * 0.1 / RANKS).backward()
        optimizer.step()
        for own, source in paired_weights(unsharded, sharded):
            torch.testing.assert_close(own, source, rtol=1e-4, atol=1e-6)


def train_each(paths):
    for path in paths:
        print(path.name, file=sys.stderr)  # so that a failure shows its plan
        train(dist.get_rank(), path)
