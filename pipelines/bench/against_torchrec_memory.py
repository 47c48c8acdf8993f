"""Checks that Planner plans what TorchRec's planner plans, and stays within the memory limits.

    against_torchrec_memory.py [--first SEED] [--models N] [--reuse FOLDER]

A plan truly fits if it is within the limits with TorchRec's estimate of its inputs and outputs, and
with its weights, optimizer state, maps and caches as FBGEMM and TorchRec allocate them. Nothing
here uses our own count of memory.
"""

from __future__ import annotations

import argparse
import logging
import math
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Any

import torch
from autoshard_torch import Planner
from autoshard_torch.plan_records import table_shardings
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from mixed_models import MixedModel, Module, Table
from torchrec import DataType
from torchrec.distributed.planner.types import PlannerError, ShardingOption
from torchrec.distributed.planner.utils import build_sharder_data_map, sharder_name
from torchrec.distributed.types import CacheParams, ShardingPlan
from torchrec.modules.embedding_configs import DATA_TYPE_NUM_BITS
from torchrec_estimator import sharding_options, torchrec_plan

HBM, DDR = 0, 1  # the rows of a tensor of bytes, which has a column for each rank
AMPLE = 2**44
MAP_ROW_BYTES = 32  # of a sorted map with distance-LFU eviction
STATE_BYTES = {  # for each weight, and for each row
    EmbOptimType.EXACT_SGD: (0, 0),
    EmbOptimType.EXACT_ROWWISE_ADAGRAD: (0, 4),
    EmbOptimType.EXACT_ADAGRAD: (4, 0),
    EmbOptimType.LARS_SGD: (4, 0),
    EmbOptimType.ADAM: (8, 0),
    EmbOptimType.LAMB: (8, 0),
    EmbOptimType.PARTIAL_ROWWISE_ADAM: (4, 4),
    EmbOptimType.PARTIAL_ROWWISE_LAMB: (4, 4),
}
# Ranges of the devices' and the hosts' memory for tables, as multiples of what the tables take.
MEMORY = {
    "ample": ((2, 8), (2, 8)),
    "tight": ((1.02, 1.5), (0.02, 0.3)),
    "offloaded": ((0.2, 0.9), (2, 8)),
    "offloaded and tight": ((0.4, 0.9), (0.6, 1.2)),
}
SLACK = 1.01  # of a memory that is cut down to TorchRec's plan


def weight_row_bytes(model: MixedModel, table: Table, cols: int) -> int:
    """The inference kernel adds a scale and a bias to integers, and pads a row to 16 bytes."""
    size = cols * DATA_TYPE_NUM_BITS[table.dtype] // 8
    if not model.is_quantized:
        return size
    return math.ceil((size + 4 * (table.dtype != DataType.FP16)) / 16) * 16


def row_bytes(model: MixedModel, module: Module, table: Table, cols: int) -> tuple[int, int]:
    """Returns what a UVM kernel moves to the host, and what stays on the device."""
    per_weight, per_row = STATE_BYTES[module.optimizer]
    movable = weight_row_bytes(model, table, cols) + per_weight * cols
    return movable, per_row + MAP_ROW_BYTES * module.kind.startswith("managed")


def allocated_bytes(model: MixedModel, options: list[ShardingOption]) -> torch.Tensor:
    """Follows construct_split_state and _apply_cache_state of FBGEMM, and group_tables."""
    used = torch.zeros(2, model.ranks, dtype=torch.float64)
    device = DDR if model.device == "cpu" else HBM
    caches: dict[Any, list[tuple[float, int]]] = defaultdict(list)  # lines, and their bytes
    for option in options:
        module, cache = model.modules[option.path], option.cache_params
        table = module.tables[option.name]
        params = {} if "fused" in module.kind else model.fused_params
        for shard in option.shards:
            rows, cols = shard.size[0], min(shard.size[1], table.dim)
            cols = table.dim if shard.size[1] == option.tensor.shape[1] else cols
            movable, fixed = row_bytes(model, module, table, cols)
            used[DDR if "uvm" in option.compute_kernel else device, shard.rank] += rows * movable
            used[device, shard.rank] += rows * fixed
            if not option.compute_kernel.endswith("caching"):
                continue
            precision = (cache and cache.precision) or table.dtype
            line = cols * (2 if precision == DataType.FP16 else 4)
            call: Any = table.dtype, precision, model.constraints[table.name].stochastic_rounding
            if model.is_quantized:
                line, call = weight_row_bytes(model, table, cols), None
            if params.get("prefetch_pipeline"):
                line, call = (
                    line + 4,
                    (call, cols),
                )  # a lock for each line, and a call for each width
            factor = option.cache_load_factor or params.get("cache_load_factor", 0.2)
            key = shard.rank, option.path, option.sharding_type, table.is_mean, call
            caches[key].append((rows * factor, line + 16))
            used[HBM, shard.rank] += 4 * rows
    for (rank, *_), shards in caches.items():
        lines, sizes = zip(*shards, strict=True)
        used[HBM, rank] += math.ceil(sum(lines) / 32) * 32 * max(sizes)
    return used


