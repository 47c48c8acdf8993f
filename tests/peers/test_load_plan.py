"""Tests the checks, the memory count and the warnings of load_plan."""

from pathlib import Path

import pytest
import torch
import torchrec
from autoshard_torch import describe, load_plan, plan_to_record, replicated_parameters
from autoshard_torch.plan_records import table_shardings
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from module_kinds import KINDS, META
from planning import bags, fake_job
from records import ROW_LAYOUTS, export, lay_out, run
from round_trip import Model, attach, make_batch
from torchrec import DataType, EmbeddingBagCollection, EmbeddingBagConfig, PoolingType
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder

pytestmark = pytest.mark.filterwarnings("error::UserWarning:test_load_plan")

STORED = Path(__file__).parent.parent / "data/stored/records/torchrec_plan.json"


def model_of(sparse=None, **others):
    return torch.nn.ModuleDict({"sparse": sparse or bags(), **others})


def laid_out(layout="table_wise", *, world=1, local=1, mib=300, dim=64, **task):
    """Returns an exported plan of one table, which by default has 256 MiB of weights."""
    table = {"name": "t", "rows": 2**20, "dim": dim, "pooling_factor": 1}
    task = {"batch_size": 64, "dtype": "fp32", "optimizer": "sgd", "tables": [table]} | task
    return run("as-export -f torchrec", lay_out(task, world, local, [layout], mib * 2**20))[0]


def sharder_with(optimizer):
    return [EmbeddingBagCollectionSharder(fused_params={"optimizer": optimizer})]


def test_memory_is_counted_for_the_optimizer_that_torchrec_will_run():
    plan = laid_out()
    over = (
        r"with fp32 tables and adam.* device 0 needs 768.* state 512 MiB.* limit of 300 MiB; plan"
    )
    adam, sgd = sharder_with(EmbOptimType.ADAM), sharder_with(EmbOptimType.EXACT_SGD)
    keyed = attach(model_of())
    keyed.sparse.embedding_bags["t"].weight._optimizer_kwargs[0]["optimizer"] = EmbOptimType.ADAM
    for model, arguments in (
        (attach(model_of(), torch.optim.Adam), {}),
        (attach(model_of(), torch.optim.Adam), {"sharders": sgd}),
        (keyed, {}),
        (model_of(), {"sharders": adam}),
        (model_of(), {"optimizer": "adam"}),
    ):
        with pytest.raises(ValueError, match=over):
            load_plan(plan, model, **arguments)
    load_plan(plan, attach(model_of()), sharders=adam)
    load_plan(plan, attach(model_of(), torchrec.optim.RowWiseAdagrad))
    load_plan(plan, model_of(), sharders=[EmbeddingBagCollectionSharder()])


def test_an_optimizer_that_cannot_be_counted_or_seen_is_named():
    plan = laid_out()
    for message, model, arguments in (
        ("table t: its optimizer is RMSprop", attach(model_of(), torch.optim.RMSprop), {}),
        ("optimizer is shampoo", model_of(), {"sharders": sharder_with(EmbOptimType.SHAMPOO)}),
        ("optimizer is 'lion'; give one of", model_of(), {"optimizer": "lion"}),
        ("is 'adam', but TorchRec will run sgd", attach(model_of()), {"optimizer": "adam"}),
        (r"no sharder takes sparse \(EmbeddingBagCollection\)", model_of(), {"sharders": []}),
    ):
        with pytest.raises(ValueError, match=message):
            load_plan(plan, model, **arguments)
    with pytest.warns(UserWarning, match="no optimizer is attached to table t.* the plan's sgd"):
        load_plan(plan, model_of())


def test_memory_is_counted_for_the_models_own_precision_features_and_dense_layers():
    half = laid_out(dtype="fp16", mib=200, batch_size=2**14)
    load_plan(half, model_of(bags(data_type=DataType.FP16)), optimizer="sgd")
    load_plan(laid_out(dtype="fp16"), model_of(), optimizer="sgd")
    top = torch.nn.Linear(2048, 2048, device=META)
    for message, model in (
        ("with fp32 tables .*weights 256 MiB", model_of()),
        ("weights 128 MiB", model_of(bags(data_type=DataType.FP16), top=top)),
        ("weights 128 MiB", model_of(bags(data_type=DataType.FP16, feature_names=list("abcdef")))),
    ):
        with pytest.raises(ValueError, match=message):
            load_plan(half, model, optimizer="sgd")


def test_load_plan_counts_the_same_bytes_as_the_planner(tmp_path):
    model = attach(Model("meta"), torch.optim.Adam)
    model.top = torch.nn.Linear(8, 8)
    task = describe(model, make_batch(0), tmp_path, batch_size=4096)
    [record] = run("as-plan -d 4 --limit ads=row_wise", task)
    [plan] = run("as-export -f torchrec", record)
    assert "id_shares" in plan["tables"]["ads"]
    parts = (record["plan"]["memory"][part] for part in ("weights", "state", "buffers"))
    needs = [sum(device) for device in zip(*parts, strict=True)]
    load_plan(plan | {"capacity_bytes": needs}, model)
    for device in range(4):
        limits = [need - (d == device) for d, need in enumerate(needs)]
        with pytest.raises(ValueError, match=f"device {device} needs"):
            load_plan(plan | {"capacity_bytes": limits}, model)


