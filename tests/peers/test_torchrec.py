"""The round trip with TorchRec, and as-measure-fbgemm."""

import copy
import json
from pathlib import Path

import pytest
import torch
from autoshard_torch import describe, load_plan, plan_to_record
from records import export, lay_out, run
from round_trip import BATCH, Model, attach, make_batch
from torchrec import DataType, EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed.sharding_plan import calculate_shard_sizes_and_offsets
from torchrec_peer import plan_with_torchrec


@pytest.fixture
def task(tmp_path):
    batches = [make_batch(0), make_batch(1)]
    return describe(attach(Model("meta")), batches, tmp_path / "my task", batch_size=2 * BATCH)


def test_a_model_and_its_batches_become_a_task_with_a_trace(task):
    assert json.loads((Path(task["data_dir"]) / "task.jsonl").read_text()) == task
    ads, users, *_ = task["tables"]
    assert (task["batch_size"], task["bins_batch_size"]) == (2 * BATCH, 2 * BATCH)
    assert (ads["dtype"], ads["optimizer"], users["pooling"]) == ("fp32", "sgd", "mean")
    for feature in ads["features"]:
        ids = torch.cat([make_batch(seed)[feature["name"]].values() for seed in (0, 1)])
        assert feature["pooling_factor"] == len(ids) / (2 * BATCH)
        counts = ids.unique(return_counts=True)[1]
        assert feature["bins"][0] == pytest.approx((counts == 1).double().mean().item())
    [timed] = run("as-measure --rounds 2 --indices trace", *run("as-plan -d 2", task))
    assert timed["measured"]["indices"] == "trace"


def test_batches_that_do_not_match_the_model_are_refused_by_name(tmp_path):
    batch = make_batch(0)
    batch.values()[-1] = 7
    with pytest.raises(ValueError, match="table days, feature day: id 7 is outside its 7 rows"):
        describe(Model("meta"), batch, tmp_path, batch_size=8, optimizer="sgd")
    short = KeyedJaggedTensor.from_lengths_sync(["clicked"], torch.tensor([1]), torch.tensor([1]))
    with pytest.raises(ValueError, match="feature seen: no batch has such a key"):
        describe(Model("meta"), [short], tmp_path, batch_size=8, optimizer="sgd")
    with pytest.raises(ValueError, match="optimizer is 'adam', but TorchRec will run"):
        describe(attach(Model("meta")), make_batch(0), tmp_path, batch_size=8, optimizer="adam")
    assert not list(tmp_path.iterdir())


def test_neither_the_optimizer_nor_the_global_batch_is_guessed(tmp_path):
    with pytest.raises(ValueError, match="table ads has no optimizer attached"):
        describe(Model("meta"), make_batch(0), tmp_path, batch_size=8)
    with pytest.raises(ValueError, match="give batch_size"):
        describe(attach(Model("meta")), make_batch(0), tmp_path)
    with pytest.raises(ValueError, match="table ads: its optimizer is RMSprop"):
        describe(attach(Model("meta"), torch.optim.RMSprop), make_batch(0), tmp_path, batch_size=8)
    assert not list(tmp_path.iterdir())


def test_the_dense_layers_are_counted_as_torchrec_reserves_them(tmp_path):
    model = Model("meta")
    model.top = torch.nn.Linear(10, 3, device="meta")
    model.register_buffer("scale", torch.empty(5, dtype=torch.float16))
    task = describe(model, make_batch(0), tmp_path, batch_size=8, optimizer="adam")
    assert task["dense_bytes"] == 6 * 33 * 4 + 5 * 2
    model.late = torch.nn.LazyLinear(4)
    with pytest.warns(UserWarning, match="not counted: late.weight, late.bias"):
        describe(model, make_batch(0), tmp_path, batch_size=8, optimizer="adam")


