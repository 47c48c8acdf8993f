"""Measures the search's gap to the optimal table-wise plan, on additive costs.

The optimum is known either from branch and bound, or because it was planted in the task.
"""

from __future__ import annotations

import itertools
import json
import random
import subprocess
from collections.abc import Iterator

UNIT = 1_000_000  # a device's planted cost, and its planted rows
TRIALS = 20


def random_partition(rng: random.Random, parts: int) -> list[int]:
    edges = [0, *sorted(rng.sample(range(1, UNIT), parts - 1)), UNIT]
    return [b - a for a, b in itertools.pairwise(edges)]


def planted(rng: random.Random, devices: int, each: int) -> list[tuple[int, int]]:
    """Returns (cost, rows) pairs that fill every device exactly, so the optimum is UNIT."""
    tables = [
        pair
        for _ in range(devices)
        for pair in zip(random_partition(rng, each), random_partition(rng, each), strict=True)
    ]
    rng.shuffle(tables)
    return tables


def optimum(tables: list[tuple[int, int]], devices: int, max_rows: int) -> float:
    """Finds the lowest maximum cost by branch and bound. It is infinite if nothing fits."""
    order, best = sorted(tables, reverse=True), float("inf")

    def place(k: int, loads: tuple[tuple[int, int], ...]) -> None:
        nonlocal best
        if k == len(order):
            best = min(best, max(loads)[0])
            return
        for load in set(loads):
            cost, rows = load[0] + order[k][0], load[1] + order[k][1]
            if cost < best and rows <= max_rows:
                at = loads.index(load)
                place(k + 1, (*loads[:at], (cost, rows), *loads[at + 1 :]))

    place(0, ((0, 0),) * devices)
    return best


def search(tables: list[tuple[int, int]], devices: int, max_rows: int) -> float:
    task = {"tables": [{"rows": r, "dim": 4, "pooling_factor": 1, "cost_ms": c} for c, r in tables]}
    command = ["as-plan", "--comm", "none", "--memory-rule", "weights"]
    command += ["-d", str(devices), "-m", f"{8 * max_rows}B"]
    run = subprocess.run(command, input=json.dumps(task), capture_output=True, text=True)
    record = json.loads(run.stdout)
    if "error" in record and record["error"]["code"] != "no_fit":
        raise SystemExit(run.stderr)
    return float(record.get("predicted", {}).get("max_ms", "inf"))


def proven_gaps(rng: random.Random, spare: float) -> Iterator[float]:
    while True:
        tables = [(int(rng.lognormvariate(10, 0.7)), rng.randint(1, UNIT)) for _ in range(14)]
        max_rows = int(sum(rows for _, rows in tables) / 4 * (1 + spare))
        if (best := optimum(tables, 4, max_rows)) < float("inf"):
            yield search(tables, 4, max_rows) / best - 1


def show(name: str, spare: float, gaps: list[float]) -> None:
    solved = [gap for gap in gaps if gap < float("inf")] or [float("nan")]
    print(
        f"{name}, {spare:.0%} spare memory: mean {sum(solved) / len(solved):.2%}, "
        f"worst {max(solved):.2%}, no fit in {gaps.count(float('inf'))} of {len(gaps)}",
        flush=True,
    )


def main() -> None:
    rng = random.Random(0)
    for spare in (1, 0.02):
        show(
            "14 tables on 4, proven", spare, list(itertools.islice(proven_gaps(rng, spare), TRIALS))
        )
    for (devices, each), spare in itertools.product(((8, 10), (16, 4), (128, 7)), (1, 0.02, 0.01)):
        max_rows = int(UNIT * (1 + spare))
        gaps = [
            search(planted(rng, devices, each), devices, max_rows) / UNIT - 1 for _ in range(TRIALS)
        ]
        show(f"{devices * each} tables on {devices}, planted", spare, gaps)


if __name__ == "__main__":
    main()
