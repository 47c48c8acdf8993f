"""Describes a Topology, and the memory that a StorageReservation leaves, as a topology file."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import replace
from math import ceil
from typing import Any

import torch.distributed as dist
from torchrec.distributed.comm import get_topology_group_world_size
from torchrec.distributed.planner import constants
from torchrec.distributed.planner.types import (
    BasicCommsBandwidths,
    CollectiveType,
    ParameterConstraints,
    PlannerError,
    PlannerErrorType,
    Storage,
    Topology,
)

from autoshard_torch._records import Record
from autoshard_torch._torchrec.errors import InvalidInput

Constraints = dict[str, ParameterConstraints]

_MAX_BYTES = 2**50  # a larger limit binds no plan, and JSON would round it
_MS = 1000  # TorchRec's rates are for a millisecond

# These belong to TorchRec's formula for times, which is not the one that we use.
_MULTIPLIERS = {
    "bwd_compute_multiplier": constants.BWD_COMPUTE_MULTIPLIER,
    "weighted_feature_bwd_compute_multiplier": constants.WEIGHTED_FEATURE_BWD_COMPUTE_MULTIPLIER,
    "uneven_sharding_perf_multiplier": 1,
}
_COLLECTIVES = {
    "reduce_scatter": CollectiveType.REDUCE_SCATTER,
    "all_gather": CollectiveType.ALL_GATHER,
    "replicas": CollectiveType.ALL_REDUCE,
}


def check_topology(topology: Topology) -> None:
    for name, default in _MULTIPLIERS.items():
        if getattr(topology, name) != default:
            raise InvalidInput(
                f"the topology's {name} tunes TorchRec's estimator, which Planner does not use; "
                "leave it out, and give hardware or cost_model"
            )


def ranks_per_host(topology: Topology) -> int:
    """A pod counts as one host, since the row-wise types span it."""
    return min(topology.intra_group_size, topology.world_size)


def has_other_hosts(topology: Topology) -> bool:
    """Whether this job has the topology's ranks, but TorchRec will group them differently."""
    is_this_job = dist.is_initialized() and dist.get_world_size() == topology.world_size
    return is_this_job and get_topology_group_world_size() != ranks_per_host(topology)


def _custom_links(topology: Topology, collective: CollectiveType) -> Record:
    local, bandwidths = ranks_per_host(topology), topology.comms_bandwidths
    intra, inter = (bandwidths.get_bw(local, n, collective) for n in (local, topology.world_size))
    if collective == CollectiveType.ALL_REDUCE:
        inter /= local  # TorchRec's figure is for a whole host
    return {"intra": {"bytes_per_second": intra * _MS}, "inter": {"bytes_per_second": inter * _MS}}


def rates(topology: Topology, has_preset: bool) -> Record:
    """Returns the topology's bandwidths. Those left at TorchRec's defaults yield to a preset."""
    memory = topology.hbm_mem_bw, constants.HBM_MEM_BW
    if topology.compute_device == "cpu":
        memory = topology.ddr_mem_bw, constants.DDR_MEM_BW
    stated = {
        "memory_bytes_per_second": memory,
        "host_bytes_per_second": (topology.hbm_to_ddr_mem_bw, constants.HBM_TO_DDR_MEM_BW),
        "intra": (topology.intra_host_bw, constants.INTRA_NODE_BANDWIDTH),
        "inter": (topology.inter_host_bw, constants.CROSS_NODE_BANDWIDTH),
    }
    found: Record = {
        key: {"bytes_per_second": rate * _MS} if key in ("intra", "inter") else rate * _MS
        for key, (rate, default) in stated.items()
        if rate != default or not has_preset
    }
    if type(topology.comms_bandwidths) is not BasicCommsBandwidths:
        found |= _custom_links(topology, CollectiveType.ALL_TO_ALL)
        found |= {key: _custom_links(topology, kind) for key, kind in _COLLECTIVES.items()}
    return found


def with_sampled_factors(
    given: Constraints, task: Record, keys: Container[str], world_size: int
) -> Constraints:
    """Returns the constraints from which a reservation should size the input batches. `keys`
    are the features that were sampled.

    It looks tables up by name, so tables of one name each get an equal part of their sum.
    """
    batch_size: int = task["batch_size"]
    counts = Counter(table["name"] for table in task["tables"])
    features: dict[str, list[Record]] = defaultdict(list)
    for table in task["tables"]:
        features[table["name"]] += table["features"]
    sampled = {
        name: replace(
            given.get(name) or ParameterConstraints(),
            pooling_factors=[f["pooling_factor"] / counts[name] for f in own],
            batch_sizes=[ceil(f.get("batch_size", batch_size) / world_size) for f in own],
            num_poolings=None,
        )
        for name, own in features.items()
        if any(feature.get("name", "") in keys for feature in own)
    }
    return given | sampled


def _device_bytes(storage: Storage, device: str) -> int:
    return min(int(storage.ddr if device == "cpu" else storage.hbm), _MAX_BYTES)


def _sizes(values: list[int]) -> list[str]:
    return [f"{value}B" if value > 0 else "0" for value in values]


def memory(
    topology: Topology, reserved: Topology, reservation: Any, dense_bytes: int
) -> tuple[Record, Record]:
    """Returns the fields of the topology file and of the task that leave the tables exactly the
    memory of `reserved`.

    What the reservation took is shown as dense layers and input batches as far as they go, and the
    rest as the reserve.
    """
    device = topology.compute_device
    left = [_device_bytes(rank.storage, device) for rank in reserved.devices]
    if min(left) <= 0:
        raise PlannerError(
            f"the storage_reservation leaves rank {left.index(min(left))} no memory for tables; "
            "reserve less, or use a smaller batch_size",
            PlannerErrorType.INSUFFICIENT_STORAGE,
        )
    taken = [
        max(_device_bytes(rank.storage, device) - own, 0)
        for rank, own in zip(topology.devices, left, strict=True)
    ]
    dense, inputs = (getattr(reservation, key, None) for key in ("_dense_storage", "_kjt_storage"))
    dense = min(max(_device_bytes(dense, device), 0) if dense else dense_bytes, *taken)
    inputs = min(_device_bytes(inputs, device) if inputs else 0, min(taken) - dense)
    host = [min(int(rank.storage.ddr), _MAX_BYTES) for rank in reserved.devices]
    cluster = {
        "ndevices": topology.world_size,
        "devices_per_host": ranks_per_host(topology),
        "max_memory": _sizes([own + more for own, more in zip(left, taken, strict=True)]),
        "reserve": _sizes([own - dense - inputs for own in taken]),
        "host_memory": _sizes([0] if device == "cpu" else host),
    }
    return cluster, {"dense_bytes": dense, "input_bytes": inputs}