@pytest.mark.parametrize("rows", [1, 5, 8, 1001, 4096])
@pytest.mark.parametrize("kind", ["row_wise", "table_row_wise", "grid_shard"])
def test_row_wise_types_have_torchrecs_own_shard_metadata(kind, rows):
    task = {
        "batch_size": 64,
        "optimizer": "sgd",
        "tables": [{"name": "t", "rows": rows, "dim": 64, "pooling_factor": 9}],
    }
    plan = run("as-export --format torchrec", lay_out(task, 8, 4, [kind]))[0]
    model = EmbeddingBagCollection(
        [EmbeddingBagConfig(rows, 64, "t", DataType.FP16)], device=torch.device("meta")
    )
    sharding = load_plan(plan, model, optimizer="sgd").plan[""]["t"]
    shards = sharding.sharding_spec.shards
    sizes, offsets = calculate_shard_sizes_and_offsets(
        model.embedding_bags["t"].weight, 8, 4, kind, col_wise_shard_dim=32
    )
    assert sharding.sharding_type == kind
    assert [shard.shard_sizes for shard in shards] == sizes
    assert [shard.shard_offsets for shard in shards] == offsets
    assert [str(shard.placement) for shard in shards] == [
        f"rank:{r}/cuda:{r % 4}" for r in sharding.ranks
    ]
    assert [rank % 4 for rank in sharding.ranks] == [i % 4 for i in range(len(shards))]


def test_a_plan_that_does_not_match_the_model_is_refused_by_name(task, tmp_path):
    good, model = export(task, "-d 2 --limit ads=row_wise"), attach(Model("meta"))
    edits = {
        "table ads: a shard is missing": lambda t: (
            t["ads"]["shards"].pop(),
            t["ads"]["ranks"].pop(),
        ),
        "table ads: two shards overlap": lambda t: t["ads"]["shards"][1].update(
            shard_offsets=[9, 0]
        ),
        "table days is in the model, but not in the plan": lambda t: t.pop("days"),
        "table ads: TorchRec cannot run these": lambda t: t["ads"].update(
            sharding_type="table_wise"
        ),
        "table ads: its plan is damaged": lambda t: t["ads"].pop("shards"),
        "table users is 90 x 16, but was planned as 91": lambda t: t["users"].update(
            num_embeddings=91
        ),
    }
    for message, edit in edits.items():
        plan = copy.deepcopy(good)
        edit(plan["tables"])
        with pytest.raises(ValueError, match=message):
            load_plan(plan, model)
    (tmp_path / "wide").write_text(json.dumps(good), encoding="utf-16")
    assert len(load_plan(tmp_path / "wide", model).plan["sparse"]) == 4
    (tmp_path / "two").write_text(2 * (json.dumps(good) + "\n"))
    with pytest.raises(ValueError, match="more than one plan"):
        load_plan(tmp_path / "two", model)


def test_torchrecs_own_plan_is_measured_like_ours():
    tables = [{"rows": 10**k, "dim": 16 * k, "pooling_factor": k * k} for k in range(1, 6)]
    [ours] = run(
        "as-plan -d 4 --devices-per-host 2 -m 8MB --memory-rule weights",
        {"batch_size": 64, "tables": tables},
    )
    theirs = plan_with_torchrec(ours)
    assert theirs["plan"]["topology"] == ours["plan"]["topology"]
    timed = run("as-measure --rounds 2", ours, theirs)
    assert timed[0]["measured"]["group"] == timed[1]["measured"]["group"]
    assert theirs["plan"]["memory"]["rule"] == "weights"
    del theirs["plan"]["capacity_bytes"]
    assert run("as-export --format torchrec --optimizer sgd", theirs)[0]["world_size"] == 4


def test_our_plan_comes_back_from_torchrec_unchanged(task):
    [ours] = run("as-plan -d 4 --limit ads=row_wise,days=data_parallel", task)
    with pytest.warns(UserWarning, match="replicated"):
        plan = load_plan(run("as-export --format torchrec", ours)[0], attach(Model("meta")))
    back = plan_to_record(plan, ours)
    assert run("as-export --format torchrec", back) == run("as-export --format torchrec", ours)


def test_fbgemm_stands_in_for_our_kernels_and_writes_the_same_records(task):
    task["tables"][0]["weighted"] = True
    task["tables"][1]["optimizer"] = "rowwise_adagrad"
    kinds = ("table_wise", "column_wise", "row_wise", "data_parallel")
    plans = [run(f"as-plan -d 2 --sharding {kind}", task)[0] for kind in kinds]
    odd = {"tables": [{"rows": 9, "dim": 3, "pooling_factor": 1}], "batch_size": 4}
    *theirs, failed = run("as-measure-fbgemm -r 2", *plans, *run("as-plan", odd), status=1)
    ours = run("as-measure -r 2", *plans)
    for a, b in zip(theirs, ours, strict=True):
        assert a["measured"].keys() == b["measured"].keys()
        assert a["measured"]["backend"] == "fbgemm" and a["measured"]["max_ms"] > 0
        assert a | {"measured": None} == b | {"measured": None}
    assert "FBGEMM" in failed["error"]["message"]
