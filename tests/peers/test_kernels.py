"""Our outputs, weights and optimizer state against FBGEMM's and PyTorch's."""

import pytest
import torch
from bridge import EPSILON, LEARNING_RATE, Bags, Lookup, Table
from fbgemm_peer import Fbgemm

SHAPES = [(5000, 16), (300, 32), (7, 4), (1000, 128), (50, 260)]
SAMPLES = 200


def random_lookup(table, pooling="sum", weighted=False):
    offsets = torch.cat([torch.zeros(1), torch.randint(12, (SAMPLES,)).cumsum(0)]).int()
    ids = (torch.rand(int(offsets[-1])) ** 3 * SHAPES[table][0]).int()
    return Lookup(table, ids, offsets, torch.rand(len(ids)) if weighted else None, pooling)


def clone(table):
    state = table.second_moment
    return Table(
        table.weights.clone(), table.optimizer, None, None if state is None else state.clone()
    )


@pytest.mark.parametrize("isa", ["", "portable"])
@pytest.mark.parametrize(
    "kind", ["sum", "mean", "weighted", "shared", "unpooled", "unpooled shared"]
)
@pytest.mark.parametrize("optimizer", ["sgd", "rowwise_adagrad", "adagrad"])
@pytest.mark.parametrize("dtype", ["fp32", "fp16"])
def test_three_steps_match_fbgemm(dtype, optimizer, kind, isa, monkeypatch):
    monkeypatch.setenv("AS_CPU_ISA", isa)
    torch.set_num_threads(1)  # more only spin on tables this small
    torch.manual_seed(0)
    readers = [0, 1, 1, 2, 3, 4] if "shared" in kind else range(len(SHAPES))
    pooling = "none" if "unpooled" in kind else "mean" if kind == "mean" else "sum"
    shapes = [(rows, 68) for rows, _ in SHAPES] if pooling == "none" else SHAPES
    lookups = [random_lookup(t, pooling, kind == "weighted") for t in readers]
    peer = Fbgemm(shapes, lookups, dtype, optimizer)
    for table in peer.tables():
        table.weights.uniform_(-0.1, 0.1)
    tables = [clone(table) for table in peer.tables()]
    ours = Bags(tables, lookups, threads=2)
    # In fp16, a sum that differs in its last bit may round to the neighbouring weight. FBGEMM's SGD
    # also rounds the step to fp16 before taking it, where we round only the result.
    rtol = 2**-10 if dtype == "fp16" else 1e-5
    # Adagrad's sum has no mean over a row to hide a gradient whose terms nearly cancel.
    atol = 1e-7 if optimizer == "adagrad" else 0

    for _ in range(3):
        before = [table.weights.clone() for table in tables]
        expected = peer.forward()
        peer.step(ours.gradient)
        ours.step()
        torch.testing.assert_close(ours.output, expected, rtol=1e-5, atol=1e-5)
        for mine, theirs, old in zip(tables, peer.tables(), before, strict=True):
            moved = float((mine.weights - old).abs().max())
            assert moved > 1e-3
            torch.testing.assert_close(mine.weights, theirs.weights, rtol=rtol, atol=rtol * moved)
            torch.testing.assert_close(
                mine.second_moment, theirs.second_moment, rtol=1e-4, atol=atol
            )
            mine.weights.copy_(theirs.weights)


@pytest.mark.parametrize("pooling", ["sum", "none"])
def test_bf16_with_adagrad_matches_pytorch(pooling):
    """FBGEMM has no bf16 on the CPU. PyTorch steps in fp32, from the same rounded weights."""
    torch.manual_seed(0)
    lookup = random_lookup(0, pooling)
    table = Table(torch.randn(SHAPES[0]).bfloat16(), "adagrad", None, torch.zeros(SHAPES[0]))
    ours = Bags([table], [lookup])
    weights = table.weights.float().requires_grad_()
    optimizer = torch.optim.Adagrad([weights], lr=LEARNING_RATE, eps=EPSILON)
    for _ in range(3):
        ours.gradient.normal_()
        ours.step()
        expected = weights[lookup.ids]
        if pooling == "sum":
            expected = torch.segment_reduce(expected, "sum", offsets=lookup.offsets)
        optimizer.zero_grad()
        expected.backward(ours.gradient)
        optimizer.step()
        torch.testing.assert_close(ours.output, expected.detach())
        torch.testing.assert_close(table.weights.float(), weights.detach(), rtol=2**-8, atol=1e-5)
        torch.testing.assert_close(
            table.second_moment, optimizer.state[weights]["sum"], rtol=1e-4, atol=1e-5
        )
        weights.data.copy_(table.weights)


def test_adam_matches_pytorch_on_touched_rows():
    """FBGEMM has no Adam on the CPU. The ids repeat, so dense Adam moves the same rows."""
    torch.manual_seed(0)
    lookup = random_lookup(0)
    module = torch.nn.EmbeddingBag(*SHAPES[0], mode="sum", include_last_offset=True)
    optimizer = torch.optim.Adam(module.parameters(), lr=LEARNING_RATE, eps=EPSILON)
    weights = module.weight.detach().clone()
    ours = Bags([Table(weights, "adam", torch.zeros(SHAPES[0]), torch.zeros(SHAPES[0]))], [lookup])
    for _ in range(5):
        ours.gradient.normal_()
        ours.step()
        optimizer.zero_grad()
        module(lookup.ids, lookup.offsets).backward(ours.gradient)
        optimizer.step()
        torch.testing.assert_close(weights, module.weight.detach(), rtol=0, atol=1e-5)
