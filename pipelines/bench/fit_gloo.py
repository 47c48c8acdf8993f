"""Fits the cpu-gloo preset to TorchRec's own stages on 2 gloo ranks, and prints it.

    fit_gloo.py > data/hardware/cpu-gloo.json

A rank has one core, on which gloo's threads and TorchRec's copies run too, so a stage costs the
processor time of its process. A tiny load gives each link's latency, and a large one its rate.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from autoshard_torch import Planner
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.planner import ParameterConstraints, Topology
from torchrec_steps import BATCH_SIZE, RANKS, Model, Record, Task, jagged, run_ranks, sharders

CPU_PRESET = Path(__file__).resolve().parents[2] / "data/hardware/cpu.json"
DIM, ROUNDS = 32, 25
TINY, LARGE = (2, 16, 1, 2), (16, 200_000, 16, BATCH_SIZE)  # tables, rows, ids in a bag, batch
ALL_REDUCE_BYTES = 2**22


def timed(seconds: Record, stage: str, work: Callable[..., Any], *arguments: Any) -> Any:
    dist.barrier()
    started = time.process_time()
    result = work(*arguments)
    dist.barrier()  # gloo's threads may still be sending
    seconds.setdefault(stage, []).append(time.process_time() - started)
    return result


def time_stages(kind: str, tables: int, rows: int, bag: int, batch: int) -> Record:
    """Returns each stage's median seconds, and what the cpu preset predicts for the lookups."""
    shapes = {f"t{i}": (rows, DIM) for i in range(tables)}
    model = Model(Task(kind, shapes, []))
    only = ParameterConstraints(sharding_types=[kind], pooling_factors=[bag])
    constraints = dict.fromkeys(shapes, only)
    planner = Planner(Topology(RANKS, "cpu"), batch, constraints=constraints, hardware="cpu")
    plan = planner.plan(model, sharders())
    bags: Any = DistributedModelParallel(model, plan=plan, sharders=sharders()).module.bags
    seconds: Record = {}
    message = torch.zeros(ALL_REDUCE_BYTES // 4)

    def run_stages() -> None:
        drawn = [(torch.full([batch], bag), torch.randint(rows, [batch * bag])) for _ in shapes]
        sparse, context = jagged([*shapes], drawn), bags.create_context()
        ids = timed(seconds, "ids", lambda: bags.input_dist(context, sparse).wait().wait())
        [pooled] = timed(seconds, "lookup", bags.compute, context, ids)
        sent = pooled.detach().requires_grad_()
        output = timed(seconds, "forward", lambda: bags.output_dist(context, [sent]).values())
        timed(seconds, "backward", output.backward, torch.zeros_like(output))
        timed(seconds, "update", pooled.backward, torch.zeros_like(pooled))
        timed(seconds, "all_reduce", dist.all_reduce, message)
        timed(seconds, "nothing", int)

    for _ in range(ROUNDS):
        run_stages()
    medians = torch.tensor(list(seconds.values())).median(1).values
    dist.all_reduce(medians)
    found = dict(zip(seconds, ((medians - medians[-1]) / RANKS).tolist(), strict=True))
    assert planner.record
    return found | {"predicted": max(planner.record["predicted"]["latencies_ms"]) / 1e3}


def rounded(value: float) -> float:
    return float(f"{value:.2g}")


def link(latency: float, seconds: float, sent_bytes: float) -> Record:
    rate = rounded(sent_bytes / seconds)
    return {"intra": {"bytes_per_second": rate, "latency_us": rounded(latency * 1e6)}}


def fit() -> None:
    tiny, whole, tiny_rows, rows = (
        time_stages(kind, *load) for kind in ("table_wise", "row_wise") for load in (TINY, LARGE)
    )
    replica = time_stages("data_parallel", *TINY)
    tables, _, bag, batch = LARGE
    id_bytes, value_bytes = tables * batch * (8 * bag + 4), tables * batch * DIM * 4  # of a rank
    values, tiny_values = ((own["forward"] + own["backward"]) / 2 for own in (whole, tiny))
    preset = json.loads(CPU_PRESET.read_text())
    slowdown = (whole["lookup"] + whole["update"]) / whole["predicted"]
    preset["name"] = "cpu-gloo"
    preset["lookup"] |= {
        "source": "The cpu preset's formula, scaled to one load that FBGEMM ran inside TorchRec.",
        "bytes_per_second": rounded(preset["lookup"]["bytes_per_second"] / slowdown),
    }
    preset["links"] = {
        "source": "Within a host, fitted to TorchRec's stages on two gloo ranks with one core "
        "each; between hosts, the same latencies and at most the cpu preset's rate.",
        **link(tiny_values, values - tiny_values, value_bytes / 2),
        "ids": link(tiny["ids"] / 2, whole["ids"] - tiny["ids"], id_bytes / 2),
        "replicas": link(
            replica["lookup"] + replica["update"], replica["all_reduce"], ALL_REDUCE_BYTES
        ),
        **{
            key: link(tiny_rows[stage], rows[stage] - tiny_rows[stage], value_bytes)
            for key, stage in (("reduce_scatter", "forward"), ("all_gather", "backward"))
        },
        "bucketize_bytes_per_second": rounded(id_bytes / (rows["ids"] - whole["ids"])),
        "inter": (network := preset["links"]["inter"]),
    }
    for own in (preset["links"], *preset["links"].values()):
        if isinstance(own, dict) and "intra" in own:
            rate = min(own["intra"]["bytes_per_second"], network["bytes_per_second"])
            own["inter"] = own["intra"] | {"bytes_per_second": rate}
    if dist.get_rank() == 0:
        print(json.dumps(preset, indent=2), flush=True)


if __name__ == "__main__":
    run_ranks(fit)
