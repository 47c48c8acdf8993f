"""What Planner and describe read from modules, sharders and batches."""

import itertools
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from autoshard_torch import describe, load_plan, plan_to_record
from autoshard_torch._optimizers import OPTIMIZERS, optimizer_info
from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from module_kinds import (
    CPU,
    FEATURES,
    META,
    Towers,
    bag_configs,
    build,
    make_batches,
    managed,
    sequences,
    sorted_map,
)
from planning import GIB, MIB, bags, fake_job, only, planned, refusal, shardings
from records import run
from safetensors.torch import load_file
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import DataType, EmbeddingBagCollection, KeyedJaggedTensor, quant
from torchrec.datasets.utils import Batch
from torchrec.distributed import ShardingEnv
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embedding_tower_sharding import EmbeddingTowerSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder, EmbeddingBagSharder
from torchrec.distributed.fbgemm_qcomm_codec import (
    CommType,
    QCommsConfig,
    get_qcomm_codecs_registry,
)
from torchrec.distributed.fp_embeddingbag import FeatureProcessedEmbeddingBagCollectionSharder
from torchrec.distributed.planner import Topology
from torchrec.distributed.shard import _shard_modules
from torchrec.distributed.sharding.rw_sharding import RwSparseFeaturesDist
from torchrec.distributed.types import CacheParams
from torchrec.modules.embedding_tower import EmbeddingTower
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection
from torchrec.modules.hash_mc_modules import HashZchManagedCollisionModule
from torchrec.modules.mc_modules import LFU_EvictionPolicy

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning:planning"),
    pytest.mark.filterwarnings("ignore::FutureWarning"),
]

ONE_RANK = {"topology": Topology(1, "cuda")}


def table_of(*positional, **arguments):
    return planned(*positional, **arguments)[1]["tables"][0]


def keyed(**features):
    """Each feature is a list of bags."""
    every = [bag for own in features.values() for bag in own]
    ids = torch.tensor([i for bag in every for i in bag], dtype=torch.int64)
    return KeyedJaggedTensor(list(features), ids, lengths=torch.tensor([*map(len, every)]))


COUNTERS = [
    {
        "weight_decay_mode": tbe.WeightDecayMode.COUNTER,
        "counter_based_regularization": tbe.CounterBasedRegularizationDefinition(),
    },
    {
        "weight_decay_mode": tbe.WeightDecayMode.COWCLIP,
        "cowclip_regularization": tbe.CowClipDefinition(),
    },
    {
        "weight_decay_mode": tbe.WeightDecayMode.DECOUPLE_GLOBAL,
        "global_weight_decay": tbe.GlobalWeightDecayDefinition(),
    },
]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in OPTIMIZERS),
        *(("rowwise_adagrad", settings) for settings in COUNTERS),
        ("adam", {"extra_optimizer_config": tbe.UserEnabledConfigDefinition(True)}),
    ],
)
def test_optimizer_state_is_what_fbgemm_allocates(name, settings):
    params = {"optimizer": EmbOptimType(optimizer_info(name).fbgemm_types[0]), **settings}
    spec = 1000, 64, tbe.EmbeddingLocation.DEVICE, tbe.ComputeDevice.CUDA
    module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [spec], weights_precision=SparseType.FP16, device=META, **params
    )
    state = [
        b for key, b in module.named_buffers() if key.endswith("_dev") and "weights" not in key
    ]
    model, sharders = bags(1000, data_type=DataType.FP16), [EmbeddingBagCollectionSharder(params)]
    memory = planned(model, sharders, **ONE_RANK)[1]["plan"]["memory"]
    assert memory["state"] == [sum(buffer.nbytes for buffer in state if len(buffer) > 1)]
    assert memory["weights"] == [module.weights_dev.nbytes]


