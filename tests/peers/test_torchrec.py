"""The round trip with TorchRec, and as-measure-fbgemm."""

import copy
import json
import subprocess
from pathlib import Path

import pytest
import torch
from autoshard_torch import describe, load_plan, plan_to_record
from ranks import run_ranks
from round_trip import BATCH, RANKS, Model, make_batch
from torchrec import DataType, EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed.sharding_plan import calculate_shard_sizes_and_offsets
from torchrec_peer import plan_with_torchrec


def run(command, *records, status=0):
    lines = "".join(json.dumps(record) + "\n" for record in records)
    done = subprocess.run(command.split(), input=lines, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def export(task, options, device="cuda"):
    return run(f"as-export --format torchrec --device {device}", *run(f"as-plan {options}", task))[
        0
    ]


@pytest.fixture
def task(tmp_path):
    return describe(Model("meta"), [make_batch(0), make_batch(1)], tmp_path / "my task")


def test_a_model_and_its_batches_become_a_task_with_a_trace(task):
    assert json.loads((Path(task["data_dir"]) / "task.jsonl").read_text()) == task
    ads, users, _ = task["tables"]
    assert (task["batch_size"], ads["dtype"], users["pooling"]) == (2 * BATCH, "fp32", "mean")
    for feature in ads["features"]:
        ids = torch.cat([make_batch(seed)[feature["name"]].values() for seed in (0, 1)])
        assert feature["pooling_factor"] == len(ids) / (2 * BATCH)
        counts = ids.unique(return_counts=True)[1]
        assert feature["bins"][0] == pytest.approx((counts == 1).double().mean().item())
    [timed] = run("as-measure --rounds 2 --indices trace", *run("as-plan -d 2", task))
    assert timed["measured"]["indices"] == "trace"


def test_batches_that_do_not_suit_the_model_are_refused_by_name(tmp_path):
    batch = make_batch(0)
    batch.values()[-1] = 7
    with pytest.raises(ValueError, match="table days, feature day: id 7 is outside its 7 rows"):
        describe(Model("meta"), batch, tmp_path)
    short = KeyedJaggedTensor.from_lengths_sync(["clicked"], torch.tensor([1]), torch.tensor([1]))
    with pytest.raises(ValueError, match="feature seen: batch 0 has no such key"):
        describe(Model("meta"), [short], tmp_path)
    assert not list(tmp_path.iterdir())


def test_two_ranks_train_with_our_plans_as_the_unsharded_model_does(task, tmp_path):
    cases = {
        "table_wise": "--sharding table_wise",
        "column_wise": "--sharding column_wise -m 45kB",
        "data_parallel": "--sharding data_parallel",
        "mixed": "--limit ads=column_wise,days=data_parallel --pin users=1 -m 70kB",
    }
    task["batch_size"] = 4  # so that the caps above bind on weights
    for name, options in cases.items():
        plan = export(task, f"-d {RANKS} {options}", "cpu")
        kinds = {table["sharding_type"] for table in plan["tables"].values()}
        assert kinds == {name} or len(kinds) == 3
        assert name != "column_wise" or len(plan["tables"]["ads"]["shards"]) == 2
        (tmp_path / name).write_text(json.dumps(plan))
    script, paths = Path(__file__).with_name("round_trip.py"), [tmp_path / name for name in cases]
    run_ranks(RANKS, script, tmp_path / "store", *paths)


@pytest.mark.parametrize("rows", [1, 5, 8, 1001, 4096])
@pytest.mark.parametrize("kind", ["row_wise", "table_row_wise", "grid_shard"])
def test_row_forms_have_torchrecs_own_shard_metadata(kind, rows):
    task = {
        "batch_size": 64,
        "tables": [{"name": "t", "rows": rows, "dim": 64, "pooling_factor": 9}],
    }
    cap = -(-rows // 4) * (32 if kind == "grid_shard" else 64) * 2
    plan = export(task, f"-d 8 --devices-per-host 4 --sharding {kind} -m {cap}B")
    model = EmbeddingBagCollection(
        [EmbeddingBagConfig(rows, 64, "t", DataType.FP16)], device=torch.device("meta")
    )
    sharding = load_plan(plan, model).plan[""]["t"]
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


def test_a_plan_that_does_not_suit_the_model_is_refused_by_name(task, tmp_path):
    good, model = export(task, "-d 2 --sharding row_wise"), Model("meta")
    edits = {
        "table ads: a shard is missing": lambda t: (
            t["ads"]["shards"].pop(),
            t["ads"]["ranks"].pop(),
        ),
        "table ads: two shards overlap": lambda t: t["ads"]["shards"][1].update(
            shard_offsets=[9, 0]
        ),
        "table days is in the model, but not in the plan": lambda t: t.pop("days"),
        "table days is 7 x 8 fp32, but was planned as 7 x 8 fp16": lambda t: t["days"].update(
            dtype="fp16"
        ),
        "table ads: TorchRec cannot run these": lambda t: t["ads"].update(
            sharding_type="table_wise"
        ),
        "table ads: its plan is damaged": lambda t: t["ads"].pop("shards"),
        "table users is 90 x 16 fp32, but was planned as 91": lambda t: t["users"].update(
            num_embeddings=91
        ),
    }
    for message, edit in edits.items():
        plan = copy.deepcopy(good)
        edit(plan["tables"])
        with pytest.raises(ValueError, match=message):
            load_plan(plan, model)
    (tmp_path / "wide").write_text(json.dumps(good), encoding="utf-16")
    assert len(load_plan(tmp_path / "wide", model).plan["sparse"]) == 3
    (tmp_path / "two").write_text(2 * (json.dumps(good) + "\n"))
    with pytest.raises(ValueError, match="more than one plan"):
        load_plan(tmp_path / "two", model)


def test_torchrecs_own_plan_is_judged_like_ours():
    tables = [{"rows": 10**k, "dim": 16 * k, "pooling_factor": k * k} for k in range(1, 6)]
    [ours] = run("as-plan -d 4 --devices-per-host 2 -m 8MB", {"batch_size": 64, "tables": tables})
    theirs = plan_with_torchrec(ours)
    assert theirs["plan"]["topology"] == ours["plan"]["topology"]
    timed = run("as-measure --rounds 2", ours, theirs)
    assert timed[0]["measured"]["group"] == timed[1]["measured"]["group"]
    assert run("as-export --format torchrec", theirs)[0]["world_size"] == 4


def test_our_plan_comes_back_from_torchrec_unchanged(task):
    [ours] = run("as-plan -d 4 --limit ads=row_wise,days=data_parallel", task)
    plan = load_plan(run("as-export --format torchrec", ours)[0], Model("meta"))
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
