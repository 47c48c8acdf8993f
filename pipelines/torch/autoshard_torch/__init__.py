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
    parquet          import_parquet and as-import-parquet
    resnet           autoshard-resnet
"""

from importlib import import_module
from typing import TYPE_CHECKING

# A name is imported on first use, because not all of them need PyTorch.
_MODULES = {
    "Compression": "compression",
    "compress": "compression",
    "compression_hook": "compression",
    "describe": "tasks",
    "export_graph": "graphs.export",
    "import_parquet": "parquet.importer",
    "load_plan": "plans",
    "load_split_spec": "graphs.splits",
    "plan_to_record": "plan_records",
    "replicated_parameters": "plans",
}

if TYPE_CHECKING:
    from autoshard_torch.compression import Compression as Compression
    from autoshard_torch.compression import compress as compress
    from autoshard_torch.compression import compression_hook as compression_hook
    from autoshard_torch.graphs.export import export_graph as export_graph
    from autoshard_torch.graphs.splits import load_split_spec as load_split_spec
    from autoshard_torch.parquet.importer import import_parquet as import_parquet
    from autoshard_torch.plan_records import plan_to_record as plan_to_record
    from autoshard_torch.plans import load_plan as load_plan
    from autoshard_torch.plans import replicated_parameters as replicated_parameters
    from autoshard_torch.tasks import describe as describe
else:
    __all__ = list(_MODULES)

    def __dir__() -> list[str]:
        return [*globals(), *_MODULES]

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
