"""Fits the links within a host of the presets in data/hardware to public nccl-tests times.

    fit_links.py           prints each fit's median error on the sizes that it did not see
    fit_links.py --write   also replaces "hosts", which is the last key of each preset

The times are $AS_SHARED/datasets/gpu/nccl.csv.gz. A collective takes

    latency + wire / rate + ramp_us * wire / (wire + ramp_bytes)

where wire is the buffer * (n - 1) / n, and twice that for all-reduce. Each collective and number of
GPUs has its own fit: least squares of the relative error, on the median time of every second size.
"""

from __future__ import annotations

import argparse
import csv
import gzip
import itertools
import os
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

Times = dict[int, list[float]]  # microseconds, by the bytes of one rank's buffer
Point = tuple[float, float]  # wire bytes and microseconds

PRESETS = Path(__file__).resolve().parents[2] / "data" / "hardware"
FITTED_SIZES = [2**power for power in range(17, 30, 2)]
HELD_OUT_SIZES = [2**power for power in range(16, 29, 2)]
# 512 KiB to 32 MiB. These sizes cannot tell a shorter ramp from latency, or a longer from rate.
RAMP_BYTES = [2 ** (quarter / 4) for quarter in range(4 * 19, 4 * 25 + 1)]
GPU_COUNTS = (2, 4, 8)
COLLECTIVES = ("alltoall", "reduce_scatter", "all_gather", "all_reduce")
SYSTEMS = {  # the measured system for each preset, and their ratio of NVLink bandwidths
    "v100": ("a100_sxm", 150 / 300),
    "a100-40": ("a100_sxm", 1),
    "a100-80": ("a100_sxm", 1),
    "h100": ("h100_sxm", 1),
    "h200": ("h200_sxm", 1),
    "b200": ("b200_sxm", 1),
}


@dataclass(frozen=True)
class Link:
    bytes_per_second: float
    latency_us: float
    ramp_us: float
    ramp_bytes: float

    def microseconds(self, wire: float) -> float:
        ramp = self.ramp_us * wire / (wire + self.ramp_bytes)
        return self.latency_us + 1e6 * wire / self.bytes_per_second + ramp

    def scaled(self, speed: float) -> Link:
        """Returns a link that moves `speed` times as many bytes in the same time."""
        return replace(
            self, bytes_per_second=self.bytes_per_second * speed, ramp_bytes=self.ramp_bytes * speed
        )

    def as_json(self) -> str:
        text = f'"bytes_per_second": {self.bytes_per_second / 1e9:.3g}e9'
        text += f', "latency_us": {self.latency_us:.3g}'
        if self.ramp_us > 0:
            text += f', "ramp_us": {self.ramp_us:.3g}, "ramp_bytes": {self.ramp_bytes / 1e6:.3g}e6'
        return f"{{{text}}}"


def read_times(path: Path) -> dict[tuple[str, str, int], Times]:
    """Groups the times by system, collective and GPU count, pooling NCCL versions and dtypes."""
    times: dict[tuple[str, str, int], Times] = defaultdict(lambda: defaultdict(list))
    with gzip.open(path, "rt", newline="") as file:
        for row in csv.DictReader(file):
            key = row["system"], row["op_name"], int(row["num_gpus"])
            times[key][int(row["bytes"])].append(float(row["us"]))
    return times


def wire_bytes(collective: str, gpus: int, buffer: int) -> float:
    return buffer * (gpus - 1) / gpus * (2 if collective == "all_reduce" else 1)


def least_squares(rows: Sequence[Sequence[float]]) -> list[float]:
    """Solves the normal equations for the weights that bring each row's sum nearest to 1."""
    terms = range(len(rows[0]))
    system = [
        [*(sum(row[i] * row[j] for row in rows) for j in terms), sum(row[i] for row in rows)]
        for i in terms
    ]
    for pivot, other in itertools.permutations(terms, 2):
        factor = system[other][pivot] / system[pivot][pivot]
        system[other] = [a - factor * b for a, b in zip(system[other], system[pivot], strict=True)]
    return [system[i][-1] / system[i][i] for i in terms]


def candidates(points: Sequence[Point]) -> Iterator[Link]:
    """Yields the best link without a ramp, and the best for each ramp length."""
    latency, per_byte = least_squares([(1 / us, wire / us) for wire, us in points])
    yield Link(1e6 / per_byte, latency, 0, 0)
    for length in RAMP_BYTES:
        rows = [(1 / us, wire / us, wire / (wire + length) / us) for wire, us in points]
        latency, per_byte, ramp = least_squares(rows)
        if min(latency, per_byte, ramp) > 0:
            yield Link(1e6 / per_byte, latency, ramp, length)


def fit(times: Times, collective: str, gpus: int) -> Link:
    points = [
        (wire_bytes(collective, gpus, size), statistics.median(times[size]))
        for size in FITTED_SIZES
    ]
    return min(
        candidates(points),
        key=lambda link: sum((link.microseconds(wire) / us - 1) ** 2 for wire, us in points),
    )


def held_out_error(link: Link, times: Times, collective: str, gpus: int) -> float:
    return statistics.median(
        abs(link.microseconds(wire_bytes(collective, gpus, size)) / us - 1)
        for size in HELD_OUT_SIZES
        for us in times[size]
    )


def host_as_json(gpus: int, links: Sequence[Link]) -> str:
    """`links` are in the order of COLLECTIVES."""
    all_to_all, reduce_scatter, all_gather, all_reduce = (link.as_json() for link in links)
    return (
        f'      {{"devices_per_host": {gpus},\n'
        f'       "intra": {all_to_all},\n'
        f'       "reduce_scatter": {{"intra": {reduce_scatter}}},\n'
        f'       "all_gather": {{"intra": {all_gather}}},\n'
        f'       "replicas": {{"intra": {all_reduce}}}}}'
    )


def write_hosts(path: Path, hosts: Sequence[str]) -> None:
    """Edits the preset as text, so that the rest of the file keeps its layout."""
    head, key, _ = path.read_text().partition('"hosts": [')
    if not key:
        sys.exit(f'fit_links.py: {path} has no "hosts": [ to fill')
    path.write_text(f"{head}{key}\n" + ",\n".join(hosts) + "\n    ]\n  }\n}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Fits the presets' links within a host.")
    parser.add_argument("--write", action="store_true", help="update the files in data/hardware")
    write = parser.parse_args().write
    source = Path(os.environ.get("AS_SHARED", "../shared")) / "datasets" / "gpu" / "nccl.csv.gz"
    if not source.exists():
        sys.exit(f"fit_links.py: there is no {source}; set $AS_SHARED")
    times = read_times(source)

    links = {}
    for system in dict.fromkeys(system for system, _ in SYSTEMS.values()):
        for collective in COLLECTIVES:
            errors = []
            for gpus in GPU_COUNTS:
                own = times[system, collective, gpus]
                links[system, collective, gpus] = link = fit(own, collective, gpus)
                errors.append(f"{held_out_error(link, own, collective, gpus):.1%} on {gpus}")
            print(f"{system} {collective}: {', '.join(errors)}")
    if write:
        for name, (system, speed) in SYSTEMS.items():
            hosts = [
                host_as_json(gpus, [links[system, c, gpus].scaled(speed) for c in COLLECTIVES])
                for gpus in GPU_COUNTS
            ]
            write_hosts(PRESETS / f"{name}.json", hosts)


if __name__ == "__main__":
    main()
