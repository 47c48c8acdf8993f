"""Compares Planner with TorchRec's planner on models that are larger than their GPUs.

    against_torchrec_offload.py FOLDER [MODEL...] [--sizes X,...] [--seed N] [--reuse]

TorchRec's estimator scores both plans, with the miss rates of the true distribution of the ids. A
ratio is the score of TorchRec's plan divided by that of ours, so above 1 ours is faster.
"""

from __future__ import annotations

import argparse
import gc
import logging
import statistics
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from against_torchrec import GIB, Record, Task, build_model, draw_tables, scatter
from autoshard_torch import Planner
from torchrec import KeyedJaggedTensor
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import ParameterConstraints
from torchrec.distributed.planner.constants import UVM_CACHING_RATIO
from torchrec.distributed.planner.shard_estimators import EmbeddingPerfEstimator
from torchrec.distributed.planner.stats import _calculate_critical_path
from torchrec.distributed.planner.utils import build_sharder_data_map, sharder_name
from torchrec.distributed.types import CacheParams, CacheStatistics, ShardingPlan
from torchrec_estimator import HBM_BYTES, h100_topology, sharding_options, torchrec_plan

LOCAL_BATCH = 2048
HOST_BYTES = 512 * GIB  # for each rank, so that only the GPUs' memory is short
MAX_TABLES = 60  # drawn from a larger preset, since TorchRec's planning time grows quadratically
SAMPLED_IDS = 2**22
EXPONENTS = 0.8, 1.2  # the range of a table's power law
MODELS = {
    "dlrm-dcnv2": Task("dlrm-dcnv2", 8),
    "meta": Task("meta --dim-range 32,64,128,256", 8),
    "7table": Task("7table", 16, "sgd"),
    "180table": Task("180table", 8, "sgd"),
}
SCORES = "largest rank sum", "critical path"

Constraints = dict[str, ParameterConstraints]


class PowerLaw(CacheStatistics):
    """Ids whose density falls as a power of their rank, and the miss rates of an LRU cache on them.

    The rates are Che's approximation. As TorchRec defines them, they are shares of the distinct ids
    of a global batch.
    """

    def __init__(self, rows: int, exponent: float, ids_per_batch: float) -> None:
        self._rows, self._power = min(rows, 2**32), 1 - exponent  # a trace's ids have 32 bits
        edges = np.unique(np.geomspace(1, self._rows + 1, 400).round())
        counts = np.diff(edges)
        rates = np.diff(edges**self._power) / (edges[-1] ** self._power - 1) / counts
        distinct = counts * -np.expm1(-rates * ids_per_batch)
        survival = np.exp(-np.outer(np.geomspace(1e-3, 1e15, 400), rates))  # of ever longer windows
        self._distinct = float(distinct.sum())
        self._load_factors = (1 - survival) @ counts / rows
        self._miss_rates = survival @ distinct / max(self._distinct, 1e-9)

    @property
    def expected_lookups(self) -> float:
        return self._distinct

    def expected_miss_rate(self, clf: float) -> float:
        return float(np.interp(clf, self._load_factors, self._miss_rates))

    @property
    def cacheability(self) -> float:
        return statistics.fmean(self.expected_miss_rate(i / 100) for i in range(101))

    def draw(self, count: int, generator: torch.Generator) -> torch.Tensor:
        uniform = torch.rand(count, generator=generator, dtype=torch.float64)
        ranks = (1 + uniform * ((self._rows + 1) ** self._power - 1)) ** (1 / self._power)
        return scatter(ranks.long(), self._rows)


