"""Fits the cpu preset to this machine, and prints it.

    fit_cpu.py > data/hardware/cpu.json

Lookups are timed on tables from a seed that no benchmark uses, and the links on two ranks. The
commands and mpirun must be on the PATH, and nothing else may run meanwhile.
"""

from __future__ import annotations

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

Record = dict[str, Any]

BYTES_PER_SECOND = 10**10  # about one core's; the fitted factors make up the difference
TERMS = (
    "launch_us",
    "bytes_per_id",
    "bytes_per_id_bit",
    "bytes_per_bag",
    "bytes_per_page",
    "gather_factor",
    "output_factor",
    "update_factor",
)
TEN_GIGABIT = {"bytes_per_second": 1.15e9, "latency_us": 50}
TABLES = "--seed 1000 --batch-size 4096"
WORKLOADS = (  # options of as-synth and of as-select
    ("--dim-range 16,32 --T-range 48 --num-train 40", ""),
    ("--dim-range 16,32 --T-range 48 --num-train 12", "--dtype fp32 --optimizer rowwise_adagrad"),
    ("--dim-range 64,128 --T-range 32 --num-train 12", ""),
)
DEVICES = 8
PLAN = f"as-plan --alg random --ndevices {DEVICES} --max-memory 8 --memory-rule weights --comm none"


def run(command: str, folder: Path) -> str:
    shell = ["bash", "-o", "pipefail", "-c", command]
    return subprocess.run(shell, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


def loads(lines: str, key: str) -> list[float]:
    return [ms for line in lines.splitlines() for ms in json.loads(line)[key]["latencies_ms"]]


def preset(lookup: Record, links: Record) -> Record:
    rates = lookup | {"bytes_per_second": BYTES_PER_SECOND}
    return {"format": 1, "name": "cpu", "lookup": rates, "links": links}


def term_ms(term: str, folder: Path) -> list[float]:
    """Returns the planner's prediction for each load if this term is 1 and the others are 0."""
    tiny = 1e-9  # a load that costs nothing has no launch either
    lookup = dict.fromkeys(TERMS, tiny) | {term: 1000}
    links = {"intra": TEN_GIGABIT, "inter": TEN_GIGABIT}
    (folder / "term.json").write_text(json.dumps(preset(lookup, links)))
    lines = run(f"{PLAN} --hardware ./term.json tasks.jsonl", folder)
    return [ms / 1000 for ms in loads(lines, "predicted")]


def least_squares(relative: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the non-negative factors that bring every row's sum nearest to 1."""
    rows = relative * weights[:, None]
    fits: list[np.ndarray] = []
    for used in itertools.product((False, True), repeat=rows.shape[1]):
        factors = np.linalg.lstsq(rows * used, weights, rcond=None)[0] * used
        if (factors >= 0).all():
            fits.append(factors)
    return min(fits, key=lambda factors: float(np.sum((rows @ factors - weights) ** 2)))


def least_deviations(relative: np.ndarray, plans: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns the factors and their median error, by iteratively reweighted least squares.

    A plan's loads are timed together, so machine noise scales them all alike. Each plan therefore
    gets a scale of its own.
    """
    weights = np.ones(len(relative))
    for _ in range(12):
        factors = least_squares(relative, weights)
        scales = np.bincount(plans, relative @ factors) / np.bincount(plans)
        relative = relative / scales[plans, None] * np.median(scales)
        errors = np.abs(relative @ factors / np.median(scales) - 1)
        weights = 1 / np.sqrt(np.maximum(errors, 0.02))
    return factors, float(np.median(errors))


def fit_lookups(folder: Path) -> Record:
    for shapes, options in WORKLOADS:
        run(f"as-synth {TABLES} {shapes} --out-dir tables --force", folder)
        run(f"as-select tables/train.txt {options} >> tasks.jsonl", folder)
    timed = run(f"{PLAN} tasks.jsonl | as-measure --backend cpu --rounds 12", folder)
    measured = np.array(loads(timed, "measured"))
    terms = np.array([term_ms(term, folder) for term in TERMS]).T
    plans = (np.arange(len(measured)) // DEVICES)[measured > 0]
    factors, error = least_deviations(terms[measured > 0] / measured[measured > 0, None], plans)
    machine = json.loads(timed.splitlines()[0])["measured"]
    source = (
        f"Fitted to {len(plans)} loads that our kernels ran on one core of an "
        f"{machine['hardware']} ({machine['kernels']}), with a median error of {error:.0%} "
        "among the loads of one plan."
    )
    return {"source": source} | {
        t: abs(float(f"{f:.3g}")) for t, f in zip(TERMS, factors, strict=True)
    }


def fit_links(folder: Path) -> Record:
    timed = json.loads(run("mpirun -np 2 as-measure --backend cpu --links", folder))

    def rounded(links: Record) -> Record:
        return {"intra": {key: float(f"{value:.2g}") for key, value in links["intra"].items()}}

    source = (
        "Within a host, fitted to the collectives of two MPI ranks on that machine; between hosts, "
        "scaled from the data sheet of a 10 Gb/s link for each rank (92%), with an assumed latency."
    )
    own = {collective: rounded(timed[collective]) for collective in ("ids", "replicas")}
    return {"source": source, "inter": TEN_GIGABIT} | rounded(timed) | own


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        json.dump(
            preset(fit_lookups(Path(scratch)), fit_links(Path(scratch))), sys.stdout, indent=2
        )
    print()
