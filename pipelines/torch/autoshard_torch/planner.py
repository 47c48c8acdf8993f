"""A replacement for TorchRec's EmbeddingShardingPlanner that plans with libautoshard.so."""

from __future__ import annotations

import logging
import os
import pickle
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import torch
import torch.distributed as dist
from torchrec.distributed.planner import planners, types
from torchrec.distributed.planner.stats import NoopEmbeddingStats
from torchrec.distributed.sharding_plan import get_default_sharders, placement
from torchrec.distributed.types import ModuleSharder, ShardingPlan

from autoshard_torch._records import Record, write_record
from autoshard_torch._torchrec import cluster, options
from autoshard_torch._torchrec.batches import Samples, read_batches
from autoshard_torch._torchrec.errors import InvalidInput
from autoshard_torch._torchrec.features import Trace
from autoshard_torch._torchrec.modules import Table, dense_bytes, find_tables
from autoshard_torch._torchrec.search import Search
from autoshard_torch._torchrec.shardings import replica_warnings, sharding_plan
from autoshard_torch._torchrec.storage import StorageEstimator
from autoshard_torch._torchrec.summary import summary
from autoshard_torch._torchrec.task import build_task, gaps

Sharders = list[ModuleSharder[torch.nn.Module]]
Options = list[types.ShardingOption]

logger = logging.getLogger(__name__)

_MAX_IDS = 2**23  # in the trace, which bounds the time that it takes to read and count


def _pickled_error(error: Exception) -> bytes:
    """Not every exception can be rebuilt from its pickle."""
    try:
        pickle.loads(data := pickle.dumps(error))
    except Exception:
        data = pickle.dumps(types.PlannerError(f"planning failed on rank 0: {error!r}"))
    return data


