"""Describes a table as FBGEMM will run it: its shape, optimizer, codecs and cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torchrec.distributed.types import CommOp, ParameterSharding
from torchrec.distributed.utils import (
    add_params_from_parameter_sharding,
    optimizer_type_to_emb_opt_type,
)

from autoshard_torch._optimizers import BY_FBGEMM_TYPE, OPTIMIZERS
from autoshard_torch._records import Record
from autoshard_torch._torchrec.collisions import map_row_bytes
from autoshard_torch._torchrec.modules import Table

FusedParams = dict[str, Any]

# The constraints that reach the kernels through the plan.
KERNEL_SETTINGS = (
    "cache_params",
    "enforce_hbm",
    "stochastic_rounding",
    "bounds_check_mode",
    "output_dtype",
    "key_value_params",
)
DEFAULT_LOAD_FACTOR = 0.2  # FBGEMM's
_FLOATS = {torch.float16: "fp16", torch.float32: "fp32", torch.bfloat16: "bf16"}
_QUANTIZED = ("int8", "int4", "int2")
_PRECISIONS = ("fp32", "fp16", "bf16", "fp8", "int8", "mx4")
_COUNTER_BYTES = {"COUNTER": 8, "COWCLIP": 8, "DECOUPLE_GLOBAL": 4}  # by WeightDecayMode


def _fbgemm_type(table: Table, optimizer_class: type[torch.optim.Optimizer]) -> Any:
    try:
        return optimizer_type_to_emb_opt_type(optimizer_class)
    except ValueError:
        name = optimizer_class.__name__
        raise ValueError(
            f"table {table.name}: its optimizer is {name}, which TorchRec cannot fuse"
        ) from None


def _attached_params(table: Table) -> FusedParams:
    """Returns what `_apply_optimizer_in_backward` attached to the table's weight."""
    classes = getattr(table.weight, "_optimizer_classes", None) or [None]
    params = dict((getattr(table.weight, "_optimizer_kwargs", None) or [{}])[0])
    if len(classes) > 1:
        raise ValueError(f"table {table.name} has {len(classes)} optimizers; TorchRec takes one")
    # An `optimizer` key overrides the class, but not in a sequence table.
    if classes[0] and not (table.is_pooled and "optimizer" in params):
        params["optimizer"] = _fbgemm_type(table, classes[0])
    return params


def fused_params(table: Table, constraints: Any = None) -> FusedParams:
    """Returns the arguments that TorchRec will give FBGEMM for the table."""
    params = dict(getattr(table.sharder, "fused_params", None) or {})
    if table.is_quantized:  # only the sharder's reach the inference kernel
        return params
    if table.is_fused:
        params = dict(table.collection.optimizer_kwargs())
        params["optimizer"] = _fbgemm_type(table, table.collection.optimizer_type())
    params |= _attached_params(table)
    if constraints is None:
        return params
    own = {key: getattr(constraints, key) for key in KERNEL_SETTINGS}
    return add_params_from_parameter_sharding(params, ParameterSharding("", "", **own))


def effective_optimizer(
    table: Table, params: FusedParams, knows_sharders: bool, named: str | None
) -> str | None:
    """Returns the optimizer that TorchRec will run on a table, or None if that is unknown.

    Without one in `params` it runs SGD, but that is certain only with the job's own sharders.
    """
    kind = params.get("optimizer", "sgd" if knows_sharders else None)
    found = BY_FBGEMM_TYPE.get(str(kind)) if kind is not None else None
    if kind is not None and not found:
        raise ValueError(
            f"table {table.name}: its optimizer is {kind}, and memory can be counted only for "
            f"{', '.join(OPTIMIZERS)}"
        )
    if found and named and found != named:
        raise ValueError(
            f"table {table.name}: optimizer is {named!r}, but TorchRec will run {found}"
        )
    return found or named


def has_state(records: Sequence[Record]) -> bool:
    return any(record.get("optimizer", "sgd") != "sgd" for record in records)


def inference_fields(
    tables: Sequence[Table], records: Sequence[Record], is_declared: bool
) -> Record:
    """Returns the task's "inference" if it has one, and then removes the tables' optimizers."""
    if not is_declared and not any(table.is_quantized for table in tables):
        return {}
    if not is_declared and has_state(records):
        raise ValueError("a model cannot have both quantized tables and optimizers with state")
    for record in records:
        record.pop("optimizer", None)
    return {"inference": True}


