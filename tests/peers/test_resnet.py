"""autoshard-resnet: its models, data and options, and short runs under both launchers."""

import fcntl
import hashlib
import json
import math
import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from autoshard_torch.resnet import checkpoints, command, images
from autoshard_torch.resnet.models import MODELS
from autoshard_torch.resnet.options import parse
from autoshard_torch.resnet.recipes import RECIPES, Schedule
from PIL import Image
from ranks import fork_ranks
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.nn.functional import cross_entropy

CIFAR = Path(os.environ.get("AS_SHARED", "../shared")).resolve() / "datasets" / "cifar10"
ON_LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
MPIRUN = "mpirun --oversubscribe --bind-to none -np 2"
TOP_1 = {
    "compressor": "topk",
    "memory": "residual",
    "communicator": "allgather",
    "compress_ratio": 0.01,
}
P0 = TOP_1 | {"deepreduce": "index", "index": "bloom", "policy": "p0", "fpr": 0.001}

needs_cifar = pytest.mark.skipif(not CIFAR.exists(), reason="no datasets/cifar10 under $AS_SHARED")
needs_mpi = pytest.mark.skipif(not shutil.which("mpirun"), reason="no mpirun")


def torchrun():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return f"torchrun --master-addr 127.0.0.1 --master-port {port} --nproc-per-node 2 --no-python"


def command_line(options, config):
    common = "autoshard-resnet --device cpu --threads 1"
    return [*shlex.split(f"{common} {options}"), "--grace_config", str(config)]


def launch(launcher, options, config):
    """Runs the installed command under a real launcher."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("MASTER_")}
    return subprocess.run(
        ["nice", *launcher.split(), *command_line(options, config)],
        env=environment | ON_LOOPBACK,
        capture_output=True,
        text=True,
        timeout=600,
    )


def call_main(arguments, stdout):
    if stdout:
        os.dup2(os.open(stdout, os.O_WRONLY), 1)
    sys.argv = arguments
    command.main()


def fork(options, config, ranks=1, stdout=None):
    """Like launch, but without the seconds that each rank takes to import PyTorch."""
    return fork_ranks(ranks, call_main, command_line(options, config), stdout)


def events_of(done):
    """Groups a successful run's records by event, and checks that as-report accepts them."""
    assert done.returncode == 0, done.stderr
    report = subprocess.run(["as-report"], input=done.stdout, capture_output=True, text=True)
    assert report.returncode == 0, report.stderr
    events = {}
    for record in map(json.loads, done.stdout.splitlines()):
        events.setdefault(record["event"], []).append(record)
    assert events["start"][0]["name"] in report.stdout
    return events


def saved(folder, rank=0):
    return torch.load(folder / f"rank_{rank:02}.pt")


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def trace(model, side):
    """Returns each convolution's kernel size, stride, output channels and side, in call order."""
    seen = []
    for conv in (module for module in model.modules() if isinstance(module, nn.Conv2d)):
        assert conv.bias is None
        conv.register_forward_hook(
            lambda c, _, y: seen.append((c.kernel_size[0], c.stride[0], *y.shape[1:3]))
        )
    with torch.no_grad():
        model.eval()(torch.zeros(1, 3, side, side))
    return seen


@pytest.mark.parametrize(
    ("name", "classes", "parameters"),
    [("resnet20", 10, 269_722), ("resnet20_v2", 10, 269_754), ("resnet50", 1000, 25_557_032)],
)
def test_models_have_the_published_layers(name, classes, parameters):
    model = MODELS[name](classes)
    assert sum(parameter.numel() for parameter in model.parameters()) == parameters
    if name == "resnet50":
        expected = [(7, 2, 64, 112)]
        for depth, width, side in ((3, 64, 56), (4, 128, 28), (6, 256, 14), (3, 512, 7)):
            stride = 1 if width == 64 else 2
            rest = [(3, 1, width, side), (1, 1, 4 * width, side)]
            expected += [(1, stride, width, side), *rest, (1, stride, 4 * width, side)]
            expected += [(1, 1, width, side), *rest] * (depth - 1)
    else:
        expected = [(3, 1, 16, 32)] * 7
        for width, side in ((32, 16), (64, 8)):
            expected += [(3, 2, width, side)] + [(3, 1, width, side)] * 5
    assert trace(model, 224 if name == "resnet50" else 32) == expected