def test_the_optimizer_is_found_where_torchrec_finds_it():
    adam = {"optimizer": EmbOptimType.ADAM}
    for module, sharder, name in (
        (bags(), EmbeddingBagCollectionSharder(), "adam"),
        (sequences(META), EmbeddingCollectionSharder(), "adagrad"),  # here the class wins
    ):
        _apply_optimizer_in_backward(torch.optim.Adagrad, module.parameters(), {})
        for weight in module.parameters():
            weight._optimizer_kwargs = [adam]
        assert table_of(module, [sharder])["optimizer"] == name
    fused = FusedEmbeddingBagCollection(bag_configs(), torch.optim.Adagrad, {}, device=META)
    assert table_of(fused)["optimizer"] == "adagrad"
    assert table_of(bags(data_type=DataType.BF16))["dtype"] == "bf16"
    assert "is int8, but" in str(refusal(bags(data_type=DataType.INT8)))


def test_without_a_fused_optimizer_shards_are_whole_and_on_the_device():
    sharders = [EmbeddingBagCollectionSharder({"optimizer": EmbOptimType.NONE})]
    _, record = planned(bags(), sharders, topology=Topology(8, "cuda"))
    assert {tuple(shard["cols"]) for shard in record["plan"]["shards"]} == {(0, 64)}
    assert "storage" in str(refusal(bags(), sharders, topology=Topology(2, "cuda", 80 * MIB)))


def test_codecs_are_those_of_the_sharder_that_runs_the_collectives():
    registry = get_qcomm_codecs_registry(QCommsConfig(CommType.FP8, CommType.MX4))
    inner = EmbeddingBagCollectionSharder(qcomm_codecs_registry=registry)
    table = table_of(build("processed"), [FeatureProcessedEmbeddingBagCollectionSharder(inner)])
    precisions = [value for key, value in table.items() if key.endswith("_precision")]
    assert precisions == ["fp8", "mx4", "fp16", "bf16"]
    assert table["feature_processed"] and table["min_partition"] == table["dim"]
    del registry["SEQUENCE_EMBEDDINGS_ALL_TO_ALL"]
    sharder = EmbeddingCollectionSharder(qcomm_codecs_registry=registry)
    assert table_of(sequences(META), [sharder])["forward_precision"] == "fp32"


class OwnBags(EmbeddingBagCollection):
    pass


class OwnSharder(EmbeddingBagCollectionSharder):
    module_type = OwnBags

    def sharding_types(self, compute_device_type):
        return ["table_wise", "row_wise"]

    def compute_kernels(self, sharding_type, compute_device_type):
        return ["fused_uvm"] if sharding_type == "row_wise" else ["customized_kernel"]


def test_a_users_sharder_says_which_modules_types_and_kernels_there_are(tmp_path):
    model = Towers({"own": OwnBags(bag_configs(), device=META), "left": sequences(META)})
    with pytest.warns(UserWarning, match=r"no sharder takes left \(EmbeddingCollection\)"):
        plan, record = planned(model, [OwnSharder()])
    assert {(s.sharding_type, s.compute_kernel) for s in plan.plan["own"].values()} == {
        ("row_wise", "fused_uvm")
    }
    assert record["dense_bytes"] == 6 * sum(p.nbytes for p in model["left"].parameters())
    batch = make_batches("bags", 0)[0]
    task = describe(model["own"], batch, tmp_path, batch_size=8, sharders=[OwnSharder()])
    assert task["tables"][0]["sharding_types"] == ["row_wise"]
    single = torch.nn.EmbeddingBag(1000, 16, mode="sum", device=META)
    assert shardings(planned(single, [EmbeddingBagSharder()])[0])["weight"] != "table_wise"


def test_modules_that_cannot_be_planned_as_they_are_sharded_are_refused():
    only_bags = [EmbeddingBagCollectionSharder()]
    for kind in "processed", "managed bags":
        assert "train it wrongly" in str(refusal(build(kind), only_bags))
    tower = EmbeddingTower(bags(), torch.nn.Identity())
    assert "an embedding tower" in str(refusal(tower, [EmbeddingTowerSharder()]))
    assert list(planned(tower)[0].plan) == ["embedding"]


def quantized(dtype, is_split):
    configs = bags(4096, 128, data_type=dtype).embedding_bag_configs()
    module = quant.EmbeddingBagCollection(
        configs, False, META, quant_state_dict_split_scale_bias=is_split
    )
    return Towers({"sparse": module})


