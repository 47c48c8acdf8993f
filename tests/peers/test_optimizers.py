"""The table of optimizers in Python, against the one in C and against FBGEMM's and PyTorch's."""

import re
import subprocess

import pytest
import torch
from autoshard_torch._optimizers import OPTIMIZERS, optimizer_info
from bridge import Bags, Lookup, Table
from fbgemm_gpu.split_embedding_configs import EmbOptimType


def test_python_knows_the_same_optimizers_as_the_commands():
    refusal = subprocess.run(["as-select", "--optimizer", "?"], capture_output=True, text=True)
    choices = refusal.stderr.partition("it must be ")[2].strip()
    assert tuple(re.split(", | or ", choices)) == OPTIMIZERS


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_fbgemm_and_pytorch_have_what_the_table_names(name):
    info = optimizer_info(name)
    assert set(info.fbgemm_types) <= {kind.value for kind in EmbOptimType}
    assert issubclass(getattr(torch.optim, info.dense_class), torch.optim.Optimizer)


def test_another_optimizer_is_refused_by_name():
    lookup = Lookup(0, torch.zeros(1).int(), torch.tensor([0, 1]).int())
    with pytest.raises(ValueError, match="shampoo"):
        optimizer_info("shampoo")
    with pytest.raises(ValueError, match="shampoo"):
        Bags([Table(torch.zeros(4, 4), "shampoo")], [lookup])
