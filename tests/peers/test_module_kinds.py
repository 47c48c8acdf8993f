"""Every kind of module trains on gloo under Planner's plans, and under any that it could make."""

import sys
import warnings
from functools import partial

import pytest
import torch
import torch.distributed as dist
from autoshard_torch import Planner, describe, load_plan, replicated_parameters
from module_kinds import (
    BATCH,
    CPU,
    FEATURES,
    KINDS,
    LEARNING_RATE,
    TABLES,
    build,
    flatten,
    make_batches,
)
from ranks import run_ranks
from records import lay_out, run
from round_trip import paired_weights
from torchrec import KeyedJaggedTensor, KeyedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.fbgemm_qcomm_codec import (
    CommType,
    QCommsConfig,
    get_qcomm_codecs_registry,
)
from torchrec.distributed.planner import ParameterConstraints, Topology
from torchrec.distributed.planner.types import PlannerError, PlannerErrorType
from torchrec.distributed.sharding_plan import (
    construct_module_sharding_plan,
    get_default_sharders,
    row_wise,
    table_wise,
)
from torchrec.distributed.types import ShardingPlan

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

PER_HOST = 2
UNSHARDED = {sharder.module_type for sharder in get_default_sharders()}
VARIABLE = ("bags", "mean", "two calls", "weighted", "sequences", "processed", "fused")

# The sharding types of the three tables. Planner chooses the widths and the ranks.
TYPES = {
    "bags": [
        ("table_wise", "column_wise", "table_column_wise"),
        ("row_wise", "table_row_wise", "data_parallel"),
        ("grid_shard", "row_wise", "grid_shard"),
    ],
    "mean": [("row_wise", "column_wise", "table_row_wise")],
    "sequences": [("row_wise", "column_wise", "table_wise")],
    "processed": [
        ("table_wise", "column_wise", "data_parallel"),
        ("row_wise", "table_column_wise", "table_row_wise"),
    ],
    "processed by feature": [("grid_shard", "row_wise", "column_wise")],
    "fused": [("row_wise", "table_row_wise", "table_column_wise")],
    "variable bags": [("table_wise", "column_wise", "table_column_wise")],
}

# What our search may choose and TorchRec's never does. With four ranks, some get nothing.
UNEQUAL = ["narrow_blocks", "one_block", "blocks_on_one_rank"]
LAYOUTS = [
    *((kind, UNEQUAL) for kind in ("processed", "processed by feature", "fused", "weighted")),
    *((f"variable {kind}", UNEQUAL) for kind in ("bags", "processed", "fused")),
    *((kind, ["one_block"]) for kind in ("sequences", "processed", "variable bags")),
    *((kind, ["narrow_blocks"]) for kind in ("sequences", "variable sequences", "same names")),
    ("sequences", ["blocks_on_one_rank"]),
    ("fused", ["grid_on_one_host"]),
]


def shard(kind, make_plan, unsharded, sharders=None):
    model = build(kind)
    plan = make_plan(model, sharders=sharders)
    sharded = DistributedModelParallel(model, device=CPU, plan=plan, sharders=sharders)
    assert not any(type(module) in UNSHARDED for module in sharded.modules())
    for own, source in paired_weights(unsharded, sharded, suffix=".weight"):
        own.copy_(source)
    return sharded


def plan_by_torchrec(model, sharders):
    """Returns TorchRec's own sharding, by rows if it must be and otherwise by tables."""
    module = model["sparse"]
    is_managed = hasattr(module, "_managed_collision_collection")
    ways = {name: row_wise() if is_managed else table_wise(0) for name in TABLES}
    sharding = construct_module_sharding_plan(module, ways, device_type="cuda")
    for shard in (shard for table in sharding.values() for shard in table.sharding_spec.shards):
        shard.placement._device = CPU
    return ShardingPlan({"sparse": sharding})


def match_unsharded(kind, unsharded, sharded, tolerance):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    close = partial(torch.testing.assert_close, rtol=10 * tolerance, atol=tolerance)
    positions = {n: p for n, p in unsharded.named_parameters() if "position_weight" in n}
    assert bool(positions) == ("processed" in kind)
    tables = [p for name, p in unsharded.named_parameters() if name not in positions]
    optimizer = torch.optim.SGD(tables, lr=LEARNING_RATE)
    replicas = list(replicated_parameters(sharded).values())
    dense = torch.optim.SGD([{"params": replicas}], lr=LEARNING_RATE)
    for step in range(2):
        expected = [unsharded(make_batches(kind, ranks * step + r)[1]) for r in range(ranks)]
        actual = sharded(make_batches(kind, ranks * step + rank)[0])
        close(actual, expected[rank])
        unsharded.zero_grad()
        sharded.zero_grad()
        actual.square().sum().mul(0.1).backward()
        dense.step()
        torch.cat(expected).square().sum().mul(0.1 / ranks).backward()
        optimizer.step()
        for own, source in paired_weights(unsharded, sharded):
            close(own, source)
        for name, weight in positions.items():
            close(dict(sharded.named_parameters())[name].grad, weight.grad)


def match_torchrecs_sharding(kind, unsharded, sharded):
    """Maps depend on the ranks, and TorchRec drops repeated sequences from a variable batch's
    gradient under any plan."""
    theirs = shard(kind, plan_by_torchrec, unsharded)
    for step in range(3):
        seed = dist.get_world_size() * step + dist.get_rank()
        outputs = []
        for model in theirs, sharded:
            torch.manual_seed(step)  # an evicted row is initialized again
            outputs.append(model(make_batches(kind, seed)[0]))
            outputs[-1].square().sum().mul(0.1).backward()
        torch.testing.assert_close(*outputs)


