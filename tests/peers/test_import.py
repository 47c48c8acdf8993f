"""Imports what TorchRec, Merlin and TorchEasyRec write, and reads their names for settings."""

import csv
import json
import struct
import subprocess
import sys
import types

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from autoshard_torch import import_parquet
from safetensors.numpy import load_file


def as_import(*arguments):
    subprocess.run(["as-import", "--force", *map(str, arguments)], check=True)


def tables(folder):
    return json.loads((folder / "table_configs.json").read_text())["tables"]


def bags(folder):
    """Each table's bags in the trace, by the table's name."""
    trace = load_file(folder / "trace.safetensors")
    return {
        table["name"]: [
            b.tolist() for b in np.split(trace[f"ids.{t}"], trace[f"offsets.{t}"][1:-1])
        ]
        for t, table in enumerate(tables(folder))
    }


@pytest.mark.parametrize("dtype", ["<i8", "<i4"])
def test_criteo_ids_are_those_of_torchrecs_loader(tmp_path, monkeypatch, dtype):
    from torchrec.datasets import criteo

    monkeypatch.setattr(criteo, "_get_path_manager", lambda _: types.SimpleNamespace(open=open))
    random = np.random.default_rng(0)
    hashes = random.integers(0, 2**32, (9, 26))[random.integers(0, 9, (40, 26)), np.arange(26)]
    dense, sparse, labels = (
        str(tmp_path / f"day_0_{n}.npy") for n in ("dense", "sparse", "labels")
    )
    np.save(dense, np.zeros((40, 13), np.float32))
    np.save(sparse, hashes.astype(dtype))
    np.save(labels, np.zeros((40, 1), np.int32))

    def loaded(path, sizes):
        [batch] = criteo.InMemoryBinaryCriteoIterDataPipe(
            "train", [dense], [path], [labels], 40, 0, 1, hashes=sizes
        )
        features = batch.sparse_features.to_dict()
        return {name: ids.values().reshape(-1, 1).tolist() for name, ids in features.items()}

    sizes, folder = list(range(1000, 1026)), tmp_path / "d"
    as_import(tmp_path, "-o", folder, "--num_embeddings_per_feature", ",".join(map(str, sizes)))
    assert bags(folder) == loaded(sparse, sizes)
    criteo.BinaryCriteoUtils.sparse_to_contiguous([sparse], str(tmp_path))
    as_import(tmp_path, "-o", folder)
    assert bags(folder) == loaded(str(tmp_path / "day_0_sparse_contig_freq.npy"), None)


def test_distinct_hashes_are_estimated_beyond_the_trace(tmp_path):
    counts = [1, 3, 700, 45000, 200000]
    hashes = np.random.default_rng(0).choice(2**32, counts[-1], replace=False)
    np.save(tmp_path / "raw.npy", np.stack([np.resize(hashes[:n], len(hashes)) for n in counts], 1))
    as_import(tmp_path / "raw.npy", "-o", tmp_path / "d", "-b", 512)
    assert [table["row"] - 1 for table in tables(tmp_path / "d")] == pytest.approx(counts, rel=0.03)


@pytest.mark.parametrize("dtype", ["|i1", "|u1", ">i2", "<u2", ">u4", ">i8", "<u8"])
def test_multi_hot_arrays_may_have_any_integer_type_and_order(tmp_path, dtype):
    ids = (np.arange(24).reshape(8, 3) * 21 - 250).astype(dtype)
    np.savez(tmp_path / "ids.npz", **{"1": np.asfortranarray(ids), "0": ids[:, 0]})
    as_import(tmp_path / "ids.npz", "-o", tmp_path / "d", "--num-embeddings", 97)
    rows = ids.astype(np.int64) % 97
    assert bags(tmp_path / "d") == {"cat_0": rows[:, :1].tolist(), "cat_1": rows.tolist()}


