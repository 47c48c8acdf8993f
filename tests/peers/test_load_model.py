"""autoshard_torch.load_model against the scores of as-run --predictions."""

import csv
import importlib
import json
import pickle
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from autoshard_torch import load_model
from models import load_batch
from test_trainer import DLRM, dlrm, in_empty_folder, run

__all__ = ["in_empty_folder"]

STORED = Path(__file__).parents[1] / "data" / "stored"
TRAIN = "--train-iters 12 --global-batch-size 48 --lr 0.05 --dropout 0.2 --save saved"


def read(path, **options):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file, **options))


def write(path, rows):
    with Path(path).open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def assert_same_scores(checkpoint, path, rows):
    run("--mode inference --predictions scores.csv", "--load", checkpoint, "--data", path)
    expected = torch.tensor([float(row["score"]) for row in read("scores.csv")])
    model, mapping = load_model(checkpoint)
    torch.testing.assert_close(model(*mapping(rows)), expected, atol=1e-5, rtol=0)
    assert expected.std() > 1e-3
    return model, mapping


def clicks(count, values):
    draw = random.Random(count)
    return [
        {
            "label": draw.randrange(2),
            "price": draw.choice(["", "NA", -3, 0.25, 1e6, draw.randrange(99)]),
            "user": draw.randrange(values),
            "seen": "|".join(f"é{draw.randrange(values)}" for _ in range(draw.randrange(4))),
            "shown": f"é{draw.randrange(values)}",
            "city": draw.choice(["", f"c{draw.randrange(values)}"]),
        }
        for _ in range(count)
    ]


