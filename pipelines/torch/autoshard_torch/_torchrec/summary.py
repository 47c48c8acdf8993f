"""Formats a planned record as a short table: each rank's time and memory, and the step's phases."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from autoshard_torch._records import Record

_MAX_RANKS = 16  # of more, only the extremes are listed
_EXTREMES = 3


def _size(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def _aligned(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(f"{cell!s:>{width}}" for cell, width in zip(row, widths, strict=True))


def _counts(names: Iterable[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(names).most_common())


def _ranks(record: Record, lists_all: bool) -> Iterator[str]:
    plan, times = record["plan"], record["predicted"]["latencies_ms"]
    memory, limits = plan["memory"], plan["capacity_bytes"]
    used = [*map(sum, zip(memory["weights"], memory["state"], memory["buffers"], strict=True))]
    shards = Counter(shard["device"] for shard in plan["shards"])
    ranks = range(plan["ndevices"])
    listed = set(ranks)
    if len(ranks) > _MAX_RANKS and not lists_all:
        by_time = sorted(ranks, key=times.__getitem__)
        by_memory = sorted(ranks, key=lambda rank: used[rank] / limits[rank])
        listed = {r for order in (by_time, by_memory) for r in (order[0], *order[-_EXTREMES:])}
    rows: list[list[object]] = [["rank", "shards", "compute ms", "memory", "limit"]]
    rows[0] += ["host memory"] * ("host" in memory)
    for rank in sorted(listed):
        sizes = [used[rank], limits[rank], *memory.get("host", [])[rank : rank + 1]]
        rows.append([rank, shards[rank], f"{times[rank]:.4g}", *map(_size, sizes)])
    yield from _aligned(rows)
    if len(listed) < len(ranks):
        yield f"The other {len(ranks) - len(listed)} ranks lie between these in time and memory."


def summary(record: Record, lists_all: bool) -> str:
    plan, predicted = record["plan"], record["predicted"]
    kernels = {shard["table"]: shard.get("compute_kernel") for shard in plan["shards"]}
    source = f"the {predicted['preset']} formula" if "preset" in predicted else predicted["model"]
    lines = [
        f"Predicted by {source}, not measured: {predicted['step_ms']:.4g} ms for the embeddings "
        f"of a step on {plan['ndevices']} ranks",
        f"Tables: {_counts(plan['sharding'])}",
    ]
    if offloaded := _counts(filter(None, kernels.values())):
        lines.append(f"In host memory: {offloaded}")
    lines += _ranks(record, lists_all)
    phases = [
        [p["phase"], p.get("sharding", ""), p.get("collective", ""), p["device"], f"{p['ms']:.4g}"]
        for p in predicted["phases"]
    ]
    lines += _aligned([["phase", "sharding", "collective", "slowest rank", "ms"], *phases])
    if "replicated_step_ms" in predicted:
        lines.append(
            f"With replicate=True the predicted step is {predicted['replicated_step_ms']:.4g} ms, "
            "but the dense optimizer must then train the replicas."
        )
    return "\n".join(lines)
