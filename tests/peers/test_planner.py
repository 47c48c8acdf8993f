"""Planner's arguments, errors, log and records, on the meta device."""

import inspect
import json
import logging
import subprocess
import sys
import tempfile
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.distributed as dist
from autoshard_torch import Planner, load_plan
from module_kinds import META, TABLES, build, make_batches
from planning import GIB, MIB, bags, fake_job, only, planned, refusal, shardings
from records import run
from torchrec import DataType, EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel, model_parallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.planner import storage_reservations as reservations
from torchrec.distributed.planner.enumerators import EmbeddingEnumerator
from torchrec.distributed.planner.partitioners import GreedyPerfPartitioner
from torchrec.distributed.planner.perf_models import NoopPerfModel
from torchrec.distributed.planner.proposers import GreedyProposer
from torchrec.distributed.planner.shard_estimators import (
    EmbeddingOffloadStats,
    EmbeddingPerfEstimator,
    EmbeddingStorageEstimator,
)
from torchrec.distributed.planner.stats import EmbeddingStats, NoopEmbeddingStats
from torchrec.distributed.planner.types import (
    BasicCommsBandwidths,
    CollectiveType,
    CustomTopologyData,
    PlannerError,
    PlannerErrorType,
)
from torchrec.distributed.sharding_plan import get_default_sharders
from torchrec.distributed.types import BoundsCheckMode, CacheParams, KeyValueParams, PipelineType

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning:planning"),
    pytest.mark.filterwarnings("ignore::FutureWarning"),
]


def test_the_arguments_are_torchrecs_in_the_same_order_with_the_same_defaults():
    ours, theirs = (
        [(p.name, p.default, p.kind) for p in inspect.signature(c.__init__).parameters.values()]
        for c in (Planner, EmbeddingShardingPlanner)
    )
    assert ours[: len(theirs)] == theirs
    more = {"batches": None, "hardware": None, "cost_model": None, "replicate": False}
    assert ours[len(theirs) :] == [(*pair, inspect.Parameter.KEYWORD_ONLY) for pair in more.items()]


def test_the_package_imports_without_torchrec(monkeypatch):
    for name in list(sys.modules):
        if name.startswith("autoshard_torch"):
            monkeypatch.delitem(sys.modules, name)
        elif name.startswith(("torchrec", "fbgemm_gpu")):
            monkeypatch.setitem(sys.modules, name, None)
    exec("from autoshard_torch import *", names := {})
    assert "describe" in names
    with pytest.raises(ImportError, match="torchrec"):
        exec("from autoshard_torch import Planner", names)


def test_arguments_that_cannot_be_honoured_are_refused_by_name():
    topology = Topology(2, "cuda")
    own_estimator = type("OwnEstimator", (EmbeddingStorageEstimator,), {})(topology)
    for message, arguments in (
        ("no proposer", {"proposer": GreedyProposer()}),
        ("no partitioner", {"partitioner": GreedyPerfPartitioner()}),
        ("no performance_model", {"performance_model": NoopPerfModel(topology)}),
        ("no plan_loader", {"plan_loader": object()}),
        ("be a Own", {"enumerator": type("Own", (EmbeddingEnumerator,), {})(topology, 8)}),
        ("OwnEstimator", {"enumerator": EmbeddingEnumerator(topology, 8, None, own_estimator)}),
        ("is for 4 cuda", {"enumerator": EmbeddingEnumerator(Topology(4, "cuda"), 8)}),
        ("bwd_compute_multiplier", {"topology": Topology(2, "cuda", bwd_compute_multiplier=3)}),
        ("hardware is", {"hardware": "z80"}),
        ("absent.safetensors", {"cost_model": "absent.safetensors"}),
        ("device_group cpu", only(device_group="cpu")),
        ("use_virtual_table", only(use_virtual_table=True)),
        ("the key_value kernel is not planned", only(compute_kernels=["key_value"])),
        ("one entry for each feature", only(pooling_factors=[1], batch_sizes=[1, 2])),
    ):
        assert message in str(refusal(bags(), **arguments))
    with pytest.warns(UserWarning, match="constraints names u, but"):
        planned(bags(), constraints={"u": ParameterConstraints()})
    assert Planner(topology).plan(torch.nn.Linear(2, 2)).plan == {}


