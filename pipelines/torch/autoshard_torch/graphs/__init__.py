"""Operator graphs of PyTorch modules, and their placements. See autoshard-torch(7)."""
