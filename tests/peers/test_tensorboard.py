"""as-run's event files against TensorBoard's own reader."""

import json
import subprocess

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

TRAIN = "as-run --model ncf --factors 4 --layers 8,4 --batch-size 64 --train-iters 8"
FIELDS = {
    "Train/lr": ("train", "lr"),
    "Train/train_loss": ("train", "loss"),
    "Train/valid_loss": ("eval", "valid_loss"),
    "Train/valid_ppl": ("eval", "valid_ppl"),
    "Train/hr10": ("eval", "hr10"),
    "Train/ndcg10": ("eval", "ndcg10"),
}


def train(folder, *options):
    command = [*TRAIN.split(), "--log-interval", "2", "--summary-dir", folder]
    command += ["--experiment-name", "x", "--save", folder / "saved", "--save-interval", "4"]
    result = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def resume(folder, name, iteration):
    (folder / "saved" / name / "latest").write_text(f"{iteration}\n")
    return train(folder, "--load", folder / "saved" / name)


def scalars(folder, name):
    reader = EventAccumulator(str(folder / "runs" / name), size_guidance={"tensors": 0}).Reload()
    return {tag: reader.Tensors(tag) for tag in reader.Tags()["tensors"]}


def assert_shows(events, records):
    assert set(events) >= {*FIELDS, "Train/elapsed_time"}
    assert [event.step for event in events["Train/elapsed_time"]] == [2, 4, 6, 8]
    for tag, (kind, field) in FIELDS.items():
        expected = [record for record in records if record["event"] == kind]
        assert [event.step for event in events[tag]] == [record["iteration"] for record in expected]
        values = [make_ndarray(event.tensor_proto).item() for event in events[tag]]
        assert values == pytest.approx([record[field] for record in expected], rel=1e-5)


def test_scalars_equal_the_records(tmp_path):
    records = train(tmp_path)
    assert_shows(scalars(tmp_path, records[0]["name"]), records)


@pytest.mark.parametrize("lost_bytes", [0, 7], ids=["finished", "killed-while-writing"])
def test_a_resumed_run_replaces_what_followed_its_checkpoint(tmp_path, lost_bytes):
    first = train(tmp_path)
    name = first[0]["name"]
    before = scalars(tmp_path, name)["Train/train_loss"]
    (file,) = (tmp_path / "runs" / name).glob("events.out.tfevents.*")
    file.write_bytes(file.read_bytes()[: file.stat().st_size - lost_bytes])

    second = resume(tmp_path, name, 4)
    after = scalars(tmp_path, name)
    assert_shows(after, [record for record in first if record.get("iteration", 0) <= 4] + second)
    kept = [event in before for event in after["Train/train_loss"]]
    assert kept == [True, True, False, False]