@pytest.mark.parametrize(
    ("host", "constraints", "kind"),
    [
        (GIB, {"compute_kernels": ["fused"]}, PlannerErrorType.INSUFFICIENT_STORAGE),
        (MIB, {}, PlannerErrorType.INSUFFICIENT_STORAGE),
        (150 * MIB, {"sharding_types": ["table_wise"]}, PlannerErrorType.STRICT_CONSTRAINTS),
    ],
)
def test_errors_are_torchrecs_and_advise_in_its_terms(host, constraints, kind):
    topology = Topology(2, "cuda", hbm_cap=100 * MIB, ddr_cap=host)
    error = refusal(bags(), topology=topology, **only(**constraints))
    with pytest.raises(PlannerError) as theirs:
        EmbeddingShardingPlanner(topology, **only(**constraints)).plan(
            bags(), [EmbeddingBagCollectionSharder()]
        )
    assert error.error_type == theirs.value.error_type == kind
    assert "--" not in str(error) and "hbm_cap" in str(error)


def test_plans_that_torchrec_would_train_wrongly_are_refused():
    for message, model, arguments in (
        ("has mean pooling", build("mean"), only("users", sharding_types=["row_wise"])),
        ("multiples of 4", bags(dim=10), {}),
        (
            "lacks for a variable-batch",
            bags(),
            only(sharding_types=["grid_shard"], batch_sizes=[9]),
        ),
    ):
        error = refusal(model, **arguments)
        assert message in str(error) and error.error_type == PlannerErrorType.STRICT_CONSTRAINTS
    on_cpus = {"topology": Topology(4, "cpu")}
    for message, model, arguments in (
        ("with no rows", bags(rows=5), only(sharding_types=["row_wise"])),
        ("cannot replicate", build("fused"), only("ads", sharding_types=["data_parallel"])),
        ("cannot replicate", build("sequences"), only("ads", sharding_types=["data_parallel"])),
        ("variable batches", bags(), only(sharding_types=["data_parallel"], batch_sizes=[9])),
    ):
        assert message in str(refusal(model, **on_cpus, **arguments))


@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize(
    "make_reservation",
    [
        lambda: reservations.HeuristicalStorageReservation(0.3),
        lambda: reservations.HeuristicalStorageReservation(0, dense_tensor_estimate=12345),
        lambda: reservations.FixedPercentageStorageReservation(0),
        lambda: reservations.FixedAbsoluteStorageReservation(100 * MIB),
        lambda: reservations.InferenceStorageReservation(0.1),
    ],
)
def test_the_tables_get_exactly_what_the_reservation_leaves(device, make_reservation):
    model, tier = build("same names"), "hbm" if device == "cuda" else "ddr"
    model["top"] = torch.nn.Linear(500, 500, device=META)
    caps = CustomTopologyData({f"{tier}_cap": [GIB, 2 * GIB]}, 2)
    topology, batch = Topology(2, device, custom_topology_data=caps), make_batches("bags", 0)[0]
    arguments = {"storage_reservation": make_reservation(), "batch_size": 64, "batches": batch}
    _, record = planned(model, topology=topology, **arguments)
    true = {
        name: ParameterConstraints(pooling_factors=[len(batch[f].values()) / 8 for f in features])
        for name, (_, _, features) in TABLES.items()
    }
    sharders = get_default_sharders()
    left = make_reservation().reserve(topology, 64, model, sharders, true)
    common = record["dense_bytes"] + record["input_bytes"]
    assert [cap - common for cap in record["plan"]["capacity_bytes"]] == [
        getattr(rank.storage, tier) for rank in left.devices
    ]