def test_shards_move_to_the_real_hosts_unless_their_type_depends_on_the_host_size(monkeypatch):
    model = attach(model_of())
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    shards = load_plan(laid_out("row_wise", world=4, local=4), model).plan["sparse"]["t"]
    placements = [str(shard.placement) for shard in shards.sharding_spec.shards]
    assert placements == ["rank:0/cuda:0", "rank:1/cuda:1", "rank:2/cuda:0", "rank:3/cuda:1"]
    for kind in ("table_column_wise", "table_row_wise", "grid_shard"):
        load_plan(laid_out(kind, world=8, local=2), model)
        with pytest.raises(ValueError, match=f"table t is {kind} on hosts of 4, but LOCAL_WORLD"):
            load_plan(laid_out(kind, world=8, local=4), model)
    with pytest.raises(ValueError, match="3 ranks do not fill hosts of 2"):
        load_plan(laid_out(world=3, local=3), model)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="the plan is for 4 ranks, but there are 2"):
        load_plan(laid_out(world=4, local=2), model)


def test_hosts_that_torchrec_would_assume_wrongly_are_refused():
    with fake_job(4):
        with pytest.raises(ValueError, match="TorchRec assumes 4; set LOCAL_WORLD_SIZE"):
            load_plan(laid_out("table_row_wise", world=4, local=2), attach(model_of()))
        with pytest.raises(ValueError, match="the plan is for 1 ranks, but there are 4"):
            load_plan(laid_out(), attach(model_of()))


@pytest.mark.parametrize("kind", ROW_LAYOUTS)
def test_a_table_with_mean_pooling_is_not_sharded_by_rows(kind):
    model = attach(model_of(bags(pooling=PoolingType.MEAN)))
    with pytest.raises(ValueError, match=rf"\(sparse.t\): it has mean pooling and is {kind}"):
        load_plan(laid_out(kind, world=4, local=2), model)


def test_a_shard_over_1024_columns_wide_is_refused():
    plan = laid_out(dim=1024, mib=5000)
    load_plan(plan, attach(model_of(bags(dim=1024))))
    plan["tables"]["t"]["embedding_dim"] = plan["tables"]["t"]["shards"][0]["shard_sizes"][1] = 1028
    with pytest.raises(
        ValueError, match=r"\(sparse.t\): its shard on device 0 is 1028 columns wide"
    ):
        load_plan(plan, attach(model_of(bags(dim=1028))))


def test_an_export_without_memory_limits_loads_with_the_other_checks():
    """The stored one has a row_wise table of 100 x 8 in fp32, on two ranks."""
    with pytest.warns(UserWarning, match="its memory is not checked"):
        assert load_plan(STORED, bags(100, 8)).plan[""]["t"].ranks == [0, 1]
    with pytest.raises(ValueError, match="it has mean pooling and is row_wise"):
        load_plan(STORED, bags(100, 8, pooling=PoolingType.MEAN))
    with pytest.raises(ValueError, match="is 100 x 8 fp16, but was planned as 100 x 8 fp32"):
        load_plan(STORED, bags(100, 8, data_type=DataType.FP16))


@pytest.mark.parametrize("key", ["capacity_bytes", "batch_size", "dense_bytes", "world_size"])
@pytest.mark.parametrize("value", [[], "8", 2**60, [-1], None])
def test_damage_to_the_fields_of_the_memory_check_is_refused(key, value):
    with pytest.raises(ValueError):
        load_plan(laid_out() | {key: value}, attach(model_of()))


def test_replicas_are_named_for_the_dense_optimizer(tmp_path):
    model = attach(Model("meta"))
    task = describe(model, make_batch(0), tmp_path, batch_size=4096)
    load_plan(export(task, "-d 2"), model)  # has none, and so no warning
    plan = export(task, "-d 2 --limit days=data_parallel")
    with pytest.warns(
        UserWarning, match="optimizer takes them: sparse.embedding_bags.days.weight;"
    ):
        load_plan(plan, model)
    with pytest.raises(ValueError, match="this Model is not a DistributedModelParallel"):
        replicated_parameters(model)