def codecs(table: Table) -> dict[str, Any]:
    """Returns the codecs of the table's collectives, by their keys in a record."""
    inner = getattr(table.sharder, "_ebc_sharder", getattr(table.sharder, "_e_sharder", None))
    registry = (inner or table.sharder).qcomm_codecs_registry or {}
    collectives = {"": CommOp.SEQUENCE_EMBEDDINGS_ALL_TO_ALL}
    if table.is_pooled:
        collectives = {
            "": CommOp.POOLED_EMBEDDINGS_ALL_TO_ALL,
            "reduce_scatter_": CommOp.POOLED_EMBEDDINGS_REDUCE_SCATTER,
        }
    return {
        f"{prefix}{direction}_precision": getattr(registry.get(op.name), direction, None)
        for prefix, op in collectives.items()
        for direction in ("forward", "backward")
        if registry
    }


def _precision(table: Table, codec: Any) -> str:
    """FBGEMM's codecs name their precision, and others only have a dtype."""
    if (name := str(getattr(codec, "_comm_precision", None))) in _PRECISIONS:
        return name
    dtype = getattr(codec, "quantized_dtype", torch.float32)
    dtype = dtype() if callable(dtype) else dtype
    if dtype not in _FLOATS and dtype.itemsize != 1:
        raise ValueError(f"table {table.name}: its codec sends {dtype}, which cannot be priced")
    return _FLOATS.get(dtype, "int8")


def _dtype(table: Table) -> str:
    name = table.config.data_type.value.lower() if table.config else None
    name = name or _FLOATS.get(table.weight.dtype, str(table.weight.dtype))
    if name not in _FLOATS.values() and not (table.is_quantized and name in _QUANTIZED):
        raise ValueError(
            f"table {table.name} is {name}, but tables can be fp32, fp16 or bf16, and those of a "
            "quantized module also int8, int4 or int2"
        )
    return name


def _pooling(table: Table) -> str:
    if not table.is_pooled:
        return "none"
    name = table.config.pooling.value if table.config else getattr(table.module, "mode", "sum")
    if name.lower() not in ("sum", "mean"):
        raise ValueError(f"table {table.name} is in bags, so its pooling cannot be {name}")
    return str(name.lower())


def _counter_bytes(params: FusedParams) -> int:
    """Returns the bytes of the counters that some settings of FBGEMM keep for each row."""
    decay = getattr(params.get("weight_decay_mode"), "name", "")
    corrects = getattr(params.get("extra_optimizer_config"), "use_rowwise_bias_correction", False)
    is_lfu = getattr(params.get("cache_algorithm"), "name", "") == "LFU"
    return _COUNTER_BYTES.get(decay, 0) + 4 * corrects + 8 * is_lfu


def fixed_load_factor(table: Table, params: FusedParams) -> float | None:
    """Returns the size that the table's cache must have. A plan cannot set a quantized table's."""
    return params.get("cache_load_factor", DEFAULT_LOAD_FACTOR if table.is_quantized else None)


def read_table(table: Table, params: FusedParams) -> Record:
    """Returns the table as a task describes it, without its optimizer, features and constraints."""
    if table.config and table.config.use_virtual_table:
        raise ValueError(f"table {table.name} has use_virtual_table, which cannot be planned")
    pooling = _pooling(table)
    is_weighted = table.collection.is_weighted() if table.config and table.is_pooled else False
    record: Record = {
        "name": table.name,
        "module": table.path,
        "rows": table.rows,
        "dim": table.dim,
        "dtype": _dtype(table),
        "pooling": pooling,
        "weighted": is_weighted,
    }
    record |= {key: _precision(table, codec) for key, codec in codecs(table).items()}
    if table.is_feature_processed and table.is_pooled:
        record["feature_processed"] = True
    if table.collision_map is not None:
        record |= {"managed_collision": True, "extra_row_bytes": map_row_bytes(table)}
    if counters := _counter_bytes(params):
        record["extra_row_bytes"] = record.get("extra_row_bytes", 0) + counters
    if precision := params.get("cache_precision"):
        record["cache_dtype"] = "fp16" if precision.value.lower() == "fp16" else "fp32"
    if params.get("prefetch_pipeline") and not table.is_quantized:
        record["prefetch_pipeline"] = True
    if 0 < (load_factor := fixed_load_factor(table, params) or 0) < 1:
        record["cache_load_factor"] = load_factor
    return record
