"""as-run --wandb, through the command that it prints, to wandb's own reader. All is offline."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

STORED = Path(__file__).resolve().parent.parent / "data/stored"
TRAIN = "as-run --model ncf --factors 4 --layers 8,4 --batch-size 64 --wandb --wandb-project-name p"
OFFLINE = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
FIELDS = {
    "train": {"Train/lr": "lr", "Train/train_loss": "loss"},
    "eval": {"Train/valid_loss": "valid_loss", "Train/hr10": "hr10"},
}


def run(folder, *command, status=0):
    environment = {**os.environ, **OFFLINE, "HOME": str(folder)}
    result = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == status, result.stderr
    return result


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def train(folder, *options, iterations=8):
    intervals = ["--train-iters", str(iterations), "--log-interval", "2"]
    return run(folder, *TRAIN.split(), *intervals, "--summary-dir", ".", *options)


def convert(folder):
    (script,) = folder.glob("runs/*/wandb/convert.py")
    return run(folder, sys.executable, script)


def logs(folder):
    return sorted(folder.glob("runs/*/wandb/*/*.wandb"), key=lambda log: log.stat().st_mtime_ns)


def read(folder, log):
    """The log's records, by type."""
    found = {}
    for record in lines(run(folder, "wandb", "leet", "inspect", "--json", log)):
        found.setdefault(record["type"], []).append(record[record["type"]])
    return found


def assert_shows(history, records):
    expected = {}
    for record in records:
        for tag, field in FIELDS.get(record["event"], {}).items():
            expected.setdefault(record["iteration"], {})[tag] = record[field]
    rows = [row["item"] for row in history]
    assert [row["_step"] for row in rows] == list(expected)
    for row in rows:
        assert row.items() >= expected[row["_step"]].items()


def after(iteration, records):
    return [record for record in records if record.get("iteration", 0) > iteration]


def test_the_printed_command_hands_over_the_whole_run(tmp_path):
    tags = f" ,one, t w o ,{'x' * 70}"
    trained = train(tmp_path, "--experiment-name", 'it\'s "é" $HOME *', "--extra_wandb_tags", tags)
    records, ended = lines(trained), max(path.stat().st_mtime for path in tmp_path.rglob("*"))
    (command,) = (line for line in trained.stderr.splitlines() if "wandb sync" in line)
    listing = run(tmp_path, "sh", "-c", command[command.index("wandb sync") :] + " --dry-run")
    (log,) = logs(tmp_path)
    assert "Would sync 1 run" in listing.stderr
    assert str(log.relative_to(tmp_path)) in listing.stderr

    found = read(tmp_path, log)
    (start,) = found["run"]
    assert (start["project"], start["display_name"]) == ("p", records[0]["name"])
    assert start["tags"] == ["one", "t w o", "x" * 64]
    assert start["config"]["update"].items() >= records[0]["options"].items()
    assert not start.get("resume")
    assert_shows(found["history"], records)
    assert all(ended - 60 < row["item"]["_timestamp"] < ended + 0.1 for row in found["history"])
    summary = {key: value for part in found["summary"] for key, value in part["update"].items()}
    assert summary["Train/valid_loss"] == records[-1]["valid_loss"]
    assert found["exit"][0].get("exit_code", 0) == 0
    assert not found.keys() & {"environment", "files", "stats", "output_raw"}


def test_a_resumed_run_continues_a_killed_one_unless_its_project_changes(tmp_path):
    first = lines(train(tmp_path, "--save", "saved", "--save-interval", "4"))
    saved = tmp_path / "saved" / first[0]["name"]
    (scalars,) = tmp_path.glob("runs/*/wandb/start-*.jsonl")
    os.truncate(scalars, scalars.stat().st_size - 3)
    (saved / "latest").write_text("4\n")
    second = lines(train(tmp_path, "--load", saved, iterations=12))
    (saved / "latest").write_text("4\n")
    third = lines(run(tmp_path, "as-run", "--load", saved, "--wandb-project-name", "q"))

    assert "this line is damaged" in convert(tmp_path).stderr
    killed, resumed, moved = (read(tmp_path, log) for log in logs(tmp_path))
    assert killed["exit"][0]["exit_code"] == 1
    assert killed["run"][0]["run_id"] == resumed["run"][0]["run_id"] != moved["run"][0]["run_id"]
    assert resumed["run"][0]["resume"]
    assert moved["run"][0]["project"] == "q"
    assert_shows(killed["history"], first)
    assert_shows(resumed["history"], after(8, second))
    assert_shows(moved["history"], third)


def test_each_line_is_converted_once_even_while_the_run_goes_on(tmp_path):
    records = lines(train(tmp_path))
    (scalars,) = tmp_path.glob("runs/*/wandb/start-*.jsonl")
    whole = scalars.read_text()
    scalars.write_text("".join(whole.splitlines(keepends=True)[:3]))
    convert(tmp_path)
    scalars.write_text(whole)
    convert(tmp_path)
    convert(tmp_path)

    early, late = (read(tmp_path, log) for log in logs(tmp_path))
    assert late["run"][0]["run_id"] == early["run"][0]["run_id"]
    assert late["run"][0]["resume"]
    assert_shows(early["history"] + late["history"], records)


def test_a_stored_log_is_continued_and_left_whole(tmp_path):
    shutil.copytree(STORED / "wandb", tmp_path / "runs/ncf/wandb")
    (stored,) = logs(tmp_path)
    before = stored.read_bytes()
    resume = ["as-run", "--load", STORED / "ncf", "--data", STORED / "ratings.tsv", "--wandb"]
    records = lines(run(tmp_path, *resume, "--train-iters", "6", "--save", "saved"))
    convert(tmp_path)

    (log,) = set(logs(tmp_path)) - {stored}
    found = read(tmp_path, log)
    assert stored.read_bytes() == before
    assert found["run"][0]["run_id"] == read(tmp_path, stored)["run"][0]["run_id"]
    assert found["run"][0]["resume"]
    assert_shows(found["history"], after(4, records))


def test_a_diverged_loss_arrives_as_infinity(tmp_path):
    train(tmp_path, "--optimizer", "sgd", "--lr", "1e30")
    convert(tmp_path)
    (log,) = logs(tmp_path)
    assert read(tmp_path, log)["history"][-1]["item"]["Train/valid_loss"] == "Infinity"


def test_a_python_without_wandb_is_told_what_to_install(tmp_path):
    train(tmp_path)
    (script,) = tmp_path.glob("runs/*/wandb/convert.py")
    refused = run(tmp_path, sys.executable, "-S", "-E", script, status=1)
    assert "pip install wandb" in refused.stderr
    assert not refused.stdout