class Problem:
    """A preset whose rows are scaled, so that its weights are `size` times the GPUs' memory."""

    def __init__(self, task: Task, tables: Sequence[Record], size: float, seed: int) -> None:
        draw, generator = Random(seed), torch.Generator().manual_seed(seed)
        tables = draw.sample(tables, min(len(tables), MAX_TABLES))
        scale = size * task.devices * HBM_BYTES / sum(4 * t["rows"] * t["dim"] for t in tables)
        tables = [table | {"rows": max(round(table["rows"] * scale), 1)} for table in tables]
        samples = int(SAMPLED_IDS / sum(table["pooling_factor"] for table in tables))
        self.key = task, seed, [(t["rows"], t["dim"], t["pooling_factor"]) for t in tables]
        self.model, self.topology = (
            build_model(task, tables),
            h100_topology(task.devices, HOST_BYTES),
        )
        self.factors, self.stats, lengths, ids = {}, {}, [], []
        for table in tables:
            ends = (torch.arange(samples + 1, dtype=torch.float64) * table["pooling_factor"]).long()
            self.factors[table["name"]] = factor = int(ends[-1]) / samples
            self.stats[table["name"]] = law = PowerLaw(
                table["rows"], draw.uniform(*EXPONENTS), factor * LOCAL_BATCH * task.devices
            )
            lengths.append(ends.diff())
            ids.append(law.draw(int(ends[-1]), generator))
        self.batch = KeyedJaggedTensor(list(self.stats), torch.cat(ids), lengths=torch.cat(lengths))

    def constraints(self, load_factor: float | None = None) -> Constraints:
        return {
            name: ParameterConstraints(
                pooling_factors=[factor],
                cache_params=CacheParams(load_factor=load_factor, stats=self.stats[name]),
            )
            for name, factor in self.factors.items()
        }

    def scores(self, plan: ShardingPlan, sharder: Any) -> tuple[float, float]:
        """Returns the SCORES in milliseconds. The critical path leaves out a cache's fetches."""
        constraints = self.constraints()
        options = sharding_options(plan, self.model, [sharder], constraints, LOCAL_BATCH)
        for option in options:
            cache = option.cache_params or CacheParams()
            option.cache_params = replace(cache, stats=self.stats[option.name])
        sharders = build_sharder_data_map({sharder_name(sharder.module_type): sharder})
        EmbeddingPerfEstimator(self.topology, constraints).estimate(options, sharders)
        ranks: dict[int | None, float] = defaultdict(float)
        for shard in (shard for option in options for shard in option.shards):
            assert shard.perf
            ranks[shard.rank] += shard.perf.total
        path = _calculate_critical_path(options)
        return max(ranks.values()), path.comp_estimate + path.comms_estimate

    def compare(self, prefetches: bool, folder: Path | None) -> dict[str, tuple[float, float]]:
        """Returns the scores of TorchRec's plan if it has one, and of ours from either evidence.

        TorchRec reads the statistics only if the load factor is stated, so it gets its default one.
        """
        sharder: Any = EmbeddingBagCollectionSharder({"prefetch_pipeline": prefetches})
        common: Any = {"topology": self.topology, "batch_size": LOCAL_BATCH}
        arguments = common | {"constraints": self.constraints(UVM_CACHING_RATIO)}
        plans = {
            "torchrec": torchrec_plan(
                self.model, [sharder], arguments, folder, (self.key, prefetches)
            ),
            "batches": Planner(**common, batches=self.batch).plan(self.model, [sharder]),
            "stats": Planner(**common, constraints=self.constraints()).plan(self.model, [sharder]),
        }
        return {name: self.scores(plan, sharder) for name, plan in plans.items() if plan}


def main() -> None:
    parser = argparse.ArgumentParser(description="Scores both planners by TorchRec's estimator.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", help=f"by default all: {', '.join(MODELS)}")
    parser.add_argument("--sizes", default="1.3,2,3", help="the weights over the GPUs' memory")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reuse", action="store_true", help="keep TorchRec's plans for next time")
    args = parser.parse_intermixed_args()
    for name in set(args.models) - set(MODELS):
        parser.error(f"there is no model {name}; choose from {', '.join(MODELS)}")
    ratios = defaultdict(list)
    print(f"Milliseconds and ratios, as {' / '.join(SCORES)}")
    for name, size in product(args.models or MODELS, map(float, args.sizes.split(","))):
        tables = draw_tables(MODELS[name], args.folder / name)
        problem = Problem(MODELS[name], tables, size, args.seed)
        for pipeline in "no prefetch", "prefetch":
            kept = args.folder / "plans" if args.reuse else None
            scores = problem.compare(pipeline == "prefetch", kept)
            theirs = scores.pop("torchrec", None)
            line = "TorchRec " + ("{:.2f} / {:.2f}".format(*theirs) if theirs else "has no plan")
            for source, ours in scores.items():
                line += "; from {} {:.2f} / {:.2f}".format(source, *ours)
                for score, their_ms, our_ms in zip(SCORES, theirs or (), ours, strict=False):
                    ratios[pipeline, source, score].append(their_ms / our_ms)
                    line += f" {their_ms / our_ms:.2f}x"
            print(f"  {name} at {size}, {pipeline}: {line}", flush=True)
    for (pipeline, source, score), own in ratios.items():
        print(
            f"{pipeline}, from {source}, {score}: least {min(own):.2f}x, geometric mean "
            f"{statistics.geometric_mean(own):.2f}x, {sum(r >= 1.5 for r in own)} of {len(own)} "
            "at least 1.5x"
        )


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    gc.set_threshold(1_000_000)  # TorchRec makes an object for each possible shard
    main()
