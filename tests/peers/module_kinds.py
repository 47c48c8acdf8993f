"""A small model of each kind of TorchRec module, with its batches and an unsharded reference."""

from functools import partial

import torch
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import (
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    EmbeddingCollection,
    EmbeddingConfig,
    KeyedJaggedTensor,
    KeyedTensor,
    PoolingType,
)
from torchrec.modules import feature_processor_ as processors
from torchrec.modules import mc_embedding_modules, mc_modules
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection
from torchrec.optim import SGD

META, CPU = torch.device("meta"), torch.device("cpu")
BATCH, MAX_LENGTH, LEARNING_RATE = 8, 3, 0.1
TABLES = {
    "ads": (200, 32, ["clicked", "seen"]),
    "users": (90, 16, ["user"]),
    "days": (8, 8, ["day"]),
}
FEATURES = {feature: rows for rows, _, features in TABLES.values() for feature in features}


def bag_configs(mean=()):
    pooling = {name: PoolingType.MEAN if name in mean else PoolingType.SUM for name in TABLES}
    return [
        EmbeddingBagConfig(rows, dim, name, feature_names=features, pooling=pooling[name])
        for name, (rows, dim, features) in TABLES.items()
    ]


def bags(device, weighted=False, mean=()):
    return EmbeddingBagCollection(bag_configs(mean), weighted, device)


def two_calls(device):
    """One table has other settings, and so needs its own call of FBGEMM."""
    module = bags(device)
    module.embedding_bags["users"].weight.settings = {"stochastic_rounding": False}
    return module


def sequences(device):
    configs = [EmbeddingConfig(r, 16, name, feature_names=f) for name, (r, _, f) in TABLES.items()]
    return EmbeddingCollection(configs, device)


def processed(device, as_collection):
    """One feature has no processor."""
    lengths = {feature: MAX_LENGTH for feature in FEATURES if feature != "seen"}
    weights = processors.PositionWeightedModuleCollection(lengths)
    if not as_collection:
        weights = {f: processors.PositionWeightedModule(MAX_LENGTH) for f in FEATURES}
    module = FeatureProcessedEmbeddingBagCollection(bags(device, weighted=True), weights)
    for number, weight in enumerate(module._feature_processors.parameters()):
        weight.data.copy_(torch.linspace(0.5, 2 + number, MAX_LENGTH))
    return module


def fused(device):
    if device == CPU:  # the reference, which must not update itself
        return bags(device)
    options = {"lr": LEARNING_RATE}
    return FusedEmbeddingBagCollection(bag_configs(), torch.optim.SGD, options, device=device)


def sorted_map(rows, device=META, **options):
    options = {"eviction_interval": 1} | options
    policy = options.pop("policy", mc_modules.DistanceLFU_EvictionPolicy())
    return mc_modules.MCHManagedCollisionModule(rows, device, policy, **options)


def managed(inner, make_map=sorted_map):
    is_pooled = isinstance(inner, EmbeddingBagCollection)
    configs = inner.embedding_bag_configs() if is_pooled else inner.embedding_configs()
    maps = {config.name: make_map(config.num_embeddings) for config in configs}
    collection = mc_modules.ManagedCollisionCollection(maps, configs)
    if is_pooled:
        return mc_embedding_modules.ManagedCollisionEmbeddingBagCollection(inner, collection)
    return mc_embedding_modules.ManagedCollisionEmbeddingCollection(inner, collection)


class Towers(torch.nn.ModuleDict):
    """Gives one batch to each member, and returns all of their outputs as one vector."""

    def forward(self, batch):
        return torch.cat([flatten(member(batch)) for member in self.values()])


def flatten(output):
    if isinstance(output, torch.Tensor):
        return output
    output = output[0] if isinstance(output, tuple) else output
    output = output.wait() if hasattr(output, "wait") else output
    if isinstance(output, KeyedTensor):
        return torch.cat([output[feature].flatten() for feature in FEATURES])
    return torch.cat([output[feature].values().flatten() for feature in FEATURES])


def shared(device):
    module = bags(device)
    return Towers({"query": Towers({"sparse": module}), "item": Towers({"sparse": module})})


KINDS = {
    "bags": bags,
    "mean": partial(bags, mean=["users"]),
    "two calls": two_calls,
    "weighted": partial(bags, weighted=True),
    "sequences": sequences,
    "processed": partial(processed, as_collection=True),
    "processed by feature": partial(processed, as_collection=False),
    "fused": fused,
    "same names": lambda device: Towers({"bags": bags(device), "sequences": sequences(device)}),
    "shared": shared,
    "managed bags": lambda device: managed(bags(device, mean=["users"])),
    "managed sequences": lambda device: managed(sequences(device)),
}


def build(kind, device=META):
    """A kind may have the prefix "variable ", which only concerns its batches."""
    model = Towers({"sparse": KINDS[kind.removeprefix("variable ")](device)})
    if device == META and "fused" not in kind:
        tables = [p for name, p in model.named_parameters() if name.endswith(".weight")]
        for table in tables:
            options = {"lr": LEARNING_RATE} | getattr(table, "settings", {})
            _apply_optimizer_in_backward(SGD, [table], options)
    return model


def make_batches(kind, seed):
    """Returns a batch, and the same samples with one bag of each feature for every sample."""
    generator = torch.Generator().manual_seed(seed)
    draw = partial(torch.randint, generator=generator)
    is_variable = kind.startswith("variable ")
    distinct, inverse = [], []
    for number, rows in enumerate(FEATURES.values()):
        count = 2 + (seed + 2 * number) % (BATCH - 1) if is_variable else BATCH
        lengths = draw(MAX_LENGTH + 1, (count,)).tolist()
        distinct.append([draw(rows, (length,)) for length in lengths])
        inverse.append(draw(count, (BATCH,)) if is_variable else torch.arange(BATCH))

    def keyed(features, **options):
        ids = torch.cat([bag for feature in features for bag in feature])
        lengths = torch.tensor([len(bag) for feature in features for bag in feature])
        weights = (ids % 5 + 1) / 3 if kind.endswith("weighted") else None
        return KeyedJaggedTensor(list(FEATURES), ids, weights, lengths, **options)

    expanded = keyed(
        [[own[i] for i in order] for own, order in zip(distinct, inverse, strict=True)]
    )
    if not is_variable:
        return expanded, expanded
    strides = [[len(own)] for own in distinct]
    indices = list(FEATURES), torch.stack(inverse)
    return keyed(distinct, stride_per_key_per_rank=strides, inverse_indices=indices), expanded
