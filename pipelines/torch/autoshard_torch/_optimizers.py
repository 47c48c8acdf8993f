"""Maps the optimizers' names in records to PyTorch's and FBGEMM's."""

from __future__ import annotations

from typing import NamedTuple


class OptimizerInfo(NamedTuple):
    fbgemm_types: tuple[str, ...]  # values of FBGEMM's EmbOptimType; the first is the one we time
    dense_class: str  # the nearest class in torch.optim, which trains a replica


# One entry for each row of kernels/optimizer_table.h.
OPTIMIZER_TABLE = {
    "sgd": OptimizerInfo(("exact_sgd", "sgd"), "SGD"),
    "rowwise_adagrad": OptimizerInfo(("exact_row_wise_adagrad", "row_wise_adagrad"), "Adagrad"),
    "adam": OptimizerInfo(("adam",), "Adam"),
    "adagrad": OptimizerInfo(("exact_adagrad",), "Adagrad"),
    "lars_sgd": OptimizerInfo(("lars_sgd",), "SGD"),
    "lamb": OptimizerInfo(("lamb",), "Adam"),
    "partial_rowwise_adam": OptimizerInfo(("partial_row_wise_adam",), "Adam"),
    "partial_rowwise_lamb": OptimizerInfo(("partial_row_wise_lamb",), "Adam"),
    "ensemble_rowwise_adagrad": OptimizerInfo(("ensemble_row_wise_adagrad",), "Adagrad"),
    "emainplace_rowwise_adagrad": OptimizerInfo(("ema_in_place_row_wise_adagrad",), "Adagrad"),
    "none": OptimizerInfo(("none",), "SGD"),
}
OPTIMIZERS = tuple(OPTIMIZER_TABLE)
BY_FBGEMM_TYPE = {
    kind: name for name, info in OPTIMIZER_TABLE.items() for kind in info.fbgemm_types
}


def check_optimizer_name(name: str | None) -> None:
    if name is not None and name not in OPTIMIZERS:
        raise ValueError(f"optimizer is {name!r}; give one of {OPTIMIZERS}")


def optimizer_info(name: str) -> OptimizerInfo:
    check_optimizer_name(name)
    return OPTIMIZER_TABLE[name]
