"""Initializes the process group under torchrun, Open MPI or MPICH, or for a single process."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from autoshard_torch._records import processor

# Each launcher's variables for the rank, the world size, the local rank and the local size.
LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    tuple(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)


@dataclass
class RankInfo:
    rank: int
    world_size: int
    device: torch.device
    hardware: str
    shares_cores: bool


def all_gather(value: Any) -> list[Any]:
    """Returns every rank's value, on every rank."""
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def _read_launcher_variables() -> tuple[int, int, int, int]:
    for rank, world_size, local_rank, local_size in LAUNCHERS:
        if rank in os.environ and world_size in os.environ:
            job = int(os.environ[rank]), int(os.environ[world_size])
            local = int(os.getenv(local_rank, job[0])), int(os.getenv(local_size, job[1]))
            return (*job, *local)
    return 0, 1, 0, 1


def _rendezvous(world_size: int, local_size: int) -> dict[str, Any]:
    """Returns the arguments that tell init_process_group how to find the other ranks."""
    if world_size == 1 or "MASTER_ADDR" not in os.environ:
        if local_size < world_size:
            raise ValueError("ranks on several hosts need MASTER_ADDR, the address of rank 0")
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        if world_size == 1:
            return {"store": dist.HashStore()}
        # Open MPI gives each job a folder, so jobs on one host need not compete for a port.
        if "MASTER_PORT" not in os.environ and (folder := os.getenv("PMIX_SERVER_TMPDIR")):
            name = f"autoshard-resnet-{os.getenv('PMIX_NAMESPACE')}"
            return {"store": dist.FileStore(str(Path(folder, name)), world_size)}
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29500")
    return {"init_method": "env://"}


def _choose_device(wanted: str, local_rank: int, local_size: int) -> torch.device:
    gpus = 0 if wanted == "cpu" else torch.cuda.device_count()
    if gpus == 0 and wanted != "gpu":
        return torch.device("cpu")
    if gpus < local_size:
        raise ValueError(
            f"each rank needs a GPU of its own, and PyTorch sees {gpus} for the {local_size} on "
            "this host; --device cpu needs none"
        )
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank)


def initialize(device_name: str, threads: int | None) -> RankInfo:
    rank, world_size, local_rank, local_size = _read_launcher_variables()
    device = _choose_device(device_name, local_rank, local_size)
    on_gpu = device.type == "cuda"
    rendezvous = _rendezvous(world_size, local_size)
    dist.init_process_group(
        "nccl" if on_gpu else "gloo", rank=rank, world_size=world_size, **rendezvous
    )

    host, cores = platform.node(), os.sched_getaffinity(0)
    sharers = sum(h == host and bool(c & cores) for h, c in all_gather((host, cores)))
    threads = threads or max(1, len(cores) // sharers)
    torch.set_num_threads(threads)
    hardware = torch.cuda.get_device_name(device) if on_gpu else processor()
    shares_cores = any(all_gather(sharers * threads > len(cores)))
    return RankInfo(rank, world_size, device, hardware, shares_cores)
