"""Finds the embedding tables of a TorchRec model, and sizes its dense layers."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import torch

from autoshard_torch._records import Record

if TYPE_CHECKING:
    from torchrec import EmbeddingBagCollection, EmbeddingBagConfig

# Modules that cannot be planned, by a prefix of the full name of their class or of a base class.
# TorchRec would replicate such a module on every rank if the plan left it out, and would silently
# train it wrongly if the EmbeddingBagCollection inside it were sharded.
_UNSUPPORTED = {
    "torchrec.distributed.types.ShardedModule": "already sharded",
    "torchrec.quant.": "quantized",
    "torchrec.modules.fused_embedding_modules.": "fused",
    "torchrec.modules.mc_": "managed-collision",
    "torchrec.modules.fp_embedding_modules.": "feature-processed",
    "torchrec.modules.feature_processor": "feature processor",
    "torchrec.modules.itep_": "pruned in training",
    "torchrec.modules.pec_embedding_modules.": "sequence",
    "torchrec.modules.embedding_modules.EmbeddingCollection": "sequence",
}

_DENSE_MULTIPLE = 6  # TorchRec's allowance for a weight, its gradient, its state and DDP's copies


def _unsupported_kind(module: torch.nn.Module) -> str | None:
    from torchrec import EmbeddingBagCollection

    classes = [f"{base.__module__}.{base.__name__}" for base in type(module).__mro__]
    for prefix, kind in _UNSUPPORTED.items():
        if any(name.startswith(prefix) for name in classes):
            return kind
    if isinstance(module, EmbeddingBagCollection) and type(module) is not EmbeddingBagCollection:
        return "a subclass"  # TorchRec finds a sharder by the exact type
    return None


def _embedding_modules(module: torch.nn.Module, path: str) -> Iterator[tuple[str, Any]]:
    """Yields the outermost embedding modules, once for every path that leads to them."""
    from torchrec import EmbeddingBagCollection

    if isinstance(module, EmbeddingBagCollection) or _unsupported_kind(module):
        yield path, module
        return
    for name, child in module._modules.items():  # named_children would skip aliases
        if child is not None:
            yield from _embedding_modules(child, f"{path}.{name}" if path else name)


def find_collections(model: torch.nn.Module) -> dict[str, EmbeddingBagCollection]:
    """Returns the EmbeddingBagCollections by dotted path. Other embedding modules are refused."""
    found = dict(_embedding_modules(model, ""))
    refused = [
        f"{path or 'the model itself'} ({type(module).__name__}, {kind})"
        for path, module in found.items()
        if (kind := _unsupported_kind(module))
    ]
    if refused:
        raise ValueError(
            f"only plain EmbeddingBagCollections can be planned, and not {', '.join(refused)}; "
            "use TorchRec's planner for this model"
        )
    if not found:
        raise ValueError(f"this {type(model).__name__} holds no EmbeddingBagCollection")
    paths: dict[str, str] = {}
    for path, module in found.items():
        for config in module.embedding_bag_configs():
            if (other := paths.setdefault(config.name, path)) == path:
                continue
            if found[other] is module:
                raise ValueError(
                    f"{other} and {path} are the same {type(module).__name__}, which would be "
                    "sharded under only one path; keep one of them"
                )
            raise ValueError(
                f"{other} and {path} both have a table named {config.name}; names must differ"
            )
    return found


def read_table(collection: EmbeddingBagCollection, config: EmbeddingBagConfig) -> Record:
    """Returns the table as a task record describes it, without its optimizer and features."""
    dtype, pooling = config.data_type.value.lower(), config.pooling.value.lower()
    if dtype not in ("fp16", "fp32") or pooling not in ("sum", "mean"):
        raise ValueError(
            f"table {config.name} is {dtype} with {pooling} pooling, which is not supported"
        )
    return {
        "name": config.name,
        "rows": config.num_embeddings,
        "dim": config.embedding_dim,
        "dtype": dtype,
        "pooling": pooling,
        "weighted": collection.is_weighted(),
    }


def dense_bytes(model: torch.nn.Module, collections: Iterable[torch.nn.Module]) -> int:
    """Returns what TorchRec's planner reserves on each rank for the rest of the model."""
    sharded = {id(t) for module in collections for t in (*module.parameters(), *module.buffers())}
    total, lazy = 0, []
    for multiple, named in (_DENSE_MULTIPLE, model.named_parameters()), (1, model.named_buffers()):
        for name, tensor in named:
            if torch.nn.parameter.is_lazy(tensor):
                lazy.append(name)
            elif id(tensor) not in sharded:
                total += multiple * tensor.numel() * tensor.element_size()
    if lazy:
        message = f"these are lazy and have no size yet, so are not counted: {', '.join(lazy)}"
        warnings.warn(message, stacklevel=3)
    return total
