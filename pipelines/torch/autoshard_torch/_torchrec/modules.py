"""Finds the embedding tables of a TorchRec model through its sharders, and sizes the rest of it."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torchrec.distributed.embedding_types import BaseQuantEmbeddingSharder
from torchrec.distributed.sharding_plan import get_default_sharders
from torchrec.distributed.types import ShardedModule
from torchrec.modules.embedding_modules import (
    EmbeddingBagCollectionInterface,
    EmbeddingCollectionInterface,
)
from torchrec.modules.feature_processor_ import FeatureProcessor, FeatureProcessorsCollection
from torchrec.modules.fused_embedding_modules import (
    FusedEmbeddingBagCollection,
    FusedEmbeddingCollection,
)
from torchrec.modules.mc_modules import ManagedCollisionCollection

# Kinds of module, by a prefix of the full name of their class or of a base class. These have
# placement rules or buffers that records cannot describe, even if they have a sharder.
_UNPLANNED = {
    "torchrec.modules.itep_": "pruned in training",
    "torchrec.modules.pec_embedding_modules.": "prioritized communication",
    "torchrec.modules.embedding_tower.": "an embedding tower",
    "torchrec.modules.object_pool.": "an object pool",
}
# Without a sharder, these stay whole on every rank, and must not be sharded from inside.
_SPARSE = (
    "torchrec.distributed.types.ShardedModule",
    "torchrec.modules.embedding_modules.",
    "torchrec.modules.feature_processor",
    "torchrec.modules.fp_embedding_modules.",
    "torchrec.modules.itep_",
    "torchrec.modules.mc_",
    "torchrec.modules.pec_embedding_modules.",
)

_UNPOOLED = (EmbeddingCollectionInterface, torch.nn.Embedding)
_DENSE_MULTIPLE = 6  # TorchRec's allowance for a weight, its gradient, its state and DDP's copies


@dataclass
class Table:
    name: str
    paths: list[str]  # all that lead to its module; TorchRec shards it at the first
    module: torch.nn.Module
    sharder: Any
    weight: torch.Tensor
    collection: Any  # the module itself or one inside it; None if it is not TorchRec's
    config: Any  # None without a collection
    is_feature_processed: bool
    collision_map: Any  # its ManagedCollisionModule, or None

    @property
    def path(self) -> str:
        return self.paths[0]

    @property
    def rows(self) -> int:
        return self.weight.shape[0]

    @property
    def dim(self) -> int:
        """A quantized weight has other columns: packed bytes, a scale and a bias."""
        return int(self.config.embedding_dim) if self.config else self.weight.shape[1]

    @property
    def feature_names(self) -> list[str]:
        return list((self.config and self.config.feature_names) or [self.name])

    @property
    def is_pooled(self) -> bool:
        return not isinstance(self.collection or self.module, _UNPOOLED)

    @property
    def is_fused(self) -> bool:
        return isinstance(self.module, FusedEmbeddingBagCollection | FusedEmbeddingCollection)

    @property
    def is_quantized(self) -> bool:
        return isinstance(self.sharder, BaseQuantEmbeddingSharder)


def _is_of_kind(module: torch.nn.Module, prefixes: str | tuple[str, ...]) -> bool:
    names = (f"{base.__module__}.{base.__name__}" for base in type(module).__mro__)
    return any(name.startswith(prefixes) for name in names)


def _label(path: str, module: torch.nn.Module) -> str:
    return f"{path or 'the model itself'} ({type(module).__name__})"


def _sparse_modules(
    module: torch.nn.Module, path: str, sharders: dict[type, Any]
) -> Iterator[tuple[str, torch.nn.Module]]:
    """Yields the outermost ones, in the order in which DistributedModelParallel meets them."""
    if type(module) in sharders or _is_of_kind(module, _SPARSE):
        yield path, module
        return
    seen: dict[int, str] = {}
    for name, child in module._modules.items():  # named_children would hide a second name
        own = f"{path}.{name}" if path else name
        if (first := seen.setdefault(id(child), own)) == own and child is not None:
            yield from _sparse_modules(child, own, sharders)
        elif type(child) in sharders:
            raise ValueError(
                f"{first} and {own} are the same {type(child).__name__} in one parent, and "
                "TorchRec would leave the second unsharded; keep one of them"
            )


def _tables_of(module: torch.nn.Module, paths: list[str], sharder: Any) -> Iterator[Table]:
    for prefix, kind in _UNPLANNED.items():
        if _is_of_kind(module, prefix):
            raise ValueError(
                f"{_label(paths[0], module)} is of a kind that cannot be planned ({kind}); use "
                "TorchRec's planner for this model"
            )
    configs: dict[str, tuple[Any, Any]] = {}
    maps: dict[str, torch.nn.Module] = {}
    is_processed = False
    for part in module.modules():
        if isinstance(part, EmbeddingBagCollectionInterface):
            configs.update({c.name: (part, c) for c in part.embedding_bag_configs()})
        elif isinstance(part, EmbeddingCollectionInterface):
            configs.update({c.name: (part, c) for c in part.embedding_configs()})
        elif isinstance(part, ManagedCollisionCollection):
            maps.update(part._managed_collision_modules)
        is_processed |= isinstance(part, FeatureProcessor | FeatureProcessorsCollection)
    for name, weight in sharder.shardable_parameters(module).items():
        if weight.dim() != 2:
            raise ValueError(f"{_label(paths[0], module)}: {name} is not a matrix of embeddings")
        collection, config = configs.get(name, (None, None))
        yield Table(
            name, paths, module, sharder, weight, collection, config, is_processed, maps.get(name)
        )


def find_tables(model: torch.nn.Module, sharders: Sequence[Any]) -> tuple[list[Table], list[str]]:
    """Returns the tables, and names the embedding modules that no sharder takes."""
    if kind := next((sharder for sharder in sharders if isinstance(sharder, type)), None):
        raise ValueError(f"sharders has the class {kind.__name__}; give an instance of it")
    by_type = {sharder.module_type: sharder for sharder in sharders}
    paths: dict[torch.nn.Module, list[str]] = {}
    for path, module in _sparse_modules(model, "", by_type):
        paths.setdefault(module, []).append(path)
    tables: list[Table] = []
    left_out = []
    for module, own in paths.items():
        if type(module) in by_type:
            tables += _tables_of(module, own, by_type[type(module)])
        elif isinstance(module, ShardedModule):
            raise ValueError(
                f"{_label(own[0], module)} is sharded already; pass a model that is not sharded yet"
            )
        elif inner := next((m for m in module.modules() if type(m) in by_type), None):
            raise ValueError(
                f"no sharder takes {_label(own[0], module)}, and TorchRec would train it wrongly "
                f"if only the {type(inner).__name__} inside it were sharded; add its sharder"
            )
        else:
            left_out.append(_label(own[0], module))
    return tables, left_out


def find_all_tables(model: torch.nn.Module, sharders: Sequence[Any] | None) -> list[Table]:
    """Like find_tables, but with TorchRec's default sharders, and no module may be left out."""
    tables, left_out = find_tables(model, get_default_sharders() if sharders is None else sharders)
    if left_out:
        raise ValueError(f"no sharder takes {', '.join(left_out)}; pass the sharders")
    if not tables:
        raise ValueError(f"this {type(model).__name__} holds no embedding collection")
    return tables


def dense_bytes(
    model: torch.nn.Module, sharded: Iterable[torch.nn.Module], is_inference: bool = False
) -> int:
    """Returns what TorchRec's planner reserves on each rank for the rest of the model."""
    skipped = {id(t) for module in set(sharded) for t in (*module.parameters(), *module.buffers())}
    total, lazy = 0, []
    copies = 1 if is_inference else _DENSE_MULTIPLE
    for multiple, named in (copies, model.named_parameters()), (1, model.named_buffers()):
        for name, tensor in named:
            if torch.nn.parameter.is_lazy(tensor):
                lazy.append(name)
            elif id(tensor) not in skipped:
                total += multiple * tensor.numel() * tensor.element_size()
    if lazy:
        message = f"these are lazy and have no size yet, so are not counted: {', '.join(lazy)}"
        warnings.warn(message, stacklevel=3)
    return total