@pytest.mark.parametrize(
    ("name", "after"), [("resnet20", torch.relu), ("resnet20_v2", torch.clone)]
)
def test_a_shortcut_skips_pixels_and_pads_both_sides_and_only_v1_rectifies_it(name, after):
    block = MODELS[name](10).block[3].eval()
    nn.init.zeros_(block.conv2.weight)
    x, expected = torch.randn(2, 16, 32, 32), torch.zeros(2, 32, 16, 16)
    expected[:, 8:24] = x[:, :, ::2, ::2]
    assert_same(block(x), after(expected))


def test_each_model_has_its_own_schedule():
    def rates(name, batch, *epochs):
        schedule = RECIPES[name].schedule(parse(["-a", name])[0].lr, batch)
        return pytest.approx([schedule.at(epoch) for epoch in epochs])

    assert rates("resnet20", 2048, 0, 99.9, 100, 150) == [0.1, 0.1, 0.01, 0.001]
    assert rates("resnet50", 2048, 0, 2.5, 5, 30, 60, 80) == [
        1.024 * share for share in (0, 0.5, 1, 0.1, 0.01, 0.001)
    ]
    assert RECIPES["resnet20_v2"].schedule(0.1, 2048) == Schedule.parse("0.1;163;0.01;245;0.001")


def test_both_spellings_mean_the_same():
    tensorflows = "--model=resnet20_v2 --batch_size=8 --num_epochs 3 --weight_decay 0 --data a-b"
    pytorchs = "-a resnet20_v2 -b 8 -e=3 --wd 0 --data-dir=a-b"
    assert parse(tensorflows.split()) == parse(pytorchs.split())


@pytest.mark.parametrize(
    "line",
    [
        "--variable_update parameter_server",
        "--summary_verbosity 2",
        "--data_name imagenet",
        "--num_epochs 1 --num_batches 1",
        "--piecewise_learning_rate_schedule 0.1;5",
        "--piecewise_learning_rate_schedule 0.1;5;0.01;4;0.001",
        "--piecewise_learning_rate_schedule 0.1 --lr 0.1",
        "--batch_size 0",
        "--num_epochs nan",
        "--batch 4",
        "--no_save --train_dir x",
    ],
)
def test_wrong_usage_names_the_option(line, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse(line.split())
    assert line.split()[0] in capsys.readouterr().err


@pytest.mark.parametrize(
    "line",
    [
        "--nodistortions",
        "--momentum 0.5 --optimizer sgd",
        "--summary_verbosity 1",
        "--save_seconds 5",
        "--save_summaries_steps 5 --summary_verbosity 0 --train_dir x",
    ],
)
def test_an_option_without_effect_gets_a_warning(line):
    [warning] = parse(line.split())[1]
    assert warning.startswith(f"{line.split()[0]} has no effect")


@needs_cifar
def test_cifar_is_the_same_from_png_and_from_binary_files(tmp_path):
    data = images.read("cifar10", CIFAR, jitter=False)
    parts = [part.records.numpy().tobytes() for part in (data.train, data.held_out)]
    assert (len(data.train), len(data.held_out)) == (3600, 400)
    assert hashlib.sha256(b"".join(parts)).hexdigest().startswith("0993cf8b8e43bc207603aef978700")
    (tmp_path / "data_batch_1.bin").write_bytes(parts[1])
    (tmp_path / "test_batch.bin").write_bytes(parts[0])
    swapped = images.read("cifar10", tmp_path, jitter=False)
    assert_same(swapped.held_out.records, data.train.records)
    assert_same(swapped.train.records, data.held_out.records)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"\0" * 3000, "3000 bytes are not whole images"), (b"\x0a" * 3073, "the label 10")],
)
def test_a_bad_binary_file_is_named(tmp_path, content, cause):
    (tmp_path / "data_batch_1.bin").write_bytes(content)
    with pytest.raises(ValueError, match=rf"data_batch_1\.bin: .*{cause}"):
        images.read("cifar10", tmp_path, jitter=False)


