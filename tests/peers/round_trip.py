"""One rank of a TorchRec job: round_trip.py RANK STORE PLAN... trains with each plan in turn."""

import sys

import torch
import torch.distributed as dist
from autoshard_torch import load_plan
from autoshard_torch._commands import end_rank
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, PoolingType
from torchrec.distributed import DistributedModelParallel

RANKS, BATCH, RATE = 2, 16, 0.1
TABLES = {
    "ads": (500, 32, ["clicked", "seen"]),
    "users": (90, 16, ["user"]),
    "days": (7, 8, ["day"]),
}
FEATURES = {feature: rows for rows, _, features in TABLES.values() for feature in features}


class Model(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.sparse = EmbeddingBagCollection(
            [
                EmbeddingBagConfig(
                    rows,
                    dim,
                    name,
                    feature_names=features,
                    pooling=PoolingType.MEAN if name == "users" else PoolingType.SUM,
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


def copy_weights(whole, sharded):
    for name, tensor in sharded.state_dict().items():
        source = whole.state_dict()[name]
        if not hasattr(tensor, "local_shards"):
            tensor.detach().copy_(source)
            continue
        for shard in tensor.local_shards():
            (top, left), (rows, cols) = shard.metadata.shard_offsets, shard.metadata.shard_sizes
            shard.tensor.detach().copy_(source[top : top + rows, left : left + cols])


def train(rank, path):
    torch.manual_seed(0)
    whole, model = Model("cpu"), Model("meta")
    _apply_optimizer_in_backward(torch.optim.SGD, model.parameters(), {"lr": RATE})
    sharded = DistributedModelParallel(
        model, device=torch.device("cpu"), plan=load_plan(path, model)
    )
    assert type(sharded.module.sparse).__name__ == "ShardedEmbeddingBagCollection"
    copy_weights(whole, sharded)
    optimizer = torch.optim.SGD(whole.parameters(), lr=RATE)
    # TorchRec fuses no optimizer into a replicated table, and leaves it among the dense parameters.
    replicas = [p for p in sharded.parameters() if not hasattr(p, "_in_backward_optimizers")]
    dense = torch.optim.SGD([{"params": replicas}], lr=RATE)
    for step in range(4):
        expected = [whole(make_batch(RANKS * step + r)) for r in range(RANKS)]
        actual = sharded(make_batch(RANKS * step + rank))
        torch.testing.assert_close(actual, expected[rank], rtol=1e-4, atol=1e-5)
        actual.square().sum().mul(0.1).backward()
        dense.step()
        dense.zero_grad()
        optimizer.zero_grad()
        (torch.cat(expected).square().sum() * 0.1 / RANKS).backward()
        optimizer.step()


if __name__ == "__main__":
    own_rank = int(sys.argv[1])
    dist.init_process_group("gloo", f"file://{sys.argv[2]}", world_size=RANKS, rank=own_rank)
    for plan_path in sys.argv[3:]:
        train(own_rank, plan_path)
    dist.destroy_process_group()
    end_rank()
