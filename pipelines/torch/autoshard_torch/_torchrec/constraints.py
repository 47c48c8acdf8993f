"""The sharding types, kernels and widths that a table's sharder and constraints leave it."""

from __future__ import annotations

from typing import Any

import torch
from torchrec.distributed.fused_params import FUSED_PARAM_QUANT_STATE_DICT_SPLIT_SCALE_BIAS
from torchrec.distributed.planner.constants import MIN_CW_DIM
from torchrec.distributed.planner.shard_estimators import EmbeddingOffloadStats
from torchrec.distributed.planner.types import ParameterConstraints, PlannerErrorType
from torchrec.distributed.sharding_plan import get_default_sharders
from torchrec.quant.embedding_modules import MODULE_ATTR_QUANT_STATE_DICT_SPLIT_SCALE_BIAS

from autoshard_torch._records import KERNELS, Record
from autoshard_torch._torchrec.errors import NoShardingOption
from autoshard_torch._torchrec.features import ids_per_batch
from autoshard_torch._torchrec.modules import Table
from autoshard_torch._torchrec.tables import FusedParams, codecs, fixed_load_factor

ROW_TYPES = ("row_wise", "table_row_wise", "grid_shard")
HOST_TYPES = ("table_column_wise", "table_row_wise", "grid_shard")
TYPES = ("table_wise", "column_wise", "table_column_wise", *ROW_TYPES, "data_parallel")
UVM_KERNELS = ("fused_uvm", "fused_uvm_caching")

_STOCK_SHARDERS = {type(sharder) for sharder in get_default_sharders()}
_LOAD_FACTOR_RANGE = "a cache's load factor must lie strictly between 0 and 1"
_LOAD_FACTORS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.15, *(k / 10 for k in range(1, 10)))


def exclusions(table: Table, params: FusedParams, device: str) -> dict[str, str]:
    """Returns the types and kernels that a sharder offers but cannot run, each with the reason."""
    found: dict[str, str] = {}
    is_split = params.get(
        FUSED_PARAM_QUANT_STATE_DICT_SPLIT_SCALE_BIAS,
        getattr(table.module, MODULE_ATTR_QUANT_STATE_DICT_SPLIT_SCALE_BIAS, False),
    )
    if table.is_quantized and not is_split:
        why = "TorchRec splits a quantized table only with quant_state_dict_split_scale_bias"
        found |= dict.fromkeys(TYPES[1:], why)
    if isinstance(table.module, torch.nn.EmbeddingBag):
        found["table_wise"] = "TorchRec cannot place a single EmbeddingBag table_wise"
    if device == "cpu" and (table.is_fused or not table.is_pooled):
        found["data_parallel"] = "TorchRec cannot replicate a fused or sequence table on CPUs"
    if params.get("cache_sets"):
        found["fused_uvm_caching"] = "a cache that cache_sets sizes cannot be counted"
    if (factor := fixed_load_factor(table, params)) is not None and not 0 < factor < 1:
        found["fused_uvm_caching"] = f"{_LOAD_FACTOR_RANGE}, and not {factor}"
    return found


def restricts_types(table: Table, params: FusedParams) -> bool:
    """Whether the table may lack a type that the C library allows for its kind of module."""
    is_stock = type(table.sharder) in _STOCK_SHARDERS
    return not is_stock or not exclusions(table, params, "cuda").keys().isdisjoint(TYPES)


def _kernels_by_type(
    table: Table, excluded: dict[str, str], given: ParameterConstraints, device: str
) -> dict[str, set[str]]:
    """Row-wise types train on CPUs too, though sharders offer them only for GPUs."""
    offered = {*table.sharder.sharding_types(device)}
    offered.update(table.sharder.sharding_types("cuda") if device == "cpu" else ())
    unusable = {*excluded, *(UVM_KERNELS if device == "cpu" else ())}
    found = {}
    for kind in TYPES:
        if kind not in offered or kind in excluded or kind not in (given.sharding_types or TYPES):
            continue
        names = set(table.sharder.compute_kernels(kind, device))
        kernels = {
            KERNELS[name] for name in names.intersection(KERNELS, given.compute_kernels or names)
        }
        if kernels := {
            k for k in kernels - unusable if (k == "dense") == (kind == "data_parallel")
        }:
            found[kind] = kernels
    return found


