"""Compares an exported plan with the ranks and hosts of the job that loads it."""

from __future__ import annotations

import os

import torch
from torchrec.distributed.comm import get_local_size

from autoshard_torch._records import Record
from autoshard_torch._torchrec.constraints import HOST_TYPES

# The variables from which TorchRec reads the number of ranks on a host.
_LOCAL_SIZE_VARIABLES = (
    "LOCAL_WORLD_SIZE",
    "MPI_LOCALNRANKS",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE",
)


def _count_in_environment(*names: str) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal() and int(value) > 0), None)


def check_world_size(export: Record) -> None:
    planned = export["world_size"] * export.get("sharding_groups", 1)
    has_group = torch.distributed.is_initialized()
    ranks = torch.distributed.get_world_size() if has_group else _count_in_environment("WORLD_SIZE")
    if ranks not in (None, planned):
        raise ValueError(
            f"the plan is for {planned} ranks, but there are {ranks}; plan with --ndevices {ranks}"
        )


def real_local_size(export: Record) -> int:
    """Returns the ranks per host as the launcher states them, or else as they were planned."""
    world_size, planned = export["world_size"], export["local_size"]
    if "sharding_groups" in export:  # DMPCollection places the shards itself
        return int(planned)
    stated = _count_in_environment(*_LOCAL_SIZE_VARIABLES)
    real: int = min(stated or planned, world_size)
    if world_size % real != 0:
        raise ValueError(f"the plan's {world_size} ranks do not fill hosts of {real}")
    for name, table in export["tables"].items():
        if table["sharding_type"] not in HOST_TYPES:
            continue
        planned_as = f"table {name} is {table['sharding_type']} on hosts of {planned}"
        if real != planned:
            raise ValueError(
                f"{planned_as}, but LOCAL_WORLD_SIZE is {real}; "
                f"plan again with --devices-per-host {real}"
            )
        if torch.distributed.is_initialized() and (assumed := get_local_size()) != planned:
            raise ValueError(f"{planned_as}, but TorchRec assumes {assumed}; set LOCAL_WORLD_SIZE")
    return real


def device_type(export: Record) -> str:
    """An export that has only replicas has no placements, and is taken to be for GPUs."""
    firsts = (shard for table in export["tables"].values() for shard in table.get("shards", ())[:1])
    return "cpu" if any(shard["placement"].endswith("/cpu") for shard in firsts) else "cuda"


def group_warnings(export: Record) -> list[str]:
    """load_plan cannot see the arguments that DMPCollection will get."""
    kinds = {table["sharding_type"] for table in export["tables"].values()}
    if "sharding_groups" not in export or kinds.isdisjoint(HOST_TYPES):
        return []
    return [f"this plan needs DMPCollection to get node_group_size={export['local_size']}"]
