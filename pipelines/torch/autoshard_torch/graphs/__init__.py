"""Exports a PyTorch module as an operator graph, and loads its placement.

export.export_graph traces the module with torch.export. step runs the program one call at a time,
profilers measures each call, and builder turns the calls into ops and edges. command and models
implement as-graph-torch, and splits loads a split_spec. See autoshard-torch(7).
"""
