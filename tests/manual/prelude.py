"""Defines the names that the manual's Python examples assume, in a job of one rank."""

import autoshard_torch
import torch
import torch.distributed as dist
from autoshard_torch._cli import exit_rank
from round_trip import Model, make_batch
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.planner import Topology
from torchrec.distributed.sharding_plan import get_default_sharders

__all__ = [
    "DistributedModelParallel",
    "autoshard_torch",
    "batches",
    "config",
    "constraints",
    "ddp_model",
    "device",
    "exit_rank",
    "model",
    "sharders",
    "topology",
]

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
device = torch.device("cpu")
model, batches = Model("meta"), [make_batch(0)]
topology, sharders, constraints = Topology(1, "cpu"), get_default_sharders(), {}
ddp_model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
config = {"compressor": "topk", "communicator": "allgather"}