def check_one_vector_for_one_id(sharded):
    """Each rank teaches the map one id of its own, and all of them are routed to other ranks."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    raw = torch.tensor([2**63 // ranks * (ranks - 1 - r) + 2**40 for r in range(ranks)])

    def look_up(ids, length=1):
        lengths = torch.full((len(FEATURES) * len(ids) // length,), length)
        batch = KeyedJaggedTensor(list(FEATURES), ids.repeat(len(FEATURES)), None, lengths)
        return sharded.module["sparse"](batch)[0]

    for _ in range(2):
        flatten(look_up(raw[rank].repeat(BATCH))).sum().backward()
    sharded.eval()
    mine = flatten(each := look_up(raw).wait()).detach()
    dist.all_gather(everyone := [torch.empty_like(mine) for _ in range(ranks)], mine)
    assert all(torch.equal(mine, other) for other in everyone)
    if isinstance(each, KeyedTensor):  # a bag of all of them spans the ranks
        assert len(each["user"].unique(dim=0)) == ranks
        together = look_up(raw, length=ranks).wait()
        torch.testing.assert_close(together["user"][0], each["user"].mean(0))
        torch.testing.assert_close(together["day"][0], each["day"].sum(0))


def train(kind, make_plan, sharders=None, tolerance=1e-5):
    torch.manual_seed(0)
    unsharded = build(kind, CPU)
    sharded = shard(kind, make_plan, unsharded, sharders)
    if "managed" in kind or kind == "variable sequences":
        match_torchrecs_sharding(kind, unsharded, sharded)
    else:
        match_unsharded(kind, unsharded, sharded, tolerance)
    if "managed" in kind:
        check_one_vector_for_one_id(sharded)


def planner(kind, types=(), **arguments):
    constraints = {
        name: ParameterConstraints([own]) for name, own in zip(TABLES, types, strict=False)
    }
    topology = Topology(dist.get_world_size(), "cpu", local_world_size=PER_HOST)
    batches = [make_batches(kind, seed)[0] for seed in range(4)]
    return Planner(topology, BATCH, constraints=constraints, batches=batches, **arguments)


def check_errors_reach_every_rank(folder):
    """Any other outcome would leave the ranks in different collectives, and time out."""

    class Unpicklable(Exception):
        pass

    def fail(options):
        raise Unpicklable("from a callback")

    ranks = dist.get_world_size()
    with pytest.raises(PlannerError, match="insufficient storage") as caught:
        Planner(Topology(ranks, "cpu", ddr_cap=1000), 1).collective_plan(build("bags"))
    assert caught.value.error_type == PlannerErrorType.INSUFFICIENT_STORAGE
    with pytest.raises(RuntimeError, match="No available sharding type"):
        planner("sequences", ["grid_shard"]).collective_plan(build("sequences"))
    with pytest.raises(PlannerError if dist.get_rank() else Unpicklable, match="from a callback"):
        planner("bags", callbacks=[fail]).collective_plan(build("bags"))

    group = dist.new_group(members := list(range(ranks))[::-1][:2])
    if dist.get_rank() in members:
        own = Planner(Topology(2, "cpu"), BATCH)
        assert own.collective_plan(build("bags"), pg=group).plan["sparse"].keys() == TABLES.keys()
        own.save(folder / str(dist.get_rank()))
        assert (folder / str(dist.get_rank())).exists() == (dist.get_rank() == min(members))


def train_all(exports, folder):
    warnings.simplefilter("ignore")
    cases = [(kind, ()) for kind in (*KINDS, *(f"variable {kind}" for kind in VARIABLE))]
    cases += [(kind, types) for kind, some in TYPES.items() for types in some]
    for kind, types in cases:
        print(kind, types, file=sys.stderr)  # so that a failure shows its case
        train(kind, planner(kind, types, replicate=dist.get_world_size() == 2).collective_plan)
    for kind, exported in exports:
        print(kind, exported, file=sys.stderr)
        train(kind, partial(load_plan, exported))
    halves = get_qcomm_codecs_registry(QCommsConfig(CommType.FP16, CommType.FP16), device=CPU)
    sharders = [EmbeddingBagCollectionSharder(qcomm_codecs_registry=halves)]
    types = "row_wise", "column_wise", "table_wise"
    train("bags", planner("bags", types).collective_plan, sharders, tolerance=2e-3)
    check_errors_reach_every_rank(folder)


@pytest.mark.parametrize("ranks", [2, 4])
def test_every_kind_of_module_trains_as_it_should(ranks, tmp_path):
    def task_of(kind):
        return describe(build(kind), make_batches(kind, 0)[0], tmp_path, batch_size=ranks * BATCH)

    kinds = [kind for kind, _ in LAYOUTS]
    records = [lay_out(task_of(kind), ranks, PER_HOST, layouts) for kind, layouts in LAYOUTS]
    cached = task_of("bags")
    for table, kernel in zip(cached["tables"], ("fused_uvm_caching", "fused_uvm"), strict=False):
        table["compute_kernels"] = [kernel]
    kinds += ["bags", "managed bags"]
    options = f"-d {ranks} --devices-per-host {PER_HOST} --hardware cpu --host-memory 1"
    records += run(f"as-plan {options}", cached, task_of("managed bags"))
    exports = run("as-export --format torchrec --device cpu", *records)
    run_ranks(ranks, train_all, list(zip(kinds, exports, strict=True)), tmp_path, per_host=PER_HOST)