@pytest.mark.parametrize(
    ("dtype", "kind"),
    [
        *itertools.product(
            [DataType.INT8, DataType.INT4], [None, "table_wise", "column_wise", "row_wise"]
        ),
        (DataType.FP16, None),
    ],
)
def test_torchrec_shards_a_quantized_module_as_planned(dtype, kind):
    """Unless scales and biases are split from the weights, it can only be table_wise."""
    model = quantized(dtype, is_split=kind is not None)
    arguments = only(sharding_types=kind and [kind], pooling_factors=[500])
    plan, record = planned(model, batch_size=4096, **arguments)
    assert record["inference"] and record["tables"][0]["dtype"] == dtype.value.lower()
    assert shardings(plan) == {"t": kind or "table_wise"}
    assert plan.plan["sparse"]["t"].compute_kernel == "quant"
    assert plan_to_record(plan, record)["plan"]["shards"] == record["plan"]["shards"]
    assert load_plan(run("as-export -f torchrec", record)[0], model) == plan
    sharded = _shard_modules(model, ShardingEnv.from_local(2, 0), META, plan)["sparse"]
    shapes = [spec[1:3] for call in sharded.tbes_configs() for spec in call.embedding_specs]
    boxes = [(s["rows"], s["cols"]) for s in record["plan"]["shards"]]
    assert sorted(shapes) == sorted((b - t, r - left) for (t, b), (left, r) in boxes)


def test_a_quantized_table_has_its_sharders_cache_and_is_not_split_without_its_scales(tmp_path):
    model = quantized(DataType.INT8, is_split=False)
    error = refusal(model, **only(sharding_types=["row_wise"]))
    assert "quant_state_dict_split_scale_bias" in str(error)
    cached = only(compute_kernels=["quant_uvm_caching"], cache_params=CacheParams(load_factor=0.5))
    with pytest.warns(UserWarning, match="the load_factor of t is not used"):
        sharding = planned(model, **cached)[0].plan["sparse"]["t"]
    assert (sharding.compute_kernel, sharding.cache_params.load_factor) == (
        "quant_uvm_caching",
        0.2,
    )
    task = describe(model, keyed(t=[[1]]), tmp_path, batch_size=8)
    assert task["inference"] and task["tables"][0]["sharding_types"] == ["table_wise"]


def hashed_map(rows, buckets=8):
    return HashZchManagedCollisionModule(rows, CPU, buckets)


def test_a_managed_collision_map_is_counted_at_its_real_size():
    def extra(make_map, **arguments):
        return table_of(managed(bags(2**16), make_map), **arguments)["extra_row_bytes"]

    idle = only(pooling_factors=[0])
    assert extra(sorted_map, **idle) == 32
    assert extra(partial(sorted_map, policy=LFU_EvictionPolicy()), **idle) == 24
    assert extra(hashed_map) == 8

    real = sorted_map(2**16, CPU, eviction_interval=50)
    real._init_history_buffers({"t": keyed(t=[[0]] * 1024)["t"]})
    history = sum(t.nbytes for t in (real._history_accumulator, *real._history_metadata.values()))
    assert extra(partial(sorted_map, eviction_interval=50)) == 32 + history / 2**16
    model = managed(bags(2**16), hashed_map)
    assert "8 buckets, which 3 ranks" in str(refusal(model, topology=Topology(3, "cuda")))
    assert "needs some on every rank" in str(
        refusal(managed(bags(5)), topology=Topology(4, "cuda"))
    )


