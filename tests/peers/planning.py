"""Short ways to call Planner on a model of one table."""

from contextlib import contextmanager

import pytest
import torch.distributed as dist
from autoshard_torch import Planner
from autoshard_torch.plan_records import table_shardings
from module_kinds import META
from torch.testing._internal.distributed.fake_pg import FakeStore
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.distributed.planner import ParameterConstraints, Topology
from torchrec.distributed.planner.types import PlannerError

MIB, GIB = 2**20, 2**30


def bags(rows=2**20, dim=64, weighted=False, **config):
    """By default its table, t, has 256 MiB of weights."""
    tables = [EmbeddingBagConfig(rows, dim, "t", **config)]
    return EmbeddingBagCollection(tables, is_weighted=weighted, device=META)


def only(name="t", **fields):
    return {"constraints": {name: ParameterConstraints(**fields)}}


def planned(model, sharders=None, topology=None, **arguments):
    """Returns the ShardingPlan and its record."""
    planner = Planner(topology or Topology(2, "cuda"), **arguments)
    return planner.plan(model, sharders), planner.record


def refusal(*positional, **arguments):
    with pytest.raises(PlannerError) as caught:
        planned(*positional, **arguments)
    return caught.value


def shardings(plan):
    return {name: sharding.sharding_type for _, name, sharding in table_shardings(plan)}


@contextmanager
def fake_job(ranks, rank=0):
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=ranks)
    try:
        yield
    finally:
        dist.destroy_process_group()