def test_imagenet_is_read_from_class_folders(tmp_path):
    for path in ("train/cat/1.JPEG", "train/cat/2.png", "train/dog/1.jpg", "val/dog/1.png"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (301, 97), (200, 100, 50)).save(tmp_path / path)
    plain, jittered = (images.read("imagenet", tmp_path, jitter) for jitter in (False, True))
    colour = torch.tensor([200, 100, 50]).byte().view(1, 3, 1, 1).expand(1, 3, 224, 224)
    held_out = images.Batches(jittered.held_out, range(0, 1, 4), 4)[0]
    assert_same(held_out, (colour, torch.tensor([1])))
    for data, least, most in ((plain, 0, 3), (jittered, 10, 255)):
        x, labels = images.Batches(data.train, range(0, 3, 3), 3, seed=0)[0]
        assert sorted(labels.tolist()) == [0, 0, 1]
        assert least <= (x.int() - colour).abs().max() <= most
    (tmp_path / "val/dog/1.png").write_text("no picture")
    assert "val/dog/1.png: " in str(images.Batches(plain.held_out, range(1), 1)[0])


def test_ranks_share_out_each_epoch_in_a_new_order():
    source = images.Synthetic(side=4, classes=12, numbers=range(12))
    ranks = [images.Batches(source, range(3 * rank, 24, 6), 3, seed=5) for rank in range(2)]
    stream = [label for i in range(4) for rank in ranks for label in rank[i][1].tolist()]
    assert sorted(stream[:12]) == sorted(stream[12:]) == list(range(12))
    assert stream[:12] != stream[12:]


@needs_mpi
def test_v2_takes_three_steps_under_mpirun_and_resumes_exactly(tmp_path):
    options = "--model=resnet20_v2 --data_name=cifar10 --batch_size=4 --variable_update=horovod"
    logs = (
        "--log_volume --log_time --micro_benchmark --summary_verbosity=1 --save_summaries_steps=1"
    )
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    events = events_of(launch(MPIRUN, f"{options} {logs} --num_batches=3 --train_dir={whole}", P0))
    [start], [end] = events["start"], events["end"]
    assert (start["source"], start["ranks"], start["global_batch_size"]) == ("synthetic", 2, 8)
    assert start["compression"]["label"].startswith("top 1% + bloom p0")
    assert end["iteration"] == 3 and math.isfinite(end["loss"])
    assert [record["dense_bytes"] for record in events["volume"]] == [4 * 269_754] * 3
    assert end["relative_volume"] == events["volume"][-1]["mean_relative_volume"]
    for times in (record["measured"] for record in events["time"]):
        assert times["step_s"] == pytest.approx(times["exchange_s"] + times["computation_s"], 1e-5)
    assert len(events["time"]) == 3 and len(events["codec"]) == 3 * 18
    assert [x.step for x in EventAccumulator(str(whole)).Reload().Scalars("loss")] == [1, 2, 3]
    assert_same(saved(whole, 0)["model"], saved(whole, 1)["model"])

    for steps in (2, 3):
        events = events_of(
            fork(f"{options} --num_batches={steps} --train_dir={parts}", P0, ranks=2)
        )
    assert events["start"][0]["resumed"] and events["end"][0]["loss"] == end["loss"]
    for part in ("model", "compression"):
        assert_same(saved(parts, 1)[part], saved(whole, 1)[part])
    refused = fork(f"{options} --train_dir={parts}", P0)
    assert refused.returncode == 1 and "its run has ranks 2, not 1" in refused.stderr


