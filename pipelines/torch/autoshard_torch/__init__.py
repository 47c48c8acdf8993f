"""Sharding plans for TorchRec, operator graphs, and compressed gradients for DDP.

The package converts between PyTorch objects and autoshard's records, and calls libautoshard.so for
everything else. A TorchRec user calls it before and after planning:

    describe(model, batches, "ranker", batch_size=65536, optimizer="rowwise_adagrad")
    # as-plan -d 16 ranker/task.jsonl | as-export --format torchrec > plan.json
    plan = load_plan("plan.json", model, optimizer="rowwise_adagrad")

See autoshard-torch(7). The modules are:

    tasks            describe: a TorchRec model becomes a task
    plans            load_plan: an exported plan becomes a ShardingPlan
    plan_records     plan_to_record: a ShardingPlan becomes a record
    compression      the DDP communication hook, on top of reducer
    measure, fbgemm  as-measure-fbgemm
    graphs           export_graph and as-graph-torch
    resnet           autoshard-resnet
"""

from autoshard_torch.compression import Compression, compress, compression_hook
from autoshard_torch.graphs.export import export_graph
from autoshard_torch.graphs.splits import load_split_spec
from autoshard_torch.plan_records import plan_to_record
from autoshard_torch.plans import load_plan, replicated_parameters
from autoshard_torch.tasks import describe

__all__ = [
    "Compression",
    "compress",
    "compression_hook",
    "describe",
    "export_graph",
    "load_plan",
    "load_split_spec",
    "plan_to_record",
    "replicated_parameters",
]
