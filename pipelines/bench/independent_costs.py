"""Compares the search with the greedy heuristics under costs that no preset was fitted to.

    independent_costs.py TASKS [OPTION...]

TASKS holds records from as-select, and the options go to as-plan. A ratio is a heuristic's step
time divided by the search's. The costs are a fit to the cost networks that NeuroShard learned on a
GPU. They hold for 8 devices of one host, 20 to 80 fp32 tables of dimensions 4 to 128, a batch of
65,536, and table-wise or column-wise shards.
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

Record = dict[str, Any]

HEURISTICS = ("dim_greedy", "size_greedy", "lookup_greedy", "size_lookup_greedy")
DEVICES = 8
LAUNCH_SECONDS, ID_SECONDS, ROW_BYTE_SECONDS = 1.8e-3, 1.27e-9, 2 * 0.000526e-9
LATENCY_SECONDS, BYTES_PER_SECOND = 17e-6, 174e9


def step_seconds(record: Record) -> float:
    """Adds the slowest device's lookups and two all-to-alls, which wait for the widest device."""
    batch, loads, widths = record["batch_size"], [LAUNCH_SECONDS] * DEVICES, [0] * DEVICES
    for shard in record["plan"]["shards"]:
        table, (left, right) = record["tables"][shard["table"]], shard["cols"]
        row_bytes = -(-4 * (right - left) // 32) * 32
        ids = batch * table["pooling_factor"]
        loads[shard["device"]] += ids * (ID_SECONDS + ROW_BYTE_SECONDS * row_bytes)
        widths[shard["device"]] += right - left
    wire = 4 * int(batch) * max(widths) * (DEVICES - 1) / DEVICES
    return max(loads) + 2 * (LATENCY_SECONDS + wire / BYTES_PER_SECOND)


def plan(tasks: str, options: Sequence[str]) -> list[Record]:
    """Plans in one run, so that all algorithms have the same memory limit and memory rule."""
    command = ["as-plan", "--alg", ",".join((*HEURISTICS, "search")), "--ndevices", str(DEVICES)]
    command += ["--sharding", "table_wise,column_wise", *options, tasks]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr.strip())
    return [json.loads(line) for line in done.stdout.splitlines()]


def summary(ratios: Sequence[float]) -> str:
    return f"{statistics.geometric_mean(ratios):.3f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def main(tasks: str, *options: str) -> None:
    steps: dict[int, dict[str, float]] = defaultdict(dict)
    for record in plan(tasks, options):
        steps[record["task"]][record["plan"]["alg"]] = step_seconds(record)
    ratios = {alg: [task[alg] / task["search"] for task in steps.values()] for alg in HEURISTICS}
    for alg in HEURISTICS:
        print(f"{alg}: {summary(ratios[alg])}")
    best = min(HEURISTICS, key=lambda alg: statistics.geometric_mean(ratios[alg]))
    print(f"the best heuristic over all {len(steps)} tasks, {best}: {summary(ratios[best])}")
    each = [min(task) for task in zip(*ratios.values(), strict=True)]
    print(f"the best of the four on each task: {summary(each)}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("usage: independent_costs.py TASKS [OPTION...]")
    main(*sys.argv[1:])