def test_timed_checkpoints_resume_exactly_and_wrong_files_are_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data_batch_1.bin").write_bytes(bytes(i * i % 10 for i in range(40 * 3073)))
    options = "-b 2 --data_dir . --num_batches 3"
    events = events_of(fork(f"{options} --save_seconds 0", TOP_1, ranks=2))
    assert [record["iteration"] for record in events["save"]] == [1, 2, 3]
    folder = Path(events["save"][0]["path"])
    assert folder == Path("runs", events["start"][0]["name"])
    whole = saved(folder, 1)

    def resume():
        return fork(f"{options} --train_dir {folder}", TOP_1, ranks=2)

    def rename(old, new):
        (folder / old).replace(folder / new)

    rename("rank_01.pt", "rank_01.partial")  # as after a kill between the ranks' renames
    rename("rank_01.previous", "rank_01.pt")
    assert events_of(resume())["start"][0]["iteration"] == 3

    for rank in range(2):
        with (folder / f"rank_0{rank}.pt").open("r+b") as file:
            file.seek(1_000_000)
            file.write(bytes(16))
    message = resume().stderr
    assert "rank_00.pt: its record archive/data/" in message and ".previous file" in message
    for rank in range(2):
        rename(f"rank_0{rank}.previous", f"rank_0{rank}.pt")
    assert events_of(resume())["start"][0]["iteration"] == 2
    for part in ("model", "compression"):
        assert_same(saved(folder, 1)[part], whole[part])

    shutil.copy(folder / "rank_00.pt", folder / "rank_01.pt")
    assert "rank_01.pt belongs to rank 0, not to rank 1" in resume().stderr
    fcntl.flock(lock := os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
    assert "another run is saving in" in fork(f"{options} --train_dir {folder}", TOP_1).stderr
    os.close(lock)


def test_weights_that_were_saved_without_checksums_load(tmp_path):
    source, target = nn.Linear(3, 2), nn.Linear(3, 2)
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        torch.save(source.state_dict(), tmp_path / "weights.pt")
    checkpoints.load_weights(target, tmp_path / "weights.pt")
    assert_same(target.state_dict(), source.state_dict())


def test_resnet50_takes_three_steps_under_torchrun(tmp_path):
    options = f"--model resnet50 --batch_size 1 --num_batches 3 --train_dir {tmp_path}"
    events = events_of(launch(torchrun(), options, TOP_1 | {"deepreduce": "auto"}))
    [start], [end] = events["start"], events["end"]
    assert (start["parameters"], start["ranks"], start["source"]) == (25_557_032, 2, "synthetic")
    assert end["iteration"] == 3 and math.isfinite(end["loss"]) and end["relative_volume"] < 0.01
    assert_same(saved(tmp_path, 0)["model"], saved(tmp_path, 1)["model"])
    shutil.rmtree(tmp_path)  # over half a gigabyte


def test_gradient_accumulation_does_not_scale_resnet50s_learning_rate():
    options = "-a resnet50 -b 1 --grads_accumulated 2 --num_batches 2"
    [record] = events_of(fork(options, {}))["train"]
    warmed = record["epoch"] / 2 / 5  # as its second step began
    assert record["lr"] == pytest.approx(0.128 / 256 * warmed, rel=1e-5, abs=0)


def test_a_full_disk_is_one_line_and_the_status_1(tmp_path):
    options = "-a resnet20 -b 2 --num_batches 1"
    (tmp_path / "rank_00.partial").symlink_to("/dev/full")
    saving = fork(f"{options} --train_dir {tmp_path}", {})
    assert saving.returncode == 1 and not list(tmp_path.iterdir())
    assert saving.stderr.endswith("rank_00.partial: No space left on device\n")
    printing = fork(options, {}, stdout="/dev/full")
    assert printing.returncode == 1 and printing.stderr.endswith("No space left on device\n")


@pytest.mark.parametrize(
    ("fault", "status", "last_message"),
    [
        ("pass", 0, "synthetic"),
        ("raise ValueError('foreseen')", 1, "autoshard-resnet: foreseen"),
        ("raise KeyError('unforeseen')", 1, "KeyError: 'unforeseen'"),
    ],
)
def test_a_rank_exits_before_the_interpreter_is_finalized(fault, status, last_message):
    """A gloo thread that wakes during finalization aborts the process.

    This needs a fresh interpreter, because a forked rank would skip finalization in any case.
    """
    script = f"""
import atexit, os
from autoshard_torch.resnet import command, logger

class Witness:
    def __del__(self, write=os.write):
        write(2, b"finalized")

def close(logger):
    {fault}

witness, logger.RunLogger.close = Witness(), close
atexit.register(os.write, 2, b"handlers ran")
command.main()
"""
    options = ["-a", "resnet20", "-b", "2", "--num_batches", "1", "--device", "cpu"]
    done = subprocess.run([sys.executable, "-c", script, *options], capture_output=True, text=True)
    assert done.returncode == status
    assert done.stderr.endswith(f"{last_message}\nhandlers ran")


@pytest.mark.parametrize("name", ["resnet20", "resnet20_v2"])
def test_one_rank_steps_as_the_recipe_says(tmp_path, name):
    model, is_v2 = MODELS[name](10), name == "resnet20_v2"
    torch.save(model.state_dict(), tmp_path / "first.pt")
    options = f"-a {name} -b 4 --grads_accumulated 2 --num_batches 1 --wd 0.5 --lr 0.01"
    files = f"--load_checkpoint_path {tmp_path}/first.pt --train_dir {tmp_path}"
    events_of(fork(f"{options} {files}", {}))

    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    mean, std = torch.tensor([[0.5] * 3] * 2 if is_v2 else [mean, std]).view(2, 3, 1, 1)
    batches = images.Batches(images.generate("cifar10", 1).train, range(0, 8, 4), 4, seed=0)
    for x, labels in (batches[0], batches[1]):
        cross_entropy(model((x - 255 * mean) / (255 * std)), labels).backward()
    trained = saved(tmp_path)["model"]
    for key, weight in model.named_parameters():
        decay = 0.5 if not is_v2 else 0 if "bn" in key else 2 * 0.5  # v2's is in each micro-batch
        step = (1.9 if is_v2 else 1) * (weight.grad + decay * weight)  # Nesterov looks ahead
        torch.testing.assert_close(trained[key], weight - 0.01 * step, rtol=0, atol=2e-4)


@needs_cifar
def test_resnet20_learns_cifar_with_bloom_p0_as_with_top_k_at_the_papers_volume():
    # So few steps get further with less momentum, since residuals delay most updates as well.
    options = f"-a resnet20 --data_dir {CIFAR} -b 8 --num_batches 160 --lr 0.02 --momentum 0.5"
    options += " --no_save"
    plain, bloom = (
        events_of(fork(f"{options} --print-freq 40", config, ranks=2)) for config in (TOP_1, P0)
    )
    curves = [[record["loss"] for record in events["train"]] for events in (plain, bloom)]
    for events, curve in zip((plain, bloom), curves, strict=True):
        assert events["start"][0]["source"] == "file"
        assert curve[-1] < min(curve[0] - 0.3, math.log(10) - 0.15)  # a guess has the loss ln 10
        assert events["end"][0]["top1"] > 0.17
    assert curves[1] == pytest.approx(curves[0], abs=0.1)
    assert plain["end"][0]["relative_volume"] == pytest.approx(0.0201, abs=0.0005)
    assert bloom["end"][0]["relative_volume"] == pytest.approx(0.0158, abs=0.0003)
