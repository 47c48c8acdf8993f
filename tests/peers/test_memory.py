"""A plan's count of each device's memory is never below TorchRec's estimate."""

import itertools
import random

import pytest
import torch
from autoshard_torch import load_plan
from autoshard_torch._torchrec.modules import dense_bytes
from records import OTHER_LAYOUTS, ROW_LAYOUTS, lay_out, run
from round_trip import attach
from torchrec import DataType, EmbeddingBagCollection, EmbeddingBagConfig
from torchrec.optim import RowWiseAdagrad
from torchrec_estimator import DEVICES_PER_HOST, Estimator

WORLD = 2 * DEVICES_PER_HOST
OPTIMIZERS = {"sgd": torch.optim.SGD, "rowwise_adagrad": RowWiseAdagrad, "adam": torch.optim.Adam}


def draw_task(seed, optimizer, dtype):
    draw = random.Random(seed)
    weighted = draw.random() < 0.5
    tables = [
        {
            "name": f"t{i}",
            "rows": int(10 ** draw.uniform(0, 7.5)),
            "dim": draw.choice([32, 64, 256]),
            "weighted": weighted,
            "features": [
                {"pooling_factor": 10 ** draw.uniform(-1.5, 2.3)}
                for _ in range(draw.choice([1, 1, 3]))
            ],
        }
        for i in range(draw.choice([1, 4]))
    ]
    batch = WORLD * draw.choice([1, 64, 4096])
    return {"batch_size": batch, "optimizer": optimizer, "dtype": dtype, "tables": tables}


def build(task):
    configs = [
        EmbeddingBagConfig(
            table["rows"],
            table["dim"],
            table["name"],
            DataType(task["dtype"].upper()),
            [f"{table['name']}_{i}" for i in range(len(table["features"]))],
        )
        for table in task["tables"]
    ]
    sparse = EmbeddingBagCollection(configs, task["tables"][0]["weighted"], torch.device("meta"))
    top = torch.nn.Sequential(torch.nn.Linear(300, 100), torch.nn.BatchNorm1d(100))
    return attach(
        torch.nn.ModuleDict({"sparse": sparse, "top": top}), OPTIMIZERS[task["optimizer"]]
    )


def estimator_for(task, model):
    estimator = Estimator(
        model, {table["name"]: 1 for table in task["tables"]}, WORLD, task["batch_size"]
    )
    for table in task["tables"]:
        constraints = estimator._constraints[table["name"]]
        constraints.pooling_factors = [feature["pooling_factor"] for feature in table["features"]]
        constraints.is_weighted = table["weighted"]
    return estimator


@pytest.mark.filterwarnings("ignore:TorchRec fuses no optimizer")
@pytest.mark.parametrize("layout", [*OTHER_LAYOUTS, *ROW_LAYOUTS])
def test_a_plan_that_fits_by_our_count_fits_by_torchrecs(layout):
    """With any device's limit one byte below TorchRec's estimate, the plan must be refused."""
    for optimizer, dtype, repeat in itertools.product(OPTIMIZERS, ("fp16", "fp32"), range(2)):
        task = draw_task(f"{layout} {optimizer} {dtype} {repeat}", optimizer, dtype)
        model = build(task)
        task["dense_bytes"] = dense_bytes(model, [model.sparse])
        [plan] = run("as-export -f torchrec", lay_out(task, WORLD, DEVICES_PER_HOST, [layout]))
        estimate = estimator_for(task, model).estimate(load_plan(plan, model))
        assert estimate.dense_bytes == task["dense_bytes"]
        for device, own in enumerate(estimate.table_bytes):  # the larger of plain and pipelined
            limits = list(plan["capacity_bytes"])
            limits[device] = own + estimate.dense_bytes - 1
            with pytest.raises(ValueError, match=f"device {device} needs"):
                load_plan(plan | {"capacity_bytes": limits}, model)
