"""Compares our plans with those of TorchRec's planner, both scored by TorchRec's estimators.

    against_torchrec.py FOLDER [TASK...] [--reuse]

FOLDER/TASK keeps the task, each plan as a record, and the estimate of TorchRec's plan. A ratio is
the critical path of TorchRec's default plan divided by another plan's, so above 1 the other plan is
faster.
"""

from __future__ import annotations

import argparse
import gc
import hashlib
import json
import logging
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
import torchrec_estimator
from autoshard_torch import describe, load_plan, plan_to_record
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.models.dlrm import DLRM_DCN
from torchrec.optim import RowWiseAdagrad
from torchrec_estimator import DEVICES_PER_HOST, INTER_GB, INTRA_GB, Estimate, Estimator

Record = dict[str, Any]

GIB = 2**30
BATCH_SIZE = 65536  # global
SAMPLES = 512  # in the batch that describe() is given
OPTIMIZERS = {"sgd": torch.optim.SGD, "rowwise_adagrad": RowWiseAdagrad}


@dataclass(frozen=True)
class Task:
    preset: str  # as-synth's preset and options
    devices: int
    optimizer: str = "rowwise_adagrad"
    greedy_proposals: int | None = None  # a limit for each of TorchRec's greedy proposers
    has_few_tables: bool = False  # if so, TorchRec is also tuned to try finer shards


META = "meta --dim-range 32,64,128,256 --num-tables"
TASKS = {
    "dlrm-8": Task("dlrm-dcnv2", 8, has_few_tables=True),
    "dlrm-64": Task("dlrm-dcnv2", 64, has_few_tables=True),
    "7table-64": Task("7table", 64, "sgd", has_few_tables=True),
    "180table-16": Task("180table", 16, "sgd"),
    "510table-16": Task("510table", 16, "sgd"),
    "meta80-8": Task(f"{META} 80", 8),
    "meta200-32": Task(f"{META} 200", 32),
    "meta856-128": Task(f"{META} 856", 128, greedy_proposals=10),
}
SETTINGS = {  # as-plan's options beside the hardware and the number of devices
    "torchrec_costs": f"--replicate --estimator torchrec --devices-per-host {DEVICES_PER_HOST} "
    f"--intra-bandwidth {INTRA_GB}GB --inter-bandwidth {INTER_GB}GB",
    "default_costs": "--replicate",
    "no_flags": "",
}


@dataclass(frozen=True)
class Result:
    estimate: Estimate
    seconds: float  # as the planner itself reports them
    counted_bytes: list[int]  # our plan's memory on each device, without dense layers

    @property
    def ranks_undercounted(self) -> int:
        pairs = zip(self.counted_bytes, self.estimate.table_bytes, strict=True)
        return sum(ours < theirs for ours, theirs in pairs)


Results = dict[str, Result]  # for one task: TorchRec's plans, and ours for each of SETTINGS


def run(command: Sequence[str | Path], text: str = "") -> str:
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr.strip())
    return done.stdout


def draw_tables(task: Task, folder: Path) -> list[Record]:
    run(["as-synth", "--preset", *task.preset.split(), "--out-dir", folder, "--force"])
    tables = json.loads(run(["as-select", folder / "all.txt"]))["tables"]
    return [table | {"name": f"t{number}"} for number, table in enumerate(tables)]


def build_model(task: Task, tables: Sequence[Record]) -> torch.nn.Module:
    """Builds the model in fp32. A workload without dense layers gets one with 1,024 outputs."""
    meta = torch.device("meta")
    configs = [
        EmbeddingBagConfig(t["rows"], t["dim"], t["name"], feature_names=[t["name"]])
        for t in tables
    ]
    bags = EmbeddingBagCollection(configs, device=meta)
    _apply_optimizer_in_backward(OPTIMIZERS[task.optimizer], bags.parameters(), {"lr": 0.005})
    if task.preset == "dlrm-dcnv2":
        return DLRM_DCN(bags, 13, [512, 256, 128], [1024, 1024, 512, 256, 1], 3, 512, meta)
    top = torch.nn.Linear(sum(table["dim"] for table in tables), 1024, device=meta)
    return torch.nn.ModuleDict({"sparse": bags, "top": top})


