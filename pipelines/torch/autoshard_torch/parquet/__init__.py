"""Makes a data folder from Parquet files. See as-import-parquet(1).

pyarrow reads the files, and as-import does the importing. importer finds the files and streams them
to as-import as a click log, columns chooses the columns and turns them into text, and merlin reads
the schema that NVTabular writes. command implements as-import-parquet. None of them needs PyTorch.
"""