class Planner(planners.EmbeddingPlannerBase):
    """Takes the arguments of EmbeddingShardingPlanner, and these:

    batches     KeyedJaggedTensors or objects that hold them, in a list or a loader. They give the
                pooling factors, and how often ids repeat.
    hardware    a preset such as "h100", or a preset's file. Without it, the topology's rates apply.
    cost_model  a file from as-costmodel fit, which replaces the preset's formula.
    replicate   allows data-parallel tables, which only the dense optimizer trains.

    `proposer`, `partitioner`, `performance_model` and `plan_loader` are parts of TorchRec's own
    search, and are refused. See autoshard-torchrec(7).
    """

    def __init__(
        self,
        topology: types.Topology | None = None,
        batch_size: int | None = None,
        enumerator: types.Enumerator | None = None,
        storage_reservation: types.StorageReservation | None = None,
        proposer: types.Proposer | list[types.Proposer] | None = None,
        partitioner: types.Partitioner | None = None,
        performance_model: types.PerfModel | None = None,
        stats: types.Stats | list[types.Stats] | None = None,
        constraints: dict[str, types.ParameterConstraints] | None = None,
        debug: bool = True,
        callbacks: list[Callable[[Options], Options]] | None = None,
        timeout_seconds: int | None = None,
        plan_loader: types.PlanLoader | None = None,
        *,
        batches: Any = None,
        hardware: str | os.PathLike[str] | None = None,
        cost_model: str | os.PathLike[str] | None = None,
        replicate: bool = False,
    ) -> None:
        for name, given, instead in (
            ("proposer", proposer, "limit its choices with constraints"),
            ("partitioner", partitioner, "move shards with callbacks"),
            ("performance_model", performance_model, "give hardware or cost_model"),
            ("plan_loader", plan_loader, "store its plan with save, and read it with load_plan"),
        ):
            if given:
                raise InvalidInput(f"Planner has its own search, and takes no {name}; {instead}")
        super().__init__(
            topology=topology,
            batch_size=batch_size or getattr(enumerator, "_batch_size", None),
            enumerator=enumerator,
            storage_reservation=storage_reservation,
            stats=[] if stats is None else stats,
            constraints=constraints,
            debug=debug,
            callbacks=callbacks,
            timeout_seconds=timeout_seconds,
        )
        cluster.check_topology(self._topology)
        self._stock_enumerator = options.check_enumerator(self._enumerator, self._topology)
        given_constraints = (constraints or {}) | (self._stock_enumerator._constraints or {})
        self._table_constraints = {name: own for name, own in given_constraints.items() if own}
        device = self._topology.compute_device
        hardware = hardware or ("cpu-gloo" if device == "cpu" else None)
        self._search = Search(device, hardware, cost_model, replicate, timeout_seconds or 0)
        self._batches = batches
        self._samples: Samples = {}
        self._trace: Trace | None = None
        self._task: Record | None = None
        self._is_follower = False
        self.record: Record | None = None  # the last plan, as autoshard-records(5) describes it

    def plan(self, module: torch.nn.Module, sharders: Sharders | None = None) -> ShardingPlan:
        """Returns the plan for the modules that the sharders take. It needs no process group."""
        started = time.perf_counter()
        sharders = get_default_sharders() if sharders is None else sharders
        self._trace = self._task = self.record = None
        self._is_follower = False
        try:
            tables, left_out = find_tables(module, sharders)
            trace, task = self._describe(tables)
        except ValueError as error:
            if isinstance(error, types.PlannerError):
                raise
            raise InvalidInput(str(error)) from error
        for message in gaps(tables, left_out, self._table_constraints, trace):
            warnings.warn(message, stacklevel=2)
        if not tables:
            return ShardingPlan({})
        record = self._run_search(module, sharders, tables, trace, task)

        topology = self._topology
        places = [
            placement(topology.compute_device, rank, topology.local_world_size)
            for rank in range(topology.world_size)
        ]
        plan = sharding_plan(
            tables, record["plan"], lambda shard: places[shard["device"]], self._table_constraints
        )
        stats = [own for own in self._stats if type(own) is not NoopEmbeddingStats]
        if (stats or not self._stats) and logger.isEnabledFor(logging.INFO):
            lists_all = self._debug and logger.isEnabledFor(logging.DEBUG)
            logger.info("%s", summary(record, lists_all))
        if stats or self._callbacks:
            chosen = options.sharding_options(plan, tables, task, self._stock_enumerator)
            for callback in self._callbacks:
                chosen = callback(chosen)
            plan = planners.to_sharding_plan(chosen, topology)
            self._log_stats(plan, chosen, sharders, time.perf_counter() - started)
            planners.validate_compute_kernels(chosen)
        planners.validate_modules_inclusion_in_sharding_plan(plan, module, sharders)
        planners.validate_rank_assignment(plan, topology)
        for message in replica_warnings(module, plan):
            warnings.warn(message, stacklevel=2)
        return plan

    def collective_plan(
        self,
        module: torch.nn.Module,
        sharders: Sharders | None = None,
        pg: dist.ProcessGroup | None = None,
    ) -> ShardingPlan:
        """Plans on the group's first rank, and gives every rank its plan or its error."""
        assert pg is not None or dist.is_initialized(), (
            "The default process group is not yet initialized. Call "
            "torch.distributed.init_process_group() first, or use plan(), which needs none."
        )
        group = cast(dist.ProcessGroup, dist.GroupMember.WORLD if pg is None else pg)
        if group.size() == 1:
            return self.plan(module, sharders)
        source = dist.get_global_rank(group, 0)
        if group.rank() == 0:
            try:
                data = pickle.dumps(plan := self.plan(module, sharders))
            except Exception as error:
                dist.broadcast_object_list([_pickled_error(error)], source, group)
                raise
            dist.broadcast_object_list([data], source, group)
            return plan
        self._trace = self._task = self.record = None
        self._is_follower = True
        dist.broadcast_object_list(received := [b""], source, group)
        if isinstance(outcome := pickle.loads(received[0]), Exception):
            raise outcome
        return cast(ShardingPlan, outcome)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes the last task as task.jsonl, its trace, and its plan as plan.jsonl if it has one.

        After collective_plan, only the rank that planned writes anything.
        """
        if self._is_follower:
            return
        if self._task is None:
            raise RuntimeError("there is no task to save; plan a model that has tables first")
        path = Path(folder).resolve()
        traced = self._trace.write(path) if self._trace else {}
        path.mkdir(parents=True, exist_ok=True)
        write_record(path / "task.jsonl", self._task | traced)
        if self.record:
            write_record(path / "plan.jsonl", self.record | traced)
        else:
            (path / "plan.jsonl").unlink(missing_ok=True)

    def _describe(self, tables: list[Table]) -> tuple[Trace, Record]:
        enumerator, world_size = self._stock_enumerator, self._topology.world_size
        batch_size = enumerator._batch_size * world_size
        if self._batches is not None and not self._samples:  # a loader may give them only once
            self._samples = read_batches(
                self._batches, enumerator._batch_size, batch_size, _MAX_IDS
            )
        trace = Trace(self._samples, batch_size, world_size)
        return trace, build_task(
            tables,
            self._table_constraints,
            trace,
            self._topology,
            enumerator,
            self._search.replicate,
        )

    def _run_search(
        self,
        module: torch.nn.Module,
        sharders: Sharders,
        tables: list[Table],
        trace: Trace,
        task: Record,
    ) -> Record:
        topology = self._topology
        self._trace, self._task = trace, task
        constraints = cluster.with_sampled_factors(
            self._table_constraints, task, self._samples, topology.world_size
        )
        reserved = self._storage_reservation.reserve(
            topology=topology,
            batch_size=self._batch_size,
            module=module,
            sharders=sharders,
            constraints=constraints or self._constraints,
        )
        dense = dense_bytes(module, (table.module for table in tables), "inference" in task)
        devices, common = cluster.memory(topology, reserved, self._storage_reservation, dense)
        devices |= cluster.rates(topology, has_preset=self._search.hardware is not None)
        task |= common
        estimator = StorageEstimator(
            tables, self._table_constraints, self._stock_enumerator, reserved, "inference" in task
        )
        if trace:
            with tempfile.TemporaryDirectory(prefix="autoshard-") as folder:
                traced = trace.write(Path(folder))
                record = self._search.run(task | traced, devices, estimator)
            del record["data_dir"], record["trace_fingerprint"]
        else:
            record = self._search.run(task, devices, estimator)
        self.record = record
        return record

    def _log_stats(
        self, plan: ShardingPlan, chosen: Options, sharders: Sharders, seconds: float
    ) -> None:
        for stats in self._stats:
            stats.log(
                sharding_plan=plan,
                topology=self._topology,
                batch_size=self._batch_size,
                storage_reservation=self._storage_reservation,
                num_proposals=cast(Record, self.record)["plan"]["search"]["steps"],
                num_plans=1,
                run_time=seconds,
                best_plan=chosen,
                constraints=self._constraints,
                enumerator=self._enumerator,
                sharders=sharders,
                debug=self._debug,
                debug_stats=types.PlanDebugStats(type(self).__name__, self._timeout_seconds),
            )