def used_bytes(model: MixedModel, plan: ShardingPlan) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns TorchRec's estimate, and the true bytes."""
    options = sharding_options(
        plan, model.model, model.sharders, model.constraints, model.batch_size
    )
    sharders = build_sharder_data_map({sharder_name(s.module_type): s for s in model.sharders})
    estimator = model.storage_estimator(model.arguments([AMPLE], [AMPLE])["topology"])

    def estimate() -> torch.Tensor:
        estimator.estimate(options, sharders)
        used = torch.zeros(2, model.ranks, dtype=torch.float64)
        for shard in (shard for option in options for shard in option.shards):
            assert shard.storage
            used[:, shard.rank] += used.new_tensor([shard.storage.hbm, shard.storage.ddr])
        return used

    estimated = estimate()
    for option in options:
        option.input_lengths = [0] * option.num_inputs
    return estimated, estimated - estimate() + allocated_bytes(model, options)


def limits_of(model: MixedModel, caps: torch.Tensor) -> torch.Tensor:
    given = model.arguments(*caps.long().tolist())
    left = given["storage_reservation"].reserve(
        given["topology"], model.batch_size, model.model, model.sharders, model.constraints
    )
    return caps.new_tensor([[rank.storage.hbm, rank.storage.ddr] for rank in left.devices]).T


def caps_for(model: MixedModel, limits: torch.Tensor) -> torch.Tensor:
    """Returns the memories of which the storage reservation leaves these limits."""
    ample = torch.full_like(limits, AMPLE)
    kept = limits.new_tensor([[1 - model.percentage], [1]])
    return (ample + (limits - limits_of(model, ample)) / kept).ceil().clamp(min=1)


def faults(model: MixedModel, plan: ShardingPlan) -> Iterator[str]:
    """Yields what TorchRec would run wrongly or not at all."""
    sequence_widths, lookups = defaultdict(set), defaultdict(set)
    for path, name, own in table_shardings(plan):
        if model.modules[path].tables[name].is_mean and own.sharding_type in (
            "row_wise",
            "table_row_wise",
            "grid_shard",
        ):
            yield "mean pooling over row shards"
        table = model.modules[path].tables[name]
        if model.device == "cpu" and model.is_variable and "bags" in model.modules[path].kind:
            for rank in own.ranks or ():
                lookups[path, own.sharding_type, rank].add((table.dtype, table.is_mean))
                if len(lookups[path, own.sharding_type, rank]) > 1:
                    yield "variable batches in several calls of FBGEMM on a CPU"
        spec: Any = own.sharding_spec
        if own.sharding_type == "column_wise" and model.modules[path].kind.endswith("sequences"):
            sequence_widths[path].add(spec.shards[0].shard_sizes[1])
            if len(sequence_widths[path]) > 1 and not model.is_quantized:
                yield "sequence shards of unequal widths"
        if own.sharding_type == "column_wise" and len(spec.shards) > 1:
            widths = sum(shard.shard_sizes[1] for shard in spec.shards)
            if widths != model.modules[path].tables[name].dim:
                yield "column shards that are measured in packed bytes"
        if own.sharding_type == "row_wise" and not model.is_quantized:
            heights = [shard.shard_sizes[0] for shard in spec.shards]
            if heights[0] != math.ceil(sum(heights) / len(heights)) or max(heights) > heights[0]:
                yield "row shards of unequal heights"


def violations(model: MixedModel, plan: ShardingPlan) -> Iterator[str]:
    planned = {(path, name): own for path, name, own in table_shardings(plan)}
    for path, module in model.modules.items():
        for name, table in module.tables.items():
            own, given = planned[path, name], model.constraints[name]
            spec: Any = own.sharding_spec
            cache = given.cache_params
            factor = cache and cache.load_factor
            if "fused" not in module.kind:
                factor = factor or model.fused_params.get("cache_load_factor")
            used = own.cache_params or CacheParams()
            widths = {shard.shard_sizes[1] for shard in spec.shards} if spec else set()
            obeys = {
                "sharding_types": own.sharding_type
                in (given.sharding_types or [own.sharding_type]),
                "compute_kernels": own.compute_kernel
                in (given.compute_kernels or [own.compute_kernel]),
                "min_partition": len(widths) == 1
                and (
                    len(spec.shards) == 1
                    or "column" not in own.sharding_type
                    or min(widths) >= min(given.min_partition or 0, table.dim)
                ),
                "load_factor": "caching" not in own.compute_kernel
                or factor in (None, used.load_factor),
                "precision": used.precision == (cache and cache.precision),
            }
            for key in "stochastic_rounding", "bounds_check_mode", "output_dtype":
                obeys[key] = getattr(own, key) == getattr(given, key)
            yield from (f"{path}.{name} ignores {key}" for key, holds in obeys.items() if not holds)