def test_cpus_split_rows_only_for_a_large_gain():
    def types(*factors):
        tables = [EmbeddingBagConfig(10**6, 16, f"t{i}") for i in range(len(factors))]
        constraints = {
            table.name: ParameterConstraints(pooling_factors=[factor])
            for table, factor in zip(tables, factors, strict=True)
        }
        model = EmbeddingBagCollection(tables, device=torch.device("meta"))
        plan = Planner(Topology(2, "cpu"), 2048, constraints=constraints).plan(model)
        return [own.sharding_type for own in plan.plan[""].values()]

    assert "row_wise" not in types(30, 20, 15, 12)
    assert types(200, 2, 2, 2)[0] == "row_wise"


def test_rates_are_the_topologys_unless_a_preset_replaces_its_defaults():
    def rates(device="cuda", hardware=None, **topology):
        topology = Topology(4, device, local_world_size=2, **topology)
        plan = planned(bags(), topology=topology, hardware=hardware)[1]["plan"]
        return plan["topology"] | {"hardware": plan.get("hardware")}

    own = rates(hbm_mem_bw=1e9, hbm_to_ddr_mem_bw=2e7, intra_host_bw=3e8)
    assert (own["memory_bytes_per_second"], own["host_bytes_per_second"]) == (1e12, 2e10)
    assert [own[link]["bytes_per_second"] for link in ("intra", "inter")] == [3e11, 12.5 * GIB]
    preset = rates(hardware="h100", intra_host_bw=3e8)
    assert [preset[link]["bytes_per_second"] for link in ("intra", "inter")] == [3e11, 46e9]
    assert "memory_bytes_per_second" not in preset
    cpus = rates("cpu", ddr_mem_bw=5e6)
    assert (cpus["hardware"], cpus["memory_bytes_per_second"]) == ("cpu-gloo", 5e9)

    class SlowGather(BasicCommsBandwidths):
        def get_bw(self, local_world_size, world_size, collective_type):
            return 1e3 if collective_type == CollectiveType.ALL_GATHER else 1e6

    custom = rates(generalized_comms_bandwidths=SlowGather())
    assert custom["all_gather"]["inter"]["bytes_per_second"] == 1e6


def test_row_types_span_a_pod_and_devices_are_numbered_by_host():
    topology = Topology(8, "cuda", local_world_size=2, pod_size=2)
    plan, _ = planned(bags(), topology=topology, **only(sharding_types=["table_row_wise"]))
    shards = plan.plan[""]["t"].sharding_spec.shards
    assert [shard.placement.device().index for shard in shards] == [0, 1, 0, 1]


def test_types_that_may_fail_in_this_job_are_used_only_on_request(monkeypatch):
    def allowed(kind, **arguments):
        topology = Topology(4, "cuda", local_world_size=2)
        table = planned(build(kind), topology=topology, **arguments)[1]["tables"][0]
        return table.get("sharding_types", "the default")

    fixed, variable = (make_batches(kind, 0)[0] for kind in ("bags", "variable bags"))
    flat = ["table_wise", "column_wise", "table_column_wise"]
    assert allowed("bags", batches=fixed) == "the default"
    assert (
        allowed("bags")
        == allowed("bags", batches=variable)
        == [*flat, "row_wise", "table_row_wise"]
    )
    assert allowed("processed", batches=fixed) == flat
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    with fake_job(4):
        assert allowed("bags", batches=fixed) == [*flat, "row_wise"]


def test_tables_are_replicated_only_on_request():
    arguments = {"topology": Topology(16, "cuda", local_world_size=8), "batch_size": 8192}
    arguments |= {"hardware": "h100"}
    assert shardings(planned(bags(rows=8), **arguments)[0]) != {"t": "data_parallel"}
    for request in (
        {"replicate": True},
        only(sharding_types=["table_wise", "data_parallel"]),
        only(compute_kernels=["dense"]),
    ):
        with pytest.warns(UserWarning, match="dense optimizer takes them: embedding_bags.t.weight"):
            plan, _ = planned(bags(rows=8), **arguments, **request)
        assert shardings(plan) == {"t": "data_parallel"}