def write_plan(tables, ranks):
    """Shards the first table by rows and the second by columns, and replicates the others."""

    def part(size, rank, is_split):
        return [size * rank // ranks, size * (rank + 1) // ranks] if is_split else [0, size]

    shards = [
        {
            "table": t,
            "device": r,
            "rows": part(table["rows"], r, t == 0),
            "cols": part(table["dim"], r, t == 1),
        }
        for t, table in enumerate(tables)
        for r in range(ranks)
    ]
    sharding = ["row_wise", "column_wise"] + ["data_parallel"] * (len(tables) - 2)
    plan = {"ndevices": ranks, "sharding": sharding, "shards": shards}
    Path("plan").write_text(json.dumps({"tables": tables, "plan": plan}))


@pytest.mark.parametrize(
    "options",
    ["--zero-stage 3 --bf16 --dense-columns price", "--zero-stage 1 --dense-columns none"],
)
def test_dlrm_from_shards(options):
    features = [{"name": name, "pooling_factor": 1} for name in ("shown", "seen")]
    tables = [
        {"name": "items", "rows": 40, "dim": 4, "pooling": "mean", "features": features},
        {"name": "user", "rows": 7, "dim": 8, "pooling_factor": 1, "weighted": True},  # hashed
        {"name": "city", "rows": 30, "dim": 6, "pooling_factor": 1},
    ]
    write_plan(tables, 2)
    write("train.csv", clicks(300, 20))
    write("test.csv", clicks(77, 25))
    log = "--data train.csv --columns user,seen,shown,city --plan plan"
    run(f"--model dlrm --bottom-mlp 8 --top-mlp 16,8 {log} {TRAIN} {options}", ranks=2)
    assert_same_scores(*Path("saved").iterdir(), "test.csv", read("test.csv"))


def test_ncf_from_shards_in_another_order():
    draw = random.Random(0)
    rated = [(f"u{u}", i) for u in range(9) for i in draw.sample(range(100, 140), 22)]
    write("train.csv", [{"user": u, "item": i, "time": 1} for u, i in rated])
    names = ["mlp_item_embed", "mf_user_embed", "mf_item_embed", "mlp_user_embed"]
    write_plan([{"name": n, "rows": 50, "dim": 8, "pooling_factor": 1} for n in names], 2)
    ncf = "--model ncf --factors 8 --layers 16,8,4 --data train.csv --plan plan"
    run(f"{ncf} {TRAIN} --zero-stage 2 --fp16", ranks=2)
    pairs = [{"user": f"u{u}", "item": i} for u in range(11) for i in range(97, 110)]
    write("pairs.csv", pairs)
    (saved,) = Path("saved").iterdir()
    model, mapping = assert_same_scores(saved, "pairs.csv", pairs)
    assert mapping.users == [f"u{u}" for u in range(9)]
    assert mapping.items == list(dict.fromkeys(str(i) for _, i in rated))

    run("--mode inference --top-k 3 --predictions top.csv", "--load", saved)
    scores = model(torch.arange(9)[:, None], torch.arange(len(mapping.items))).detach()
    scores[mapping({"user": [u for u, _ in rated], "item": [i for _, i in rated]})] = 0
    best = [mapping.items[i] for i in scores.topk(3).indices.flatten()]
    assert [row["item"] for row in read("top.csv")] == best


def test_respelled_values_keep_their_scores():
    clean = [row | {"seen": row["seen"].replace("|", "^")} for row in clicks(200, 20)]
    write("train.csv", clean)
    run(f"--model dlrm --top-mlp 16,8 --data train.csv --columns user,seen {TRAIN}")
    (saved,) = Path("saved").iterdir()
    floats = [row | {"user": f"{row['user']}.0"} for row in clean]
    _, mapping = assert_same_scores(saved, "train.csv", floats)
    lists = [row | {"user": f"{row['user']:04}", "seen": row["seen"].split("^")} for row in clean]
    torch.testing.assert_close(mapping(lists), mapping(clean))
    torch.testing.assert_close(*(mapping([{"user": u, "seen": ""}]) for u in ("3^4", [3, 4])))
    with pytest.raises(ValueError, match='row 0: "3 4" in column user may be one value'):
        mapping([{"user": "3 4", "seen": ""}])

    _, ratings = load_model(STORED / "ncf")
    users, items = ratings({"user": ["1", "1.0", "001"], "item": ["10", "010", "10.0"]})
    assert (users.tolist(), items.tolist()) == ([0, 0, 0], [1, 1, 1])


def test_a_synthetic_run_has_the_weights_but_no_mapping():
    peer = dlrm()
    run(f"{DLRM} {TRAIN} --save-batches batches")
    model, mapping = load_model(next(Path("saved").glob("*/12")))
    assert mapping is None
    peer.load_state_dict(model.state_dict())
    batch = load_batch(Path("batches"), 1)
    bags = [[batch.get(f"{k}.{f}") for f in range(5)] for k in ("offsets", "ids", "id_weights")]
    torch.testing.assert_close(model.logits(batch["dense"], *bags), peer(batch))


def test_stored_checkpoints():
    assert_same_scores(STORED / "dlrm", STORED / "clicks.csv", read(STORED / "clicks.csv"))
    ratings = read(STORED / "ratings.tsv", fieldnames=["user", "item"], delimiter="\t")
    _, mapping = assert_same_scores(STORED / "ncf", STORED / "ratings.tsv", ratings)
    with pytest.raises(ValueError, match="does not record the ids"):
        len(mapping.items)


def test_python_values_map_as_their_text_does():
    _, mapping = load_model(STORED / "dlrm")
    assert (mapping.dense_columns, mapping.columns) == (["age"], ["user", "item"])
    text = {"age": ["20", "", "-0.5"], "user": ["u1", "", "?"], "item": ["i0|i3", "", "i2"]}
    expected = mapping(text)
    torch.testing.assert_close(expected[0][:, 0], torch.tensor([21, 1, 1 / 1.5]).log())
    assert [offsets.tolist() for offsets in expected[1]] == [[0, 1, 1, 2], [0, 2, 2, 3]]
    values = {
        "age": np.array([20, np.nan, -0.5]),
        "user": [b"u1", None, 7],
        "item": [np.array(["i0", "i3"]), [], ("i2",)],
    }
    rows = (dict(zip(text, row, strict=True)) for row in zip(*text.values(), strict=True))
    for same in mapping(values), mapping(rows), pickle.loads(pickle.dumps(mapping))(text):
        torch.testing.assert_close(same, expected)

    _, ratings = load_model(STORED / "ncf")
    users, items = ratings({"user": torch.tensor([1.0, 99]), "item": [" 10", None]})
    assert (users.tolist(), items.tolist()) == ([0, -1], [1, -1])
    for change, words in [
        ({"age": [1, "old", 2]}, 'row 1: a dense input: age is "old"'),
        ({"age": [1]}, "differ in length"),
        ({"user": ["a\0", "", ""]}, "NUL"),
    ]:
        with pytest.raises(ValueError, match=words):
            mapping(text | change)
    with pytest.raises(ValueError, match="no column 'age'"):
        mapping({"user": [], "item": []})
    with pytest.raises(TypeError, match="column age is one value"):
        mapping({"age": "20", "user": "u1", "item": "i0"})


@pytest.mark.filterwarnings("ignore:`torch.jit")
@pytest.mark.parametrize("name", ["dlrm", "ncf"])
def test_the_module_is_plain_pytorch(name):
    model, mapping = load_model(STORED / name)
    inputs = mapping({"age": [20, 3], "user": ["1", "u1"], "item": ["9", "i1"]})
    for copy in pickle.loads(pickle.dumps(model)), torch.jit.script(model):
        torch.testing.assert_close(copy(*inputs), model(*inputs))
    assert model(*mapping([])).shape == (0,)
    model.train()(*inputs).sum().backward()
    assert all(p.grad is not None for p in model.parameters())


def test_a_damaged_checkpoint_is_named():
    with pytest.raises(ValueError, match="nowhere is not a folder"):
        load_model("nowhere")
    shutil.copytree(STORED / "dlrm", "run")
    Path("run/log_mapping.safetensors").unlink()
    with pytest.raises(ValueError, match=r"log_mapping\.safetensors: cannot open"):
        load_model("run")
    shutil.copy(STORED / "ncf/2/rank_00.safetensors", "run/2")
    with pytest.raises(ValueError, match=r"run/2: it lacks emb_l\.0\.weight"):
        load_model("run")


def test_it_needs_neither_torchrec_nor_a_process_group(monkeypatch):
    for name in list(sys.modules):
        if name.startswith(("autoshard_torch", "torchrec", "fbgemm_gpu")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "torchrec", None)
    monkeypatch.setitem(sys.modules, "fbgemm_gpu", None)
    monkeypatch.delattr(torch.distributed, "init_process_group")
    model, mapping = importlib.import_module("autoshard_torch").load_model(STORED / "ncf")
    assert 0 < model(*mapping([{"user": 1, "item": 9}])) < 1
