"""Loads a model that as-run trained. See autoshard-scoring(7).

checkpoint  load_model, which reads the weights
models      DLRM and NCF as PyTorch modules
mapping     turns raw values into their inputs
"""

from autoshard_torch.trained.checkpoint import load_model
from autoshard_torch.trained.mapping import IdMapping
from autoshard_torch.trained.models import DLRM, NCF

__all__ = ["DLRM", "NCF", "IdMapping", "load_model"]
