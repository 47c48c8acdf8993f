"""Builds Planner's task from a model's tables, their constraints and the sample batches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import torch
from torchrec.distributed.planner.constants import POOLING_FACTOR
from torchrec.distributed.planner.enumerators import EmbeddingEnumerator
from torchrec.distributed.planner.types import ParameterConstraints, Topology

from autoshard_torch._records import Record
from autoshard_torch._torchrec.cluster import has_other_hosts, ranks_per_host
from autoshard_torch._torchrec.collisions import check_buckets
from autoshard_torch._torchrec.constraints import ROW_TYPES, add_constraints, add_miss_rates
from autoshard_torch._torchrec.features import Trace, stated_features
from autoshard_torch._torchrec.modules import Table
from autoshard_torch._torchrec.options import declares_inference
from autoshard_torch._torchrec.storage import estimated_weight_bytes
from autoshard_torch._torchrec.tables import (
    FusedParams,
    effective_optimizer,
    fixed_load_factor,
    fused_params,
    has_state,
    inference_fields,
    read_table,
)

_COLUMN_TYPES = ("column_wise", "table_wise", "table_column_wise")
_NO_CONSTRAINTS = ParameterConstraints()


def _listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def _unsafe_on_cpus(
    tables: Sequence[Table], records: Sequence[Record], params: Sequence[FusedParams]
) -> Iterator[set[str]]:
    """Yields the types that would fail for each table if its batches are variable.

    A replica takes no such batches, and gloo cannot gather the gradients of row-wise bags from
    ranks that have different numbers of them. A lookup, which is a rank's shards of one module and
    type, must also be one call of FBGEMM. So each set of settings keeps to a type of its own.
    """
    calls: dict[str, list[object]] = defaultdict(list)  # each module's settings, largest first
    settings = [(r["dtype"], r["pooling"], own) for r, own in zip(records, params, strict=True)]
    for i in sorted(range(len(tables)), key=lambda i: -tables[i].weight.numel()):
        if settings[i] not in calls[tables[i].path]:
            calls[tables[i].path].append(settings[i])
    for table, own in zip(tables, settings, strict=True):
        unsafe = {"data_parallel", *(ROW_TYPES if table.is_pooled else ())}
        if table.is_pooled and len(known := calls[table.path]) > 1:
            unsafe |= set(_COLUMN_TYPES) - {_COLUMN_TYPES[known.index(own) % len(_COLUMN_TYPES)]}
        yield unsafe


def _variable_modules(records: Sequence[Record]) -> set[str]:
    return {r["module"] for r in records if any("batch_size" in f for f in r["features"])}


def _unsafe_types(
    tables: Sequence[Table],
    records: Sequence[Record],
    params: Sequence[FusedParams],
    trace: Trace,
    topology: Topology,
) -> list[set[str]]:
    """Returns the types that each table gets only on request, because they may fail in this job."""
    variable = _variable_modules(records)
    common = {"table_row_wise", "grid_shard"} if has_other_hosts(topology) else set()
    unsafe = [set(common) for _ in tables]
    for table, own in zip(tables, unsafe, strict=True):
        may_vary = table.path in variable or not trace.covers(table)
        if may_vary and ranks_per_host(topology) < topology.world_size:
            own.add("grid_shard")  # which takes no variable batches
    if variable and topology.compute_device == "cpu":
        on_cpus = _unsafe_on_cpus(tables, records, params)
        for table, own, more in zip(tables, unsafe, on_cpus, strict=True):
            own.update(more if table.path in variable else ())
    return unsafe


def build_task(
    tables: Sequence[Table],
    constraints: Mapping[str, ParameterConstraints],
    trace: Trace,
    topology: Topology,
    enumerator: EmbeddingEnumerator,
    replicate: bool,
) -> Record:
    """Returns the task, without the fields of the trace and of the storage reservation."""
    given = [constraints.get(table.name, _NO_CONSTRAINTS) for table in tables]
    params = [fused_params(table, own) for table, own in zip(tables, given, strict=True)]
    records = []
    for table, own, fused in zip(tables, given, params, strict=True):
        check_buckets(table, topology.world_size)
        records.append(record := read_table(table, fused))
        if not table.is_quantized:
            record["optimizer"] = effective_optimizer(table, fused, True, None)
        trace.add_table(table, record, stated_features(table, own, topology.world_size))
    if tables and trace.samples and not trace:
        raise ValueError(
            f"the batches have the keys {_listed(list(trace.samples))}, and none of them is a "
            "feature of the model"
        )

    task: Record = {"format": 1, "kind": "tables", "task": 0, "batch_size": trace.batch_size}
    task |= inference_fields(tables, records, declares_inference(enumerator, has_state(records)))
    unsafe = _unsafe_types(tables, records, params, trace, topology)
    fragile = _variable_modules(records) if topology.compute_device == "cpu" else set()
    for table, own, fused, record, avoided in zip(
        tables, given, params, records, unsafe, strict=True
    ):
        on_request = avoided if replicate else avoided | {"data_parallel"}
        add_constraints(table, fused, own, topology.compute_device, on_request, record)
        if table.path in fragile and own.sharding_types:  # prefer those of them that will run
            types = record["sharding_types"]
            record["sharding_types"] = [kind for kind in types if kind not in avoided] or types
        if (
            record["dtype"] != "fp32" and table.weight.dtype == torch.float32
        ):  # as in a fused module
            record["torchrec_bytes"] = {
                "weight": estimated_weight_bytes(table, "inference" in task)
            }
        add_miss_rates(table, fused, own, trace.batch_size, record)
    return task | {"tables": records}


def _unreachable_caches(
    tables: Iterable[Table], constraints: Mapping[str, ParameterConstraints]
) -> Iterator[str]:
    for table in (table for table in tables if table.is_quantized):
        cache = constraints.get(table.name, _NO_CONSTRAINTS).cache_params
        if cache and cache.load_factor not in (None, fixed_load_factor(table, fused_params(table))):
            yield table.name


def gaps(
    tables: Sequence[Table],
    left_out: Sequence[str],
    constraints: Mapping[str, ParameterConstraints],
    trace: Trace,
) -> list[str]:
    """Returns warnings about arguments that do not match the model."""
    stated = {name for name, own in constraints.items() if own.pooling_factors != [POOLING_FACTOR]}
    unstated = (f for t in tables if t.name not in stated for f in t.feature_names)
    guessed = [name for name in unstated if trace and name not in trace.samples]
    found = {
        "no sharder takes {}, which every rank will hold whole": left_out,
        "constraints names {}, but no sharder has such a table": sorted(
            constraints.keys() - {table.name for table in tables}
        ),
        "no batch has {}, so each bag is taken to have one id": guessed,
        "the load_factor of {} is not used, since TorchRec sizes the cache of a quantized table "
        "by its sharder's cache_load_factor": list(_unreachable_caches(tables, constraints)),
    }
    return [message.format(_listed(names)) for message, names in found.items() if names]
