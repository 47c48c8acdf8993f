"""Joining the other ranks, whatever started them."""

from __future__ import annotations

import os
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from autoshard_torch._records import processor

# The variables with the rank and the number of ranks, in the job and on this host.
LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    tuple(f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)


@dataclass
class Place:
    rank: int
    ranks: int
    device: torch.device
    hardware: str
    shares_cores: bool


def gather(value: Any) -> list[Any]:
    """Every rank's value, on every rank."""
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def _seat() -> tuple[int, int, int, int]:
    for rank, ranks, local_rank, local_ranks in LAUNCHERS:
        if rank in os.environ and ranks in os.environ:
            whole = int(os.environ[rank]), int(os.environ[ranks])
            local = int(os.getenv(local_rank, whole[0])), int(os.getenv(local_ranks, whole[1]))
            return (*whole, *local)
    return 0, 1, 0, 1


def _rendezvous(ranks: int, local_ranks: int) -> dict[str, Any]:
    if ranks == 1 or "MASTER_ADDR" not in os.environ:
        if local_ranks < ranks:
            raise ValueError("ranks on several hosts need MASTER_ADDR, the address of rank 0's")
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        if ranks == 1:
            return {"store": dist.HashStore()}
        # Open MPI gives each job a folder, so jobs on one host need not vie for a port.
        if "MASTER_PORT" not in os.environ and (folder := os.getenv("PMIX_SERVER_TMPDIR")):
            name = f"autoshard-resnet-{os.getenv('PMIX_NAMESPACE')}"
            return {"store": dist.FileStore(str(Path(folder, name)), ranks)}
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29500")
    return {"init_method": "env://"}


def _choose_device(wanted: str, local_rank: int, local_ranks: int) -> torch.device:
    gpus = 0 if wanted == "cpu" else torch.cuda.device_count()
    if gpus == 0 and wanted != "gpu":
        return torch.device("cpu")
    if gpus < local_ranks:
        raise ValueError(
            f"each rank needs a GPU of its own, and PyTorch sees {gpus} for the {local_ranks} on "
            "this host; --device cpu needs none"
        )
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank)


def join(device_name: str, threads: int | None) -> Place:
    rank, ranks, local_rank, local_ranks = _seat()
    device = _choose_device(device_name, local_rank, local_ranks)
    on_gpu = device.type == "cuda"
    meeting = _rendezvous(ranks, local_ranks)
    dist.init_process_group("nccl" if on_gpu else "gloo", rank=rank, world_size=ranks, **meeting)

    host, cores = platform.node(), os.sched_getaffinity(0)
    rivals = sum(h == host and bool(c & cores) for h, c in gather((host, cores)))
    threads = threads or max(1, len(cores) // rivals)
    torch.set_num_threads(threads)
    hardware = torch.cuda.get_device_name(device) if on_gpu else processor()
    return Place(rank, ranks, device, hardware, any(gather(rivals * threads > len(cores))))