def test_constraints_shape_the_task_and_reach_the_kernels():
    settings = {
        "cache_params": CacheParams(load_factor=0.3, precision=DataType.FP16),
        "enforce_hbm": False,
        "stochastic_rounding": False,
        "bounds_check_mode": BoundsCheckMode.NONE,
        "output_dtype": DataType.FP16,
        "key_value_params": KeyValueParams(l2_cache_size=1),
    }
    constraints = only(
        sharding_types=["column_wise"],
        compute_kernels=["fused_uvm_caching", "key_value"],
        min_partition=32,
        feature_names=["b", "a"],
        pooling_factors=[3, 5],
        num_poolings=[1, 2],
        batch_sizes=[100, 7],
        is_weighted=True,
        **settings,
    )
    plan, record = planned(
        bags(feature_names=["a", "b"]), topology=Topology(8, "cuda"), **constraints
    )
    sharding, [table] = plan.plan[""]["t"], record["tables"]
    assert {key: getattr(sharding, key) for key in settings} == settings
    assert (sharding.sharding_type, sharding.compute_kernel) == ("column_wise", "fused_uvm_caching")
    assert min(shard.shard_sizes[1] for shard in sharding.sharding_spec.shards) >= 32
    assert (table["weighted"], table["cache_dtype"]) == (True, "fp16")
    assert table["features"] == [
        {"name": "b", "pooling_factor": 3, "batch_size": 800},
        {"name": "a", "pooling_factor": 5, "batch_size": 112},
    ]


def test_a_cache_is_sized_from_its_statistics_and_fbgemm_gets_that_size():
    stats = EmbeddingOffloadStats(0.5, 1000, torch.tensor([9000, *[1] * 999]), 2**20)
    cache, topology = CacheParams(stats=stats), Topology(2, "cuda", hbm_cap=80 * MIB)
    model = bags()
    plan, record = planned(model, topology=topology, **only(cache_params=cache))
    for factor, rate in record["tables"][0]["miss_rates"]:
        assert rate == pytest.approx(stats.expected_miss_rate(factor) * 1000 / 1024)  # of all ids
    sharding = plan.plan[""]["t"]
    assert sharding.compute_kernel == "fused_uvm_caching" and cache.load_factor is None
    assert sharding.cache_params.load_factor == record["plan"]["shards"][0]["cache_load_factor"]
    with fake_job(2):
        sharded = DistributedModelParallel(model, device=META, plan=plan, init_data_parallel=False)
    [call] = sharded.module._lookups[0].grouped_configs
    assert call.fused_params["cache_load_factor"] == pytest.approx(
        sharding.cache_params.load_factor
    )


def test_settings_that_would_defeat_a_cache_are_counted_or_avoid_it():
    small = {"topology": Topology(2, "cuda", hbm_cap=80 * MIB)}
    for params, kernel, factor in (
        ({"cache_load_factor": 0.07}, "fused_uvm_caching", 0.07),
        ({"cache_load_factor": 1.0}, "fused_uvm", None),
        ({"cache_sets": 10**6}, "fused_uvm", None),
    ):
        kernels = only(compute_kernels=["fused_uvm_caching", kernel])
        _, record = planned(bags(), [EmbeddingBagCollectionSharder(params)], **small, **kernels)
        shard = record["plan"]["shards"][0]
        assert (shard["compute_kernel"], shard.get("cache_load_factor")) == (kernel, factor)
    full = only(compute_kernels=["fused_uvm_caching"], cache_params=CacheParams(load_factor=1))
    assert refusal(bags(), **full).error_type == PlannerErrorType.INVALID_COMPUTE_KERNEL
    for kernels in None, ["fused_uvm_caching"]:
        enforced = only(enforce_hbm=True, compute_kernels=kernels)
        assert "Unable to find a plan" in str(refusal(bags(), **small, **enforced))
        assert planned(bags(), **enforced)[0].plan[""]["t"].enforce_hbm


