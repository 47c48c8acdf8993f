"""as-run against the same models in PyTorch, from the same weights and batches."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
from models import Criteo, Dlrm, Ncf, auc, load_batch, log_loss, train_dlrm
from safetensors.torch import load_file, save_file

STEPS = 20
TABLES = [
    {"rows": 300, "dim": 8, "pooling_factor": 3, "pooling": "mean"},
    {"rows": 41, "dim": 12, "pooling_factor": 2},
    {"rows": 90, "dim": 6, "pooling_factor": 4, "weighted": True},
    {"rows": 64, "dim": 4, "features": [{"pooling_factor": 1}, {"pooling_factor": 0.5}]},
]
DLRM = "--model dlrm --bottom-mlp 32,16 --top-mlp 24,8 --plan plan"
NCF = "--model ncf --factors 8 --layers 32,16,8 --dropout 0"
CRITEO = Path(os.environ.get("AS_SHARED", "../shared")).resolve() / "datasets" / "criteo"
LOCAL = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    torch.set_num_threads(1)  # more only spin on models this small


def attempt(options, *more, ranks=1):
    launcher = ["mpirun", "--oversubscribe", "-np", str(ranks)] if ranks > 1 else []
    command = [*launcher, "as-run", "--backend", "cpu", *options.split(), *more]
    return subprocess.run(
        command, capture_output=True, text=True, check=False, env=os.environ | LOCAL, timeout=120
    )


def run(options, *more, ranks=1):
    result = attempt(options, *more, ranks=ranks)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def dlrm(splits=1):
    """Writes a plan with a column shard of every table on each rank, and returns the model."""
    shards = [
        {"table": t, "device": p, "rows": [0, table["rows"]], "cols": [p * width, (p + 1) * width]}
        for t, table in enumerate(TABLES)
        for width in [table["dim"] // splits]
        for p in range(splits)
    ]
    plan = {"tables": TABLES, "plan": {"ndevices": splits, "shards": shards}}
    Path("plan").write_text(json.dumps(plan))
    return Dlrm(TABLES, (32, 16), (24, 8))


def ncf():
    tables = run(f"{NCF} --describe")[0]["tables"]
    return Ncf(tables[0]["rows"], tables[1]["rows"], 8, (32, 16, 8))


def ours(model, options, ranks=1):
    """Trains with as-run from the model's weights, and returns the record of each iteration."""
    torch.save(model.state_dict(), "first.pth")
    common = f"--train-iters {STEPS} --global-batch-size 128 --log-interval 1 --save saved"
    records = run(
        f"{options} {common} --load_checkpoint_path first.pth --save-batches batches", ranks=ranks
    )
    return [record for record in records if record["event"] == "train"]


def replay(model, records, update, ranks=1, clip=0.0):
    for record in records:
        model.zero_grad()
        parts = [load_batch(Path("batches"), record["iteration"], 0, r) for r in range(ranks)]
        loss = sum(log_loss(model, part) for part in parts) / ranks
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), clip or torch.inf)
        assert record["loss"] == pytest.approx(loss.item(), abs=1e-5)
        assert record["grad_norm"] == pytest.approx(norm.item(), rel=1e-3)
        with torch.no_grad():
            update(record["lr"])
    assert len(records) == STEPS
    assert records[-1]["loss"] < records[0]["loss"] - 0.01


def assert_same_weights(model):
    (path,) = Path("saved").glob(f"*/{STEPS}/rank_00.safetensors")
    saved = {name: tensor for name, tensor in load_file(path).items() if "/" not in name}
    torch.testing.assert_close(saved, dict(model.state_dict()), atol=2e-4, rtol=0)


def stepper(optimizer, lazy=()):
    """The weights in `lazy`, and their moments, stay as they are where their gradient is 0."""

    def update(lr):
        for group in optimizer.param_groups:
            group["lr"] = lr * group.get("share", 1)
        before = [(p.clone(), {k: v.clone() for k, v in optimizer.state[p].items()}) for p in lazy]
        optimizer.step()
        for p, (weights, state) in zip(lazy, before, strict=True):
            p.copy_(torch.where(p.grad == 0, weights, p))
            for key in state.keys() - {"step"}:
                moment = optimizer.state[p][key]
                moment.copy_(torch.where(p.grad == 0, state[key], moment))

    return update


def groups(model, decay, table_share=1):
    return [
        {
            "params": [p],
            "weight_decay": 0 if name.endswith("bias") else decay,
            "share": table_share if "emb" in name else 1,
        }
        for name, p in model.named_parameters()
    ]


def test_ncf_with_its_own_defaults():
    model = ncf()
    records = ours(model, NCF)
    replay(model, records, stepper(torch.optim.Adam(model.parameters(), betas=(0.25, 0.5))))


