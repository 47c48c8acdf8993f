"""Replans each record with TorchRec's planner, for the same devices, and prints the new record.

TorchRec is given the true pooling factors, memory limits and bandwidths. It reserves no memory, and
keeps the tables in device memory, because no other compute kernel can be measured.
"""

from __future__ import annotations

import json
import logging
import sys
import time
from typing import Any

import torch
from autoshard_torch import plan_to_record
from torchrec import DataType, EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.planner.storage_reservations import FixedPercentageStorageReservation


def plan_with_torchrec(record: dict[str, Any]) -> dict[str, Any]:
    ours, links = record["plan"], record["plan"]["topology"]
    tables = {t.get("name", f"table_{i}"): t for i, t in enumerate(record["tables"])}
    collection = EmbeddingBagCollection(
        [
            EmbeddingBagConfig(
                table["rows"],
                table["dim"],
                name,
                DataType(table.get("dtype", record.get("dtype", "fp16")).upper()),
                [name],
            )
            for name, table in tables.items()
        ],
        device=torch.device("meta"),
    )
    started = time.perf_counter()
    planner = EmbeddingShardingPlanner(
        Topology(
            ours["ndevices"],
            "cuda",
            hbm_cap=ours["capacity_bytes"][0],
            local_world_size=links["devices_per_host"],
            intra_host_bw=links["intra"]["bytes_per_second"] / 1000,
            inter_host_bw=links["inter"]["bytes_per_second"] / 1000,
        ),
        batch_size=record["batch_size"] // ours["ndevices"],
        storage_reservation=FixedPercentageStorageReservation(0),
        constraints={
            name: ParameterConstraints(
                pooling_factors=[table["pooling_factor"]], compute_kernels=["fused", "dense"]
            )
            for name, table in tables.items()
        },
        debug=False,
    )
    plan = planner.plan(collection, [EmbeddingBagCollectionSharder()])
    return plan_to_record(plan, record, seconds=time.perf_counter() - started)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for line in sys.stdin:
        print(json.dumps(plan_with_torchrec(json.loads(line))), flush=True)