def test_a_stock_enumerator_gives_the_batch_the_constraints_and_inference():
    topology, constraints = Topology(2, "cuda"), only(sharding_types=["row_wise"])["constraints"]
    estimators = [
        EmbeddingPerfEstimator(topology, is_inference=True),
        EmbeddingStorageEstimator(topology),
    ]
    enumerator = EmbeddingEnumerator(topology, 7, constraints, estimators)
    plan, record = planned(bags(), enumerator=enumerator)
    assert (record["batch_size"], record["inference"]) == (14, True)
    assert shardings(plan) == {"t": "row_wise"} and plan.plan[""]["t"].compute_kernel == "fused"


@pytest.mark.parametrize("pipeline", PipelineType)
def test_stats_and_callbacks_get_options_whose_estimates_are_within_ours(pipeline):
    topology, stats, seen = Topology(2, "cuda", hbm_cap=GIB), EmbeddingStats(), []
    constraints = only(compute_kernels=["fused_uvm_caching"], pooling_factors=[200])["constraints"]
    storage = EmbeddingStorageEstimator(topology, constraints, pipeline, True)
    estimators = [EmbeddingPerfEstimator(topology, constraints), storage]

    def swap_ranks(options):
        for shard in options[0].shards:
            seen.append(replace(shard))
            shard.rank = 1 - shard.rank
        return options

    enumerator = EmbeddingEnumerator(topology, 512, constraints, estimators)
    plan, record = planned(bags(), enumerator=enumerator, stats=stats, callbacks=[swap_ranks])
    assert plan.plan[""]["t"].ranks == [1 - shard.rank for shard in seen]
    assert any("fused_uvm_caching" in line for line in stats._stats_table)
    for rank in range(2):
        ours = sum(record["plan"]["memory"][part][rank] for part in ("weights", "state", "buffers"))
        theirs = sum(shard.storage.hbm for shard in seen if shard.rank == rank)
        assert theirs <= ours - record["input_bytes"]


def test_the_log_is_short_and_says_that_it_is_predicted(caplog):
    def logged(ranks, level=logging.INFO, **arguments):
        caplog.clear()
        with caplog.at_level(level, "autoshard_torch"):
            planned(build("bags"), topology=Topology(ranks, "cuda"), **arguments)
        own = [r.getMessage() for r in caplog.records if r.name.startswith("autoshard_torch")]
        return "\n".join(own).splitlines()

    lines = logged(4)
    assert lines[0].startswith("Predicted by the h100 formula, not measured")
    assert [line.split()[0] for line in lines[2:8]] == ["rank", "0", "1", "2", "3", "phase"]
    assert len(logged(128)) < 25 and len(logged(32, logging.DEBUG, debug=False)) < 25
    assert len(logged(32, logging.DEBUG)) > 32
    assert not logged(4, stats=NoopEmbeddingStats())


def test_records_are_written_only_on_request_and_the_commands_read_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model, batches = build("bags"), (make_batches("bags", seed)[0] for seed in range(2))
    planner = Planner(Topology(2, "cuda"), 8, batches=batches, timeout_seconds=60)
    with pytest.raises(RuntimeError, match="no task to save"):
        planner.save("saved")
    plan = planner.plan(model)
    assert planner.plan(model) == plan and not list(tmp_path.iterdir())
    planner.save("saved")
    task, record = (
        json.loads((tmp_path / f"saved/{n}.jsonl").read_text()) for n in ("task", "plan")
    )
    assert task.items() < record.items()
    [timed] = run("as-measure --rounds 2 --indices trace", record)
    assert timed["measured"]["indices"] == "trace"
    subprocess.run(["as-report", "--explain", "saved/plan.jsonl"], check=True, capture_output=True)
    assert load_plan(run("as-export -f torchrec", record)[0], model) == plan


