"""Sharding plans for TorchRec, operator graphs, and compressed gradients for DDP.

See autoshard-torch(7).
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
