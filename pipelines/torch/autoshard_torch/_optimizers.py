"""Maps optimizer names to PyTorch's and FBGEMM's, and finds a table's fused optimizer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torchrec import EmbeddingBagCollection


class OptimizerInfo(NamedTuple):
    fbgemm_types: tuple[str, ...]  # values of FBGEMM's EmbOptimType; the first is the one we time
    dense_class: str  # the class in torch.optim that trains a replica


# One entry for each row of kernels/optimizer_table.h.
OPTIMIZER_TABLE = {
    "sgd": OptimizerInfo(("exact_sgd", "sgd"), "SGD"),
    "rowwise_adagrad": OptimizerInfo(("exact_row_wise_adagrad", "row_wise_adagrad"), "Adagrad"),
    "adam": OptimizerInfo(("adam",), "Adam"),
    "adagrad": OptimizerInfo(("exact_adagrad",), "Adagrad"),
}
OPTIMIZERS = tuple(OPTIMIZER_TABLE)
_BY_FBGEMM_TYPE = {
    kind: name for name, info in OPTIMIZER_TABLE.items() for kind in info.fbgemm_types
}


def check_optimizer_name(name: str | None) -> None:
    if name is not None and name not in OPTIMIZERS:
        raise ValueError(f"optimizer is {name!r}; give one of {OPTIMIZERS}")


def optimizer_info(name: str) -> OptimizerInfo:
    check_optimizer_name(name)
    return OPTIMIZER_TABLE[name]


def _from_fbgemm_type(table: str, kind: Any, name: str) -> str:
    if str(kind) not in _BY_FBGEMM_TYPE:
        raise ValueError(
            f"table {table}: its optimizer is {name}, and memory can be counted only for "
            f"{', '.join(OPTIMIZERS)}"
        )
    return _BY_FBGEMM_TYPE[str(kind)]


def attached_optimizer(collection: EmbeddingBagCollection, table: str) -> str | None:
    """Returns the optimizer that `_apply_optimizer_in_backward` attached to a table, if any.

    An `optimizer` key in its arguments overrides its class.
    """
    from torchrec.distributed.utils import optimizer_type_to_emb_opt_type

    weight = collection.embedding_bags[table].weight
    classes = getattr(weight, "_optimizer_classes", None) or [None]
    arguments = (getattr(weight, "_optimizer_kwargs", None) or [{}])[0]
    if len(classes) > 1:
        raise ValueError(f"table {table} has {len(classes)} optimizers, and TorchRec takes one")
    if "optimizer" in arguments:
        return _from_fbgemm_type(table, arguments["optimizer"], str(arguments["optimizer"]))
    if classes[0] is None:
        return None
    try:
        kind = optimizer_type_to_emb_opt_type(classes[0])
    except ValueError:
        kind = None
    return _from_fbgemm_type(table, kind, classes[0].__name__)


def effective_optimizer(
    collection: EmbeddingBagCollection,
    table: str,
    sharders: Sequence[Any] | None,
    named: str | None,
) -> str | None:
    """Returns the optimizer that TorchRec will run on a table, or None if that is unknown.

    TorchRec takes the attached optimizer, else the one in the sharder's `fused_params`, else SGD.
    The last two can be told apart only with the sharders; without them, `named` decides.
    """
    found = attached_optimizer(collection, table)
    if not found and sharders is not None:
        sharder = {one.module_type: one for one in sharders}.get(type(collection))
        if sharder is None:
            raise ValueError(f"table {table}: no sharder takes its {type(collection).__name__}")
        kind = (sharder.fused_params or {}).get("optimizer", "sgd")
        found = _from_fbgemm_type(table, kind, str(kind))
    if found and named and found != named:
        raise ValueError(f"table {table}: optimizer is {named!r}, but TorchRec will run {found}")
    return found or named
