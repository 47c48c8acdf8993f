"""Times whole TorchRec training steps under its planner's plan and under ours, on 2 gloo ranks.

    as-select tasks.txt | torchrec_steps.py COST_MODEL [--criteo DATASETS] [--rounds N]

Each rank has one thread and one core. The model is the DLRM of the Criteo Kaggle benchmark, with a
task's tables, and trains with SGD. All plans start from the same weights and take the same batches
in turn, and the run fails if their losses differ. A ratio above 1 means that our plan is faster.
"""

from __future__ import annotations

import argparse
import gc
import gzip
import json
import logging
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from autoshard_torch import Planner
from autoshard_torch.plan_records import table_shardings
from timing import read_trace
from torch.multiprocessing.spawn import start_processes
from torch.nn.parallel import DistributedDataParallel
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.types import ShardingPlan
from torchrec.models.dlrm import DenseArch, InteractionArch, OverArch
from torchrec.optim.optimizers import in_backward_optimizer_filter

Record = dict[str, Any]
Bags = tuple[torch.Tensor, torch.Tensor]  # lengths and ids

RANKS, BATCH_SIZE = 2, 2048  # the batch is one rank's
SAMPLED, TRAINED = 2, 4  # each rank's batches for Planner, and others for training
WARMUP = 3
DENSE_FEATURES, WIDTH, BOTTOM, TOP = 13, 16, [512, 256, 64, 16], [512, 256, 1]
LEARNING_RATE = 0.1
LOSS_TOLERANCE = 2e-6
PERIOD = 1009  # rows after which the initial weights repeat


class Batch(NamedTuple):
    dense: torch.Tensor
    sparse: KeyedJaggedTensor
    labels: torch.Tensor


@dataclass
class Task:
    name: str
    shapes: dict[str, tuple[int, int]]  # rows and dimension
    batches: list[Batch]  # this rank's


def jagged(names: list[str], bags: list[Bags]) -> KeyedJaggedTensor:
    lengths, ids = map(torch.cat, zip(*bags, strict=True))
    return KeyedJaggedTensor(names, ids.long(), lengths=lengths.int())


def criteo_task(datasets: Path) -> Task:
    """The tables have the whole Kaggle set's sizes, and a hash modulo the size is the row."""
    rows = json.loads((datasets / "dlrm-tables.json").read_text())["criteo_kaggle"]["table_rows"]
    with gzip.open(datasets / "criteo/train.csv.gz", "rt") as file:
        lines = [line.rstrip("\n").split("\t") for line in file]
    numbers = torch.tensor([[float(x or 0) for x in line[: 1 + DENSE_FEATURES]] for line in lines])
    hashes = torch.tensor([[int(x or "-1", 16) for x in line[-len(rows) :]] for line in lines])
    shapes = {f"C{i + 1}": (count, WIDTH) for i, count in enumerate(rows)}
    generator, rank = torch.Generator().manual_seed(0), dist.get_rank()
    batches = []
    for _ in range(SAMPLED + TRAINED):
        drawn = torch.split(torch.randperm(len(lines), generator=generator), BATCH_SIZE)[rank]
        bags = [(h >= 0, h[h >= 0] % n) for h, n in zip(hashes[drawn].T, rows, strict=True)]
        dense = numbers[drawn, 1:].clamp(min=0).log1p()
        batches.append(Batch(dense, jagged(list(shapes), bags), numbers[drawn, 0]))
    return Task("criteo", shapes, batches)


def synthetic_bags(record: Record, batches: int, size: int) -> list[list[Bags]]:
    """Returns as-synth's ids for the record's tables, by batch and table."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["as-synth", "-", "--trace", "-b", str(batches * size), "-o", folder]
        subprocess.run(command, input=json.dumps(record).encode(), capture_output=True, check=True)
        trace = read_trace(folder)
    features = [(trace[f"offsets.{i}"], trace[f"ids.{i}"]) for i in range(len(record["tables"]))]
    return [
        [(at[i : i + size + 1].diff(), ids[at[i] : at[i + size]]) for at, ids in features]
        for i in range(0, batches * size, size)
    ]


def synthetic_task(record: Record) -> Task:
    """The dense features and the labels are random."""
    shapes = {f"t{i}": (table["rows"], table["dim"]) for i, table in enumerate(record["tables"])}
    generator = torch.Generator().manual_seed(rank := dist.get_rank())
    batches = []
    for bags in synthetic_bags(record, (SAMPLED + TRAINED) * RANKS, BATCH_SIZE)[rank::RANKS]:
        dense = torch.rand(BATCH_SIZE, DENSE_FEATURES, generator=generator)
        labels = (torch.rand(BATCH_SIZE, generator=generator) < dense[:, 0]).float()
        batches.append(Batch(dense, jagged(list(shapes), bags), labels))
    return Task(f"task {record['task']}", shapes, batches)


class DenseLayers(torch.nn.Module):
    """A table that is wider than the bottom MLP enters the interaction as several vectors."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        torch.manual_seed(0)
        vectors = columns // WIDTH
        self.bottom = DenseArch(DENSE_FEATURES, BOTTOM)
        self.interaction = InteractionArch(vectors)
        self.top = OverArch(WIDTH + math.comb(vectors + 1, 2), TOP)

    def forward(self, batch: Batch, embedded: torch.Tensor) -> torch.Tensor:
        vectors = embedded.view(BATCH_SIZE, -1, WIDTH)
        logits = self.top(self.interaction(self.bottom(batch.dense), vectors))
        return torch.nn.functional.binary_cross_entropy_with_logits(logits[:, 0], batch.labels)