def test_ncf_with_decay_clipping_and_a_schedule():
    model = ncf()
    options = "--betas 0.9,0.95 --weight-decay 0.5 --clip-grad 0.05 --lr-decay-style cosine"
    records = ours(model, f"{NCF} {options} --warmup 0.2 --lr 0.01 --table-lr 0.03")
    adam = torch.optim.AdamW(groups(model, 0.5, 3), betas=(0.9, 0.95))
    replay(model, records, stepper(adam), clip=0.05)
    assert_same_weights(model)


def test_dlrm_with_the_general_defaults():
    model = dlrm()
    records = ours(model, f"{DLRM} --lr 0.01")
    adam = torch.optim.AdamW(groups(model, 0.01))
    replay(model, records, stepper(adam, list(model.emb_l.parameters())), clip=0.1)
    assert_same_weights(model)


def test_dlrm_with_sgd():
    model = dlrm()
    records = ours(model, f"{DLRM} --optimizer sgd --lr 0.5 --weight-decay 0 --clip-grad 0")
    replay(model, records, stepper(torch.optim.SGD(model.parameters())))
    assert_same_weights(model)


def test_dlrm_with_adagrad_on_column_shards():
    model = dlrm(2)
    options = "--optimizer adagrad --lr 0.02 --weight-decay 0 --clip-grad 0 --zero-stage 2"
    records = ours(model, f"{DLRM} {options}", 2)
    replay(model, records, stepper(torch.optim.Adagrad(model.parameters(), eps=1e-8)), 2)


@pytest.mark.parametrize("splits", [1, 2])
def test_each_column_shard_has_its_own_adagrad_sums(splits):
    model = dlrm(splits)
    options = "--optimizer rowwise_adagrad --lr 0.02 --weight-decay 0 --clip-grad 0 --zero-stage 2"
    records = ours(model, f"{DLRM} {options}", splits)
    layers = [*model.bot_l.parameters(), *model.top_l.parameters()]
    update_layers = stepper(torch.optim.Adagrad(layers, eps=1e-8))
    sums = {table: torch.zeros(len(table), splits, 1) for table in model.emb_l.parameters()}

    def update(lr):
        update_layers(lr)
        for table, total in sums.items():
            gradient = table.grad.view(len(table), splits, -1)
            total += gradient.square().mean(2, keepdim=True)
            table -= lr * (gradient / (total.sqrt() + 1e-8)).flatten(1)

    replay(model, records, update, splits)


def test_state_dicts_as_people_save_them():
    weights = {name: tensor.bfloat16().float() for name, tensor in ncf().state_dict().items()}
    forms = {
        "wrapped": {"epoch": 3, "state_dict": {f"module.{k}": v for k, v in weights.items()}},
        "bfloat16": {name: tensor.bfloat16() for name, tensor in weights.items()},
        "double": {name: tensor.double() for name, tensor in weights.items()},
        "strided": {name: tensor.t().contiguous().t() for name, tensor in weights.items()},
        "parameters": {name: torch.nn.Parameter(tensor) for name, tensor in weights.items()},
    }
    for name, form in forms.items():
        torch.save(form, name)
    torch.save(weights, "legacy", _use_new_zipfile_serialization=False)
    save_file(forms["bfloat16"], "safe")
    infer = f"{NCF} --mode inference --load_checkpoint_path"
    losses = {run(infer, name)[-1]["loss"] for name in [*forms, "legacy", "safe"]}
    assert len(losses) == 1

    torch.save([1, 2], "list")
    assert "list: it holds no state dict" in attempt(infer, "list").stderr
    torch.save(weights | {"final.bias": torch.ones(1, dtype=torch.int64)}, "integers")
    assert "final.bias is not a matrix of real numbers" in attempt(infer, "integers").stderr


@pytest.mark.skipif(not CRITEO.exists(), reason="no datasets/criteo under $AS_SHARED")
def test_dlrm_reaches_the_same_auc_on_criteo():
    train = Criteo.read(CRITEO / "train.csv.gz")
    valid = Criteo.read(CRITEO / "dev.csv.gz", train.vocabularies).batch()
    model = Dlrm(train.tables(16), sparse=True)
    torch.save(model.state_dict(), "first.pth")
    end = run(
        "--model dlrm -e 1 -b 64 --lr 0.001 --warmup 0 --lr-decay-style constant --weight-decay 0 "
        "--clip-grad 0 --load_checkpoint_path first.pth --save-batches batches",
        *("--data", CRITEO / "train.csv.gz", "--valid-data", CRITEO / "dev.csv.gz"),
    )[-1]
    train_dlrm(model, [load_batch(Path("batches"), i + 1) for i in range(end["iteration"])], 0.001)
    assert end["auc"] > 0.65
    assert end["auc"] == pytest.approx(auc(model(valid).detach(), valid["labels"]), abs=0.01)