def scatter(ids: torch.Tensor, rows: int) -> torch.Tensor:
    """ids * prime % rows, in two halves so that no product overflows."""
    prime, half = 2654435761, 2**16
    return (ids // half * (prime * half % rows) + ids % half * prime) % rows


def draw_batch(tables: Sequence[Record]) -> KeyedJaggedTensor:
    """Ids follow a power law, and the hot rows are scattered."""
    generator = torch.Generator().manual_seed(0)
    lengths, values = [], []
    for table in tables:
        rows = min(table["rows"], 2**32)  # a trace's ids have 32 bits
        ends = (torch.arange(SAMPLES + 1, dtype=torch.float64) * table["pooling_factor"]).long()
        uniform = torch.rand(int(ends[-1]), generator=generator, dtype=torch.float64)
        lengths.append(ends.diff())
        values.append(scatter((rows**uniform).long(), rows))
    keys = [table["name"] for table in tables]
    return KeyedJaggedTensor(keys, torch.cat(values), lengths=torch.cat(lengths))


def fingerprint(task: Task, record: Record) -> str:
    """Hashes everything that TorchRec's plan and its estimate depend on."""
    tables = [(t["rows"], t["dim"], t["features"][0]["pooling_factor"]) for t in record["tables"]]
    source = Path(torchrec_estimator.__file__).read_text()
    given = repr((task, record["batch_size"], tables, source, metadata.version("torchrec")))
    return hashlib.sha256(given.encode()).hexdigest()[:16]


def plan_theirs(
    task: Task, label: str, record: Record, estimator: Estimator, folder: Path, reuse: bool
) -> Result:
    cached = folder / f"{label}-{fingerprint(task, record)}.json"
    if reuse and cached.exists():
        earlier = json.loads(cached.read_text())
        return Result(Estimate(**earlier["estimate"]), earlier["seconds"], [])
    started = time.perf_counter()
    plan = estimator.plan(task.greedy_proposals, is_tuned=label == "torchrec_tuned")
    seconds = time.perf_counter() - started
    planned = plan_to_record(
        plan,
        record,
        ndevices=task.devices,
        devices_per_host=DEVICES_PER_HOST,
        label=label,
        seconds=seconds,
    )
    (folder / f"{label}.jsonl").write_text(json.dumps(planned) + "\n")
    result = Result(estimator.estimate(plan), seconds, [])
    cached.write_text(json.dumps(asdict(result)) + "\n")
    return result


def plan_ours(task: Task, setting: str, estimator: Estimator, folder: Path) -> Result:
    options = f"--hardware h100 --ndevices {task.devices} --label {setting} {SETTINGS[setting]}"
    line = run(["as-plan", *options.split(), folder / "task.jsonl"])
    (folder / f"{setting}.jsonl").write_text(line)
    export = json.loads(run(["as-export", "--format", "torchrec"], line))
    record = json.loads(line)
    plan, dense = record["plan"], record.get("dense_bytes", 0)
    parts = (plan["memory"][part] for part in ("weights", "state", "buffers"))
    counted = [sum(device) - dense for device in zip(*parts, strict=True)]
    return Result(estimator.estimate(load_plan(export, estimator.model)), plan["seconds"], counted)


def ratio(results: Results, setting: str) -> float:
    return results["torchrec"].estimate.critical_ms / results[setting].estimate.critical_ms


def show(results: Results, planner: str) -> None:
    estimate = results[planner].estimate
    types = ", ".join(f"{count} {kind}" for kind, count in estimate.sharding.items())
    print(
        f"  {planner:<14} {ratio(results, planner):5.2f}x {estimate.critical_ms:7.2f} ms "
        f"({estimate.compute_ms:.2f} compute + {estimate.exchange_ms:.2f} comms), "
        f"fullest {(max(estimate.table_bytes) + estimate.dense_bytes) / GIB:.1f} GiB, "
        f"planned in {results[planner].seconds:.3f} s: {types}",
        flush=True,
    )


def compare(task: Task, folder: Path, reuse: bool) -> Results:
    tables = draw_tables(task, folder / "tables")
    model, batch = build_model(task, tables), draw_batch(tables)
    record = describe(model, [batch], folder, batch_size=BATCH_SIZE)
    pooling = {name: len(bags.values()) / SAMPLES for name, bags in batch.to_dict().items()}
    estimator = Estimator(model, pooling, task.devices, BATCH_SIZE)

    print(f"{folder.name}: {len(tables)} tables on {task.devices} GPUs, {task.optimizer}")
    if task.greedy_proposals:
        print(f"  TorchRec is limited to {task.greedy_proposals} proposals for each greedy order")
    results = {}
    for label in ("torchrec", "torchrec_tuned") if task.has_few_tables else ("torchrec",):
        results[label] = plan_theirs(task, label, record, estimator, folder, reuse)
        show(results, label)
    for setting in SETTINGS:
        results[setting] = plan_ours(task, setting, estimator, folder)
        show(results, setting)
    return results


def summarise(tasks: dict[str, Results]) -> None:
    print(f"On {len(tasks)} tasks: TorchRec's critical path over ours, and ranks by its count")
    for setting in SETTINGS:
        ratios = {name: ratio(results, setting) for name, results in tasks.items()}
        ours = [results[setting] for results in tasks.values()]
        least = min(ratios, key=ratios.__getitem__)
        print(
            f"  {setting:<14} geometric mean {statistics.geometric_mean(ratios.values()):.3f}x, "
            f"median {statistics.median(ratios.values()):.3f}x, "
            f"least {ratios[least]:.3f}x ({least}); "
            f"{sum(result.estimate.ranks_over_hbm for result in ours)} over the GPU's memory, "
            f"{sum(result.ranks_undercounted for result in ours)} above our own count"
        )
    speeds = [each["torchrec"].seconds / each["default_costs"].seconds for each in tasks.values()]
    print(
        "TorchRec's planning time over ours with default costs: geometric mean "
        f"{statistics.geometric_mean(speeds):.0f}x, least {min(speeds):.1f}x"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Scores both planners by TorchRec's estimators.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="*", help=f"by default all: {', '.join(TASKS)}")
    parser.add_argument(
        "--reuse", action="store_true", help="keep TorchRec's plans and times from an earlier run"
    )
    args = parser.parse_intermixed_args()
    for name in set(args.tasks) - set(TASKS):
        parser.error(f"there is no task {name}; choose from {', '.join(TASKS)}")
    if args.reuse:
        print("TorchRec's plans and seconds may be from an earlier run")
    names = args.tasks or TASKS
    summarise({name: compare(TASKS[name], args.folder / name, args.reuse) for name in names})


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    gc.set_threshold(1_000_000)  # in TorchRec's favour: it makes an object for each possible shard
    main()