def test_every_spelling_of_a_setting_is_read(tmp_path):
    import torch
    from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
    from fbgemm_gpu.split_table_batched_embeddings_ops_common import PoolingMode
    from torchrec import DataType, PoolingType
    from torchrec.distributed.fbgemm_qcomm_codec import CommType
    from torchrec.distributed.utils import _OPTIMIZER_CLASS_TO_EMB_OPT_TYPE as optimizers
    from torchrec.modules.embedding_configs import dtype_to_data_type

    def ours(member):
        return member.name.lower().removeprefix("exact_")

    dtypes = ("FP32", "FP16", "BF16", "INT8", "INT4", "INT2")
    cannot_run = ("SHAMPOO", "SHAMPOO_V2", "MADGRAD", "EXACT_ROWWISE_WEIGHTED_ADAGRAD")
    members = {
        "optimizer": [kind for kind in EmbOptimType if kind.name not in cannot_run],
        "dtype": [enum[name] for enum in (DataType, SparseType) for name in dtypes],
        "pooling_mode": [*PoolingType, *PoolingMode],
        "forward_precision": list(CommType),
    }
    cases = {
        column: [
            (text, ours(m))
            for m in listed
            for text in (m.name, m.value, str(m), repr(m), f"{type(m).__name__}.{m.name}")
        ]
        for column, listed in members.items()
    }
    for kind, member in optimizers.items():
        texts = (kind, kind.__name__, f"{kind.__module__}.{kind.__name__}")
        cases["optimizer"] += [(text, ours(member)) for text in texts]
    for name in ("float", "half", "bfloat16", "int8", "qint8", "quint8", "quint4x2", "quint2x4"):
        dtype = getattr(torch, name)
        cases["dtype"] += [(text, ours(dtype_to_data_type(dtype))) for text in (dtype, name)]
    for column, pairs in cases.items():
        with (tmp_path / "list.csv").open("w") as file:
            csv.writer(file).writerows([("rows", "dim", column), *((9, 8, t) for t, _ in pairs)])
        as_import(tmp_path / "list.csv", "-o", tmp_path / "d")
        found = [table[column.removesuffix("_mode")] for table in tables(tmp_path / "d")]
        assert found == [name for _, name in pairs]


FEATURES = [  # name, tags, domain
    ("item", ["categorical", "item"], {"name": "item_history", "max": 999}),
    ("history", ["categorical", "list", "sequence"], {"name": "item_history", "max": 999}),
    ("genres", ["categorical", "list"], {"name": "genres", "max": 20}),
    ("rating", ["categorical", "target"], {"name": "rating", "max": 5}),
    ("age", ["continuous"], None),
]


def write_json_schema(folder):
    extra = [{"is_list": False, "embedding_sizes": {"dimension": 74.0}}]
    features = [
        {"name": name, "type": "INT", "annotation": {"tag": tags, "extraMetadata": extra}}
        | ({"intDomain": domain | {"max": str(domain["max"])}} if domain else {})
        for name, tags, domain in FEATURES
    ]
    (folder / ".merlin").mkdir()
    (folder / ".merlin/schema.json").write_text(json.dumps({"feature": features}))


def write_text_schema(folder):
    sizes = b"\n\x0fembedding_sizes\x12\x1a*\x18\n\x16\n\tdimension\x12\t\x11" + struct.pack(
        "<d", 74
    )
    value = "".join(
        chr(b) if chr(b).isascii() and chr(b).isalpha() else f"\\{b:03o}" for b in sizes
    )
    with (folder / "schema.pbtxt").open("w") as file:
        for name, tags, domain in FEATURES:
            print(f'feature {{\n  name: "{name}"  # a comment\n  type: INT', file=file)
            if domain:
                print(
                    f'  int_domain {{ name: "{domain["name"]}" max: {domain["max"]} }}', file=file
                )
            print("  annotation {", *(f'tag: "{tag}"' for tag in tags), file=file)
            print(f'    extra_metadata {{ value: "{value}" }}\n  }}\n}}', file=file)


@pytest.mark.parametrize("write_schema", [write_json_schema, write_text_schema])
def test_merlins_folder_gives_its_tables(tmp_path, write_schema):
    ids = {"item": [5, 900, 7], "history": [[1, 2], [], [3]], "genres": [[4], None, [0, 20]]}
    table = pa.table(ids | {"rating": [1, 2, 3], "age": [30, 40, 50]})
    (tmp_path / "categories").mkdir()
    pq.write_table(pa.table({"item": ["x"]}), tmp_path / "categories/unique.item.parquet")
    pq.write_table(table[:2], tmp_path / "part_2.parquet", row_group_size=1)
    pq.write_table(table[2:], tmp_path / "part_10.parquet")
    pq.write_metadata(table.schema, tmp_path / "_metadata")
    write_schema(tmp_path)
    folder = tmp_path / "d"
    import_parquet(tmp_path, folder)
    assert bags(folder) == ids | {"item": [[5], [900], [7]], "genres": [[4], [], [0, 20]]}
    task = json.loads(subprocess.check_output(["as-select", folder / "all.txt"]))
    assert [(t["name"], t["rows"], t["dim"], t.get("pooling")) for t in task["tables"]] == [
        ("item_history", 1000, 76, "none"),
        ("genres", 21, 76, None),
    ]
    assert [feature["name"] for feature in task["tables"][0]["features"]] == ["item", "history"]