def test_numpy_scalars_plan_like_python_numbers(tmp_path):
    def saved(integer, real):
        topology = Topology(integer(2), "cuda", hbm_cap=integer(GIB))
        cache = CacheParams(load_factor=real(0.25))
        given = only(batch_sizes=[integer(9)], min_partition=integer(16), cache_params=cache)
        planner = Planner(topology, integer(8), **given)
        plan = planner.plan(bags())
        planner.save(tmp_path)
        return plan, json.loads((tmp_path / "task.jsonl").read_text())

    assert saved(np.int64, np.float32) == saved(int, float)


def one_sample(ids, length):
    return KeyedJaggedTensor(["t"], ids, lengths=torch.tensor([length]))


def test_a_guessed_pooling_factor_is_warned_of_under_other_constraints():
    model = torch.nn.ModuleList(
        [bags(), EmbeddingBagCollection([EmbeddingBagConfig(9, 4, "u")], device=META)]
    )
    batch = one_sample(torch.arange(3), 3)
    with pytest.warns(UserWarning, match="no batch has u, so"):
        planned(model, batches=batch, **only("u", sharding_types=["table_wise"]))
    planned(model, batches=batch, **only("u", pooling_factors=[5]))


def test_mistaken_batches_sharders_and_models_are_refused_by_name():
    for message, batch in (
        ("batch 0 is on the meta device", one_sample(torch.arange(3), 3).to(META)),
        ("batch 0 has torch.float32 values", one_sample(torch.rand(3), 3)),
        ("batch 0 has 3 ids, but its lengths add up to 2", one_sample(torch.arange(3), 2)),
    ):
        assert message in str(refusal(bags(), batches=batch))
    assert "give an instance" in str(refusal(bags(), [EmbeddingBagCollectionSharder]))
    model = bags()
    with fake_job(2):
        sharded = DistributedModelParallel(
            model, device=META, plan=planned(model)[0], init_data_parallel=False
        )
        assert "is sharded already" in str(refusal(sharded))


def test_the_time_limit_reaches_the_search():
    _, record = planned(build("bags"), timeout_seconds=1e-9)
    assert record["plan"]["search"]["timed_out"]


@pytest.mark.parametrize("kind", ["column_wise", "row_wise", "table_row_wise", "grid_shard"])
def test_a_sharding_groups_plan_is_renumbered_by_dmp_collection(kind, monkeypatch):
    """It takes only GPUs, so the device passes for one while the modules stay on meta."""

    class Gpu:
        type = "cuda"

    def shard_on_meta(self, module, env, device, plan, sharders, *_):
        initialize(self, module, env, META, plan, sharders, False, False)

    initialize, make_mesh = DistributedModelParallel.__init__, model_parallel.DeviceMesh
    monkeypatch.setattr(DistributedModelParallel, "__init__", shard_on_meta)
    monkeypatch.setattr(
        model_parallel, "DeviceMesh", lambda device_type, **k: make_mesh("cpu", **k)
    )
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")  # on meta, this stands for node_group_size
    model = build("shared")
    with fake_job(8, rank=1):
        topology = Topology(4, "cuda", local_world_size=2)
        plan, record = planned(model, topology=topology, **only("ads", sharding_types=[kind]))
        ranks = list(plan.plan["sparse.query.sparse"]["ads"].ranks)
        sharded = model_parallel.DMPCollection(
            model, Gpu(), plan, 8, 4, dist.group.WORLD, node_group_size=2
        )
    assert record["batch_size"] == 4 * 512 and len(record["tables"]) == len(TABLES)
    for module_plan in sharded.plan.plan.values():
        assert module_plan["ads"].ranks == [2 * rank + 1 for rank in ranks]
    calls = [
        call for own in model["sparse"]["item"]["sparse"]._lookups for call in own.grouped_configs
    ]
    assert sum(call.table_names().count("ads") for call in calls) == ranks.count(0)
