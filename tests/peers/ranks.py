"""Starts the ranks of a test's job, on loopback.

Importing PyTorch and its peers takes far longer than most jobs, so ranks are forked from a server
that has imported them once. They cannot be forked from pytest itself, whose OpenMP and autograd
threads would not survive the fork.
"""

import multiprocessing
import os
import subprocess
import tempfile
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from autoshard_torch._cli import exit_rank

TIMEOUT_S = 600
FORK_SERVER = multiprocessing.get_context("forkserver")
FORK_SERVER.set_forkserver_preload(
    [
        "autoshard_torch.resnet.command",
        "pytest",
        "torch._dynamo",  # which the first optimizer imports
        "torch.distributed.pipelining",
        "torchrec",
        "transformers.models.gpt2.modeling_gpt2",
    ]
)


def _start_rank(environment, logs, function, arguments):
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, log in enumerate(logs, start=1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), descriptor)
    torch.set_num_threads(1)
    function(*arguments)
    exit_rank()


def fork_ranks(count, function, *arguments, per_host=None):
    """Calls `function(*arguments)` in each of `count` processes, with a launcher's variables.

    The result has the first nonzero exit status, and the ranks' outputs one after another.
    """
    with tempfile.TemporaryDirectory() as folder:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("MASTER_")} | {
            "GLOO_SOCKET_IFNAME": "lo",
            "WORLD_SIZE": str(count),
            "LOCAL_WORLD_SIZE": str(per_host or count),
            "PMIX_SERVER_TMPDIR": folder,  # for the rendezvous, as under Open MPI
        }
        logs = [(Path(folder, f"{rank}.out"), Path(folder, f"{rank}.err")) for rank in range(count)]
        processes = []
        try:
            for rank in range(count):
                setup = environment | {"RANK": str(rank)}, logs[rank], function, arguments
                process = FORK_SERVER.Process(target=_start_rank, args=setup)
                process.start()
                processes.append(process)
            for process in processes:
                process.join(TIMEOUT_S)
        finally:
            for process in processes:
                process.kill()
                process.join()
        status = next((process.exitcode for process in processes if process.exitcode), 0)
        stdout, stderr = ("".join(pair[i].read_text() for pair in logs) for i in range(2))
    return subprocess.CompletedProcess(function.__name__, status, stdout, stderr)


def _call_in_process_group(function, *arguments):
    rank, world_size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = f"file://{os.environ['PMIX_SERVER_TMPDIR']}/store"
    dist.init_process_group("gloo", store, timedelta(seconds=120), world_size, rank)
    function(*arguments)
    dist.destroy_process_group()


def run_ranks(count, function, *arguments, per_host=None):
    """Calls the function on each rank of a gloo process group, and asserts that all succeed."""
    done = fork_ranks(count, _call_in_process_group, function, *arguments, per_host=per_host)
    assert done.returncode == 0, done.stderr