def test_every_encoding_of_ids_gives_the_same_bags(tmp_path):
    lists = [[1, 20], [], [3], []]
    columns = {
        "list": pa.array(lists, pa.list_(pa.uint8())),
        "large, with gaps": pa.array([[1, None, 20], None, [3], []], pa.large_list(pa.int64())),
        "texts": [["1", "20"], [], ["3"], None],
        "encoded": pa.array(["1\x0320", "", "3", None]).dictionary_encode(),
        "weights": ["1:0.5\x0320:1e-2", "", "3:1", None],
        "map": pa.array(
            [[(i, 0.5) for i in ids] for ids in lists], pa.map_(pa.int64(), pa.float32())
        ),
        "steps": ["1;20", None, "3", ""],
        "nested": [[[1], [20]], [], [[], [3]], None],
    }
    others = {
        "label": [0, 1, 0, 1],
        "price": pa.array([0.5] * 4).cast(pa.float16()),
        "vector": ["0.5\x031"] * 4,
        "time": [9] * 4,
    }
    pairs = pa.array([[1, 2], [3, 4], [5, 6], [7, 8]], pa.list_(pa.int32(), 2))
    pq.write_table(pa.table(columns | others | {"pairs": pairs}), tmp_path / "part-0.parquet")
    import_parquet(tmp_path, tmp_path / "d")
    expected = {name.replace(",", " "): lists for name in columns} | {"pairs": pairs.to_pylist()}
    assert bags(tmp_path / "d") == expected
    found = tables(tmp_path / "d")
    assert [t["name"] for t in found if t.get("weighted")] == ["weights", "map"]
    assert [t["name"] for t in found if t.get("pooling") == "none"] == ["steps", "nested"]


def test_other_values_get_a_vocabulary_and_the_options_are_as_imports(tmp_path):
    odd = ["a,b", 'a"b', "[a]", "a\nb", "a\0b", "a%2Cb", "a|a,b", "a"]
    columns = {"name": odd, "tags": [[text] for text in odd], "rows": [2**40 + i for i in range(8)]}
    path, folder = tmp_path / "log.parquet", tmp_path / "d"
    pq.write_table(pa.table(columns | {"gaps": [1.0, float("nan"), None, 6.0] * 2}), path)
    import_parquet(path, folder)
    found = [(t["row"] - 1, t["pooling_factor"], t["mapping"]["rule"]) for t in tables(folder)]
    assert found == [(7, 9 / 8, "vocabulary"), (8, 1, "vocabulary"), (8, 1, "vocabulary")]
    import_parquet(
        [path],
        folder,
        columns=["GAPS", "rows"],
        num_embeddings_per_feature=[9, 16],
        dim=8,
        force=True,
    )
    assert bags(folder) == {"gaps": [[1], [], [], [6]] * 2, "rows": [[i] for i in range(8)]}
    (tmp_path / "list.csv").write_text("name,rows,dim\ntags_emb,50,4\nrows,4,12\n")
    with pytest.raises(ValueError, match="holds another trace"):
        import_parquet(path, folder, table_configs=tmp_path / "list.csv")
    import_parquet(path, folder, table_configs=tmp_path / "list.csv", force=True)
    found = [(t["name"], t["row"], t["dim"], t["mapping"]["rule"]) for t in tables(folder)]
    assert found == [("tags", 50, 4, "hash"), ("rows", 4, 12, "row")]


def test_a_failure_names_its_file_and_writes_nothing(tmp_path):
    folder, last = tmp_path / "d", tmp_path / "1.parquet"
    pq.write_table(pa.table({"a": [1, 2]}), tmp_path / "0.parquet")
    pq.write_table(pa.table({"a": [3, -4]}), last)
    with pytest.raises(ValueError, match=r"1\.parquet: row 1: id -4 of a cannot be a row number"):
        import_parquet(tmp_path, folder)
    with pytest.raises(ValueError, match="has no column 'b'; its columns are a"):
        import_parquet(tmp_path, folder, columns="b")
    last.write_bytes(last.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"1\.parquet: .*[Pp]arquet"):
        import_parquet(tmp_path, folder)
    assert not folder.exists()


def test_the_command_needs_no_pytorch(tmp_path):
    pq.write_table(pa.table({"a": [[1, 2]]}), tmp_path / "log.parquet")
    script = "import sys; sys.modules['torch'] = None\n"
    script += "from autoshard_torch.parquet.command import main; main()"
    arguments = ["--num_embeddings", "7", "--force", "-o", tmp_path / "d", tmp_path / "log.parquet"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    assert [(table["row"], table["pooling_factor"]) for table in tables(tmp_path / "d")] == [(7, 2)]
    wrong = subprocess.run(
        ["as-import-parquet", *arguments, "--dim=0"], capture_output=True, text=True
    )
    assert wrong.returncode == 2 and "as-import-parquet: --dim is 0" in wrong.stderr
