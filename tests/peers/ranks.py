"""Starting the ranks of a test's job."""

import os
import subprocess
import sys


def run_ranks(count, script, *arguments, per_host=None):
    """Runs `script RANK ARGUMENT...` on loopback, and asserts that every rank succeeds."""
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "LOCAL_WORLD_SIZE": str(per_host or count),
    }
    ranks = [
        subprocess.Popen([sys.executable, script, str(rank), *arguments], env=environment)
        for rank in range(count)
    ]
    try:
        assert [rank.wait(timeout=240) for rank in ranks] == [0] * count
    finally:
        for rank in ranks:
            rank.kill()