@pytest.mark.parametrize(
    "make_map",
    [
        sorted_map,
        partial(sorted_map, input_hash_size=1000),
        partial(sorted_map, input_hash_size=4000, input_hash_func=lambda ids, size: ids % size),
        hashed_map,
    ],
)
def test_raw_ids_become_rows_in_the_block_that_torchrec_routes_them_to(make_map, tmp_path):
    ranks, rows, mapping = 4, 4096, make_map(4096)
    torch.manual_seed(0)
    raw = torch.cat([torch.randint(-(2**63), 2**63 - 1, (200,)), torch.randint(2000, (200,))])
    batch = keyed(t=raw.repeat(2)[:, None].tolist())
    model = managed(bags(rows), make_map)
    describe(model, batch, tmp_path, batch_size=8, optimizer="sgd", world_size=ranks)
    traced = load_file(tmp_path / "trace.safetensors")["ids.0"].long()
    assert torch.equal(traced[:400], traced[400:]) and len(traced.unique()) > 300

    rank_0 = mapping.rebuild_with_output_id_range((0, rows // ranks), [*range(0, rows + 1, 1024)])
    with fake_job(ranks):
        group = torch.distributed.group.WORLD
        route = RwSparseFeaturesDist(group, 1, [rank_0.input_size()], [rank_0.buckets()], CPU)
    route._dist = torch.nn.Identity()
    ids = mapping.preprocess({"t": batch["t"]})["t"].values()
    routed = route(KeyedJaggedTensor(["t"], ids, lengths=batch.lengths()))
    assert torch.equal(traced // (rows // ranks), routed.lengths().view(ranks, -1).argmax(0))


@dataclass(slots=True)
class Example:
    inputs: dict


def test_batches_may_be_held_by_other_objects_and_come_from_an_endless_loader():
    sparse, dense = keyed(t=[[1, 2, 3], []]), torch.zeros(2)
    served = itertools.count()
    for batches in (
        sparse,
        Batch(dense, sparse, dense),
        (dense, sparse, dense),
        [{"sparse": sparse}, Example({"towers": [sparse]})],
        (Batch(dense, sparse, dense) for _ in served),
    ):
        assert table_of(bags(), batches=batches)["features"][0]["pooling_factor"] == 1.5
    assert next(served) == 1024
    for message, batches in (
        ("batch 1 is a Tensor that holds no", [sparse, dense]),
        ("one or more", []),
        ("keys u, and none", keyed(u=[[0]])),
        ("feature t: id -4 is outside", keyed(t=[[-4]])),
    ):
        assert message in str(refusal(bags(), batches=batches))


def test_features_that_batches_lack_fall_back_on_the_constraints():
    model = bags(feature_names=["a", "b", "c"])
    batches = [keyed(a=[[0], [0]], b=[[1] * 6, []]), keyed(a=[[0] * 3, [0] * 3])]
    features = table_of(model, batches=batches, **only(pooling_factors=[9, 9, 7]))["features"]
    assert [feature["pooling_factor"] for feature in features] == [2, 3, 7]
    assert not any("batch_size" in feature for feature in features)
    assert ["id" in feature for feature in features] == [True, False, False]
    with pytest.warns(UserWarning, match="no batch has c, so"):
        planned(model, batches=batches)


def test_two_towers_each_get_their_own_feature_of_one_name():
    model = Towers({"small": bags(10), "large": bags(1000)})
    _, record = planned(model, batches=[[keyed(t=[[500, 501]]), keyed(t=[[5]])]])
    assert [table["features"][0]["pooling_factor"] for table in record["tables"]] == [1, 2]


def test_a_variable_batch_gives_each_feature_its_own_size_and_is_padded_in_the_trace(tmp_path):
    batch = make_batches("variable bags", 0)[0]
    task = describe(build("bags"), batch, tmp_path, batch_size=80)
    features = [feature for table in task["tables"] for feature in table["features"]]
    trace, longest = load_file(tmp_path / "trace.safetensors"), max(batch.stride_per_key())
    for feature, name, size in zip(features, FEATURES, batch.stride_per_key(), strict=True):
        assert (feature["batch_size"], feature["bins_batch_size"]) == (10 * size, size)
        assert feature["pooling_factor"] == len(batch[name].values()) / size
        lengths = trace[f"offsets.{feature['id']}"].long().diff().tolist()
        assert lengths == batch[name].lengths().tolist() + [0] * (longest - size)


def test_skewed_batches_size_the_caches_of_a_model_that_exceeds_the_devices():
    torch.manual_seed(0)
    ids = (2**22 * torch.rand(2**15) ** 12).long()
    batch = KeyedJaggedTensor(["t"], ids, lengths=torch.full((2**11,), 16))
    topology = Topology(2, "cuda", hbm_cap=GIB // 4)
    plan, record = planned(bags(2**22), topology=topology, batches=batch)
    assert plan.plan[""]["t"].compute_kernel == "fused_uvm_caching"
    shard = record["plan"]["shards"][0]
    assert shard["miss_rate"] < 1 - shard["cache_load_factor"] - 0.1