@dataclass
class Outcome:
    memory: str
    theirs: str  # "fits", or why TorchRec has no plan that can be used
    refusal: str = ""  # of our planner
    is_lean: bool = False  # our plan fits only with TorchRec's count of buffers
    errors: list[str] = field(default_factory=list)  # of our plan


def draw_limits(model: MixedModel, draw: Random) -> tuple[str, torch.Tensor]:
    need = sum(
        table.rows * sum(row_bytes(model, module, table, table.dim))
        for module in model.modules.values()
        for table in module.tables.values()
    )
    level = draw.choice(list(MEMORY)[: 2 if model.device == "cpu" else None])
    shares = [draw.uniform(*ends) for ends in MEMORY[level]]
    if model.device == "cpu":  # where TorchRec's planner cannot split by rows
        shares = [1, shares[0] * draw.uniform(1, model.ranks / 2)]
    differ = draw.random() < 0.2
    sizes = torch.tensor([draw.choice([1, 2]) if differ else 1 for _ in range(model.ranks)])
    return level, torch.outer(torch.tensor(shares).double() * need, sizes.double() / sizes.sum())


def check(seed: int, folder: Path | None = None) -> Outcome:
    """One in three models has its memories cut down to what TorchRec's first plan takes."""
    model, draw = MixedModel(seed), Random(f"memory {seed}")
    level, limits = draw_limits(model, draw)

    def theirs(caps: torch.Tensor) -> ShardingPlan | None:
        sizes = caps.long().tolist()
        key = seed, sizes, model.modules, model.constraints
        return torchrec_plan(model.model, model.sharders, model.arguments(*sizes), folder, key)

    plan = theirs(caps := caps_for(model, limits))
    if plan and seed % 3 == 0:
        fullest = (torch.maximum(*used_bytes(model, plan)) / limits).amax(1, keepdim=True)
        if fullest[HBM] == 0:  # its estimator counts no buffers for inference, but a GPU has some
            fullest[HBM] = 1
        level, limits = "cut down", limits * fullest * SLACK + 1
        plan = theirs(caps := caps_for(model, limits))
    limits = limits_of(model, caps)
    outcome = Outcome(level, "no plan")
    if plan:
        fits = bool((used_bytes(model, plan)[1] <= limits).all())
        outcome.theirs = next(faults(model, plan), "fits") if fits else "does not truly fit"

    planner = Planner(**model.arguments(*caps.long().tolist()), batches=model.batch)
    try:
        plan = planner.plan(model.model, model.sharders)
    except PlannerError as error:
        outcome.refusal = str(error)
        return outcome
    outcome.is_lean = "id" in (planner.record or {})["tables"][0].get("torchrec_bytes", ())
    outcome.errors = [*violations(model, plan), *faults(model, plan)]
    for count, used in zip(("estimated", "true"), used_bytes(model, plan), strict=True):
        if (excess := float((used - limits).max())) > 0:
            outcome.errors.append(f"its {count} memory is {excess:.0f} bytes over a limit")
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares the planners on seeded models.")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--models", type=int, default=200)
    parser.add_argument("--reuse", type=Path, help="a folder that keeps TorchRec's plans")
    args = parser.parse_args()
    outcomes = []
    for seed in range(args.first, args.first + args.models):
        outcomes.append(outcome := check(seed, args.reuse))
        missed = [outcome.refusal] if outcome.refusal and outcome.theirs == "fits" else []
        for problem in missed + outcome.errors:
            print(f"seed {seed}, {outcome.memory}: {problem}", flush=True)
    for title, groups in (
        ("By TorchRec's plan", [outcome.theirs for outcome in outcomes]),
        ("Where it fits, by memory", [o.memory if o.theirs == "fits" else "" for o in outcomes]),
    ):
        print(f"{title}:")
        for group, count in Counter(filter(None, groups)).most_common():
            own = [o for o, g in zip(outcomes, groups, strict=True) if g == group and not o.refusal]
            print(
                f"  {group}: we plan {len(own)} of {count}, "
                f"{sum(o.is_lean for o in own)} with TorchRec's count of buffers"
            )
    wrong = sum(bool(outcome.errors) for outcome in outcomes)
    print(f"{wrong} of our plans exceed a limit, ignore a constraint or would train wrongly")


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    main()