class Model(torch.nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        tables = [
            EmbeddingBagConfig(rows, dim, name, feature_names=[name], init_fn=lambda _: None)
            for name, (rows, dim) in task.shapes.items()
        ]
        self.names = list(task.shapes)
        self.bags = EmbeddingBagCollection(tables, device=torch.device("meta"))
        self.dense = DenseLayers(sum(dim for _, dim in task.shapes.values()))

    def forward(self, batch: Batch) -> Any:
        pooled = self.bags(batch.sparse).to_dict()
        return self.dense(batch, torch.cat([pooled[name] for name in self.names], dim=1))


def sharders() -> list[Any]:
    return [EmbeddingBagCollectionSharder(fused_params={"learning_rate": LEARNING_RATE})]


def shardings(plan: ShardingPlan) -> list[Any]:
    return [sharding for _, _, sharding in table_shardings(plan)]


def make_plans(task: Task, cost_model: str, labels: list[str]) -> dict[str, ShardingPlan]:
    """TorchRec's planner gets the pooling factors of the batches that the steps will take."""
    ids = torch.tensor([batch.sparse.length_per_key() for batch in task.batches[SAMPLED:]]).sum(0)
    dist.all_reduce(ids)
    factors = (ids / (TRAINED * RANKS * BATCH_SIZE)).tolist()
    constraints = {
        name: ParameterConstraints(pooling_factors=[factor])
        for name, factor in zip(task.shapes, factors, strict=True)
    }
    ours: Record = {"batches": task.batches[:SAMPLED], "cost_model": cost_model}
    choices = {
        "torchrec": (EmbeddingShardingPlanner, {"constraints": constraints}),
        "ours": (Planner, ours),
        "replicate": (Planner, ours | {"replicate": True}),
        "no_cost_model": (Planner, ours | {"cost_model": None}),
    }
    return {
        label: kind(Topology(RANKS, "cpu"), BATCH_SIZE, **options).collective_plan(
            Model(task), sharders(), dist.GroupMember.WORLD
        )
        for label, (kind, options) in ((label, choices[label]) for label in labels)
    }


@torch.no_grad()
def set_initial_weights(bags: torch.nn.Module) -> None:
    """Gives each weight a value that depends on its place in the table, and not on the plan."""
    for number, (_, table) in enumerate(sorted(bags.state_dict().items())):
        generator = torch.Generator().manual_seed(number)
        pattern = (torch.rand(PERIOD, table.size(1), generator=generator) - 0.5) / 10
        shards = [(table, (0, 0))]
        if hasattr(table, "local_shards"):
            shards = [(own.tensor, own.metadata.shard_offsets) for own in table.local_shards()]
        for shard, (top, left) in shards:
            rows = pattern.roll(-top, 0)[:, left : left + shard.size(1)]
            for part in shard.split(PERIOD):
                part.copy_(rows[: len(part)])


def trainer(model: torch.nn.Module, *inputs: torch.Tensor) -> Callable[[Batch], float]:
    """Returns the step. Its optimizer takes the dense layers and the replicated tables."""
    dense = [weight for _, weight in in_backward_optimizer_filter(model.named_parameters())]
    optimizer = torch.optim.SGD([*dense, *inputs], lr=LEARNING_RATE)

    def step(batch: Batch) -> float:
        optimizer.zero_grad()
        loss = model(batch, *inputs)
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step


def sharded_trainer(task: Task, plan: ShardingPlan) -> Callable[[Batch], float]:
    model = DistributedModelParallel(
        Model(task), device=torch.device("cpu"), plan=plan, sharders=sharders()
    )
    set_initial_weights(model.module.get_submodule("bags"))
    return trainer(model)


def dense_trainer(task: Task) -> Callable[[Batch], float]:
    """Returns a step without tables, which no plan can beat."""
    columns = sum(dim for _, dim in task.shapes.values())
    embedded = (torch.rand(BATCH_SIZE, columns) / 10).requires_grad_()
    return trainer(DistributedDataParallel(DenseLayers(columns)), embedded)


def time_in_turns(
    task: Task, steps: list[Callable[[Batch], float]], rounds: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the slower rank's milliseconds and this rank's losses, by step and round."""
    times, losses = torch.zeros(2, len(steps), WARMUP + rounds, dtype=torch.float64)
    generator = torch.Generator().manual_seed(0)
    for turn in range(WARMUP + rounds):
        dense, sparse, labels = task.batches[SAMPLED + turn % TRAINED]
        for i in torch.randperm(len(steps), generator=generator).tolist():
            # A KeyedJaggedTensor keeps what it has computed, so each step gets a new one.
            fresh = KeyedJaggedTensor(sparse.keys(), sparse.values(), lengths=sparse.lengths())
            dist.barrier()
            started = time.perf_counter()
            losses[i, turn] = steps[i](Batch(dense, fresh, labels))
            times[i, turn] = (time.perf_counter() - started) * 1e3
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return times[:, WARMUP:], losses


def median_with_interval(values: list[float]) -> list[float]:
    """Returns the median, and the order statistics that enclose it with 95% confidence."""
    ordered, n = sorted(values), len(values)
    k = sum(sum(math.comb(n, i) for i in range(j + 1)) <= 0.025 * 2**n for j in range(1, n))
    return [round(x, 3) for x in (statistics.median(ordered), ordered[k], ordered[-1 - k])]


def compare(task: Task, plans: dict[str, ShardingPlan], rounds: int) -> Iterator[Record]:
    """Yields a result for each plan but the first, which is the baseline."""
    steps = [sharded_trainer(task, plan) for plan in plans.values()]
    times, losses = time_in_turns(task, [*steps, dense_trainer(task)], rounds)
    types = [Counter(x.sharding_type for x in shardings(p)) for p in plans.values()]
    for i, label in list(enumerate(plans))[1:]:
        difference = float((losses[i] - losses[0]).abs().max())
        if not difference <= LOSS_TOLERANCE:
            raise RuntimeError(f"{task.name}: the loss under {label} differs by {difference}")
        ratio, low, high = median_with_interval((times[0] / times[i]).tolist())
        yield {
            "task": task.name,
            "tables": len(task.shapes),
            "label": label,
            "ratio": ratio,
            "low": low,
            "high": high,
            "ms": round(float(times[i].median()), 1),
            "torchrec_ms": round(float(times[0].median()), 1),
            "dense_ms": round(float(times[-1].median()), 1),
            "types": types[i],
            "torchrec_types": types[0],
            "loss_difference": difference,
        }


def _run_rank(rank: int, store: str, work: Callable[[], None]) -> None:
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[rank]})  # gloo's threads inherit it
    os.environ.update(GLOO_SOCKET_IFNAME="lo", LOCAL_WORLD_SIZE=str(RANKS))
    dist.init_process_group("gloo", f"file://{store}", timedelta(minutes=5), RANKS, rank)
    work()
    dist.destroy_process_group()


def run_ranks(work: Callable[[], None]) -> None:
    """Calls `work` on each rank of a process group on loopback."""
    if len(os.sched_getaffinity(0)) < RANKS:
        sys.exit(f"each of the {RANKS} ranks needs a core")
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        start: Callable[..., object] = start_processes
        start(_run_rank, (f"{folder}/store", work), RANKS, start_method="fork")


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("cost_model")
    parser.add_argument("--criteo", type=Path, help="the folder with criteo/ and dlrm-tables.json")
    parser.add_argument("--plans", default="ours", help="any of ours,replicate,no_cost_model")
    parser.add_argument("--rounds", type=int, default=24)
    options = parser.parse_args()
    sources = [options.criteo] if options.criteo else []
    sources += map(json.loads, sys.stdin)

    def compare_all() -> None:
        for source in sources:
            task = criteo_task(source) if isinstance(source, Path) else synthetic_task(source)
            plans = make_plans(task, options.cost_model, ["torchrec", *options.plans.split(",")])
            for result in compare(task, plans, options.rounds):
                if dist.get_rank() == 0:
                    print(json.dumps(result), flush=True)
            gc.collect()  # the sharded models

    run_ranks(compare_all)


if __name__ == "__main__":
    main()