def test_modules_that_would_be_left_out_or_sharded_from_inside_are_refused_by_name(tmp_path):
    plan, only_bags = laid_out(), [EmbeddingBagCollectionSharder()]
    for kind, message in {
        "sequences": "; pass the sharders",
        "fused": "; pass the sharders",
        "managed bags": ", and TorchRec would train it wrongly if only the EmbeddingBagCollection",
        "processed": ", and TorchRec would train it wrongly if only the EmbeddingBagCollection",
    }.items():
        module = KINDS[kind](META)
        model = attach(model_of(tower=torch.nn.ModuleDict({"history": module})))
        match = rf"no sharder takes tower.history \({type(module).__name__}\){message}"
        with pytest.raises(ValueError, match=match):
            load_plan(plan, model, sharders=only_bags)
        with pytest.raises(ValueError, match=match):
            describe(model, make_batch(0), tmp_path, batch_size=8, sharders=only_bags)
    own = type("OwnBags", (EmbeddingBagCollection,), {})([EmbeddingBagConfig(4, 4, "u")])
    with pytest.raises(ValueError, match=r"no sharder takes own \(OwnBags\)"):
        load_plan(plan, model_of(own=own))
    shared = bags()
    with pytest.raises(ValueError, match="sparse and again are the same EmbeddingBagCollection"):
        load_plan(plan, model_of(shared, again=shared))
    with pytest.raises(ValueError, match="table t of sparse is in the model, but not in the plan"):
        load_plan(plan, torch.nn.ModuleDict({"other": bags(), "sparse": bags()}), optimizer="sgd")


def test_sequence_tables_and_equal_names_are_planned_at_their_own_sizes(tmp_path):
    history = torchrec.EmbeddingConfig(50_000_000, 64, "history", feature_names=["t"])
    sequences = torchrec.EmbeddingCollection([history], META)
    model = torch.nn.ModuleDict({"query": bags(100), "item": bags(300), "clicks": sequences})
    batch = torchrec.KeyedJaggedTensor(["t"], torch.arange(64), lengths=torch.ones(64).int())
    task = describe(model, batch, tmp_path, batch_size=64, optimizer="sgd")
    [record] = run("as-plan -d 2 -m 80 --sharding table_wise", task)
    [exported] = run("as-export -f torchrec", record)
    assert list(exported["tables"]) == ["query.t", "item.t", "history"]
    for prefix, whole in ("", model), ("wrapped.", torch.nn.ModuleDict({"wrapped": model})):
        plan = load_plan(exported, whole, optimizer="sgd")
        sizes = {
            (path.removeprefix(prefix), name): sharding.sharding_spec.shards[0].shard_sizes
            for path, name, sharding in table_shardings(plan)
        }
        assert sizes == {
            ("query", "t"): [100, 64],
            ("item", "t"): [300, 64],
            ("clicks", "history"): [50_000_000, 64],
        }
        assert plan_to_record(plan, record)["plan"]["shards"] == record["plan"]["shards"]


def test_a_plan_with_host_memory_keeps_its_caches_and_is_counted_there():
    table = {"name": "t", "rows": 2**20, "dim": 64, "pooling_factor": 1}
    table |= {"compute_kernels": ["fused_uvm_caching"], "cache_load_factor": 0.05}
    task = {"batch_size": 64, "dtype": "fp32", "optimizer": "sgd", "tables": [table]}
    [record] = run("as-plan -d 1 -m 100MiB --host-memory 300MiB", task)
    [exported] = run("as-export -f torchrec", record)
    plan = load_plan(exported, attach(model_of()))
    sharding = plan.plan["sparse"]["t"]
    assert (sharding.compute_kernel, sharding.cache_params.load_factor) == (
        "fused_uvm_caching",
        0.05,
    )
    back = plan_to_record(plan, record)["plan"]
    for key in ("shards", "host_capacity_bytes"):
        assert back[key] == record["plan"][key]
    with pytest.raises(ValueError, match=r"needs 512 MiB of host memory, .* limit of 300 MiB"):
        load_plan(exported, attach(model_of(), torch.optim.Adagrad))
    for message, params in {
        "device 0 needs 2.* over its limit": {"enforce_hbm": True},
        "a cache that cache_sets sizes": {"cache_sets": 9},
    }.items():
        with pytest.raises(ValueError, match=message):
            load_plan(exported, model_of(), sharders=[EmbeddingBagCollectionSharder(params)])


def test_a_plan_for_a_sharding_group_loads_in_the_whole_job(monkeypatch):
    table = {"name": "t", "rows": 2**20, "dim": 64, "pooling_factor": 1}
    task = {"batch_size": 64, "dtype": "fp32", "optimizer": "sgd", "tables": [table]}
    plan = export(task, "-d 32 --sharding-group-size 16 --sharding table_row_wise")
    assert (plan["world_size"], plan["sharding_groups"], plan["batch_size"]) == (16, 2, 32)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    monkeypatch.setenv("WORLD_SIZE", "32")
    with pytest.warns(UserWarning, match="DMPCollection to get node_group_size=4"):
        assert len(load_plan(plan, attach(model_of())).plan["sparse"]["t"].ranks) == 4
    monkeypatch.setenv("WORLD_SIZE", "16")
    with pytest.raises(ValueError, match="the plan is for 32 ranks, but there are 16"):
        load_plan(plan, attach(model_of()))
