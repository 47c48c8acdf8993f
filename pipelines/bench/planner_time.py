"""Times Planner.plan() for the tables of the record on standard input, on 128 GPUs of 80 GiB.

The tables are planned as they are, and then with ten times the rows, which need host memory. Each
case prints the seconds of several calls, each on a new Planner. They include reading the model and
the batches, the search, building the ShardingPlan and TorchRec's validators, but no imports.
"""

from __future__ import annotations

import json
import logging
import sys
import time
import warnings
from collections.abc import Iterator

import torch
from autoshard_torch import Planner
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.distributed.planner import ParameterConstraints, Topology
from torchrec.optim import RowWiseAdagrad
from torchrec_steps import Record, jagged, shardings, synthetic_bags

RANKS, RANKS_PER_HOST, HBM_BYTES = 128, 8, 80 * 2**30
BATCH_SIZE, BATCHES = 512, 2
CALLS = 3


def time_cases(record: Record) -> Iterator[Record]:
    tables = {f"t{i}": table for i, table in enumerate(record["tables"])}
    configs = [
        EmbeddingBagConfig(table["rows"], table["dim"], name, feature_names=[name])
        for name, table in tables.items()
    ]
    collection = EmbeddingBagCollection(configs, device=torch.device("meta"))
    model = torch.nn.ModuleDict({"bags": collection})
    _apply_optimizer_in_backward(RowWiseAdagrad, model.parameters(), {"lr": 0.01})
    weights = sum(weight.nbytes for weight in model.parameters())
    topology = Topology(RANKS, "cuda", hbm_cap=HBM_BYTES, local_world_size=RANKS_PER_HOST)
    inputs: Record = {
        "constraints": {
            name: ParameterConstraints(pooling_factors=[table["pooling_factor"]])
            for name, table in tables.items()
        },
        "batches": [jagged([*tables], own) for own in synthetic_bags(record, BATCHES, BATCH_SIZE)],
    }
    for given, value in inputs.items():
        seconds = []
        for _ in range(CALLS):
            started = time.perf_counter()
            plan = Planner(topology, BATCH_SIZE, **{given: value}).plan(model)
            seconds.append(round(time.perf_counter() - started, 2))
        yield {
            "given": given,
            "weights_over_hbm": round(weights / (HBM_BYTES * RANKS), 2),
            "seconds": seconds,
            "shards": sum(len(own.ranks) for own in shardings(plan)),
            "tables_in_host_memory": sum("uvm" in own.compute_kernel for own in shardings(plan)),
        }


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    record = json.load(sys.stdin)
    for scale in (1, 10):
        scaled = [table | {"rows": scale * table["rows"]} for table in record["tables"]]
        for result in time_cases(record | {"tables": scaled}):
            print(json.dumps(result), flush=True)