def _refusal(
    table: Table, excluded: dict[str, str], given: ParameterConstraints
) -> NoShardingOption:
    kernels = given.compute_kernels or KERNELS
    named = (*(given.sharding_types or TYPES), *(KERNELS.get(k, k) for k in kernels))
    reasons = [f"the {kernel} kernel is not planned" for kernel in kernels if kernel not in KERNELS]
    reasons += dict.fromkeys(excluded[name] for name in named if name in excluded)
    return NoShardingOption(
        f"No available sharding type and compute kernel combination for table {table.name}: its "
        f"sharder is {type(table.sharder).__name__}, and its constraints have sharding_types="
        f"{given.sharding_types} and compute_kernels={given.compute_kernels}"
        + "".join(f"; {reason}" for reason in reasons)
    )


def _miss_rates(stats: Any, fixed: float | None, ids: float) -> list[list[float]]:
    """TorchRec's rates are shares of a batch's distinct ids, and ours of all of its `ids`."""
    distinct = min(stats.expected_lookups / ids, 1) if ids > 0 and stats.expected_lookups > 0 else 1
    factors = [fixed] if fixed else sorted(_LOAD_FACTORS)
    if type(stats) is EmbeddingOffloadStats:  # one call is many times as fast
        sizes = torch.tensor(factors) * stats.height
        rates = stats.estimate_cache_miss_rate(sizes, stats.hist, stats.bins).tolist()
    else:
        rates = [stats.expected_miss_rate(factor) for factor in factors]
    shares = (float(distinct * min(max(rate, 0), 1)) for rate in rates)
    return [[factor, share] for factor, share in zip(factors, shares, strict=True)]


def _min_partition(table: Table, given: ParameterConstraints) -> int | None:
    """A codec that scales groups of values needs widths that they divide, as TorchRec's do."""
    has_groups = any(getattr(codec, "_row_dim", 0) > 0 for codec in codecs(table).values())
    return given.min_partition or (MIN_CW_DIM if has_groups else None)


def count_enforced_hbm(table: Table, params: FusedParams, record: Record) -> None:
    """Under enforce_hbm, a UVM kernel keeps the weights and the first moment on the device."""
    if params.get("enforce_hbm"):
        optimizer = record.get("optimizer") or "sgd"
        has_moment = optimizer != "sgd" and not optimizer.endswith("rowwise_adagrad")
        row_bytes = table.weight.shape[1] * (table.weight.element_size() + 4 * has_moment)
        record["extra_row_bytes"] = record.get("extra_row_bytes", 0) + row_bytes


def add_constraints(
    table: Table,
    params: FusedParams,
    given: ParameterConstraints,
    device: str,
    on_request: set[str],
    record: Record,
) -> None:
    """Adds the table's constraints to its record, which must have its optimizer if it is trained.

    The types in `on_request` are allowed only if `given` names them, or if there are no others.
    """
    if given.use_virtual_table:
        raise ValueError(f"table {table.name} has use_virtual_table, which cannot be planned")
    if given.device_group not in (None, "", device):
        raise ValueError(
            f"table {table.name} has the device_group {given.device_group}, but the topology is "
            f"for {device}"
        )
    excluded = exclusions(table, params, device)
    if not (options := _kernels_by_type(table, excluded, given, device)):
        error = _refusal(table, excluded, given)
        if _LOAD_FACTOR_RANGE in str(error):
            error.error_type = PlannerErrorType.INVALID_COMPUTE_KERNEL
        raise error

    # A record has one set of kernels for all types, so it keeps the types that run them all.
    kernels = max((own for own in options.values() if "dense" not in own), key=len, default=set())
    types = [kind for kind, own in options.items() if "dense" in own or own >= kernels]
    if params.get("enforce_hbm") and "fused" in kernels:
        kernels = {"fused"}  # since a UVM kernel would save no memory
    elif kernels:
        count_enforced_hbm(table, params, record)
    kernels = kernels | options.get("data_parallel", set())
    if not given.sharding_types:
        avoided = {*on_request, *(ROW_TYPES if table.is_feature_processed else ())}
        types = [kind for kind in types if kind not in avoided] or types

    if given.is_weighted and table.is_pooled:
        record["weighted"] = True
    if given.sharding_types or set(types) != set(TYPES) - (on_request & {"data_parallel"}):
        record["sharding_types"] = types
    if kernels != set(KERNELS.values()):
        record["compute_kernels"] = sorted(kernels)
    if width := _min_partition(table, given):
        record["min_partition"] = min(width, table.dim)


def add_miss_rates(
    table: Table, params: FusedParams, given: ParameterConstraints, batch_size: int, record: Record
) -> None:
    """The record must have its features and its constraints."""
    may_cache = "fused_uvm_caching" in record.get("compute_kernels", UVM_KERNELS)
    if may_cache and given.cache_params and given.cache_params.stats:
        fixed = fixed_load_factor(table, params)
        ids = sum(ids_per_batch(feature, batch_size) for feature in record["features"])
        record["miss_rates"] = _miss_rates(given.cache_params.stats, fixed, ids)
