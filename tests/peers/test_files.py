"""Our readers against the files that PyTorch writes, and our files against safetensors' reader."""

import json
import subprocess
import zipfile
import zlib

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file
from torch.utils.serialization import config


def run_import(path, *options):
    command = ["as-import", path, "--out-dir", path.parent / "out", "--force", *options]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def imported(path, *options):
    result = run_import(path, *options)
    assert result.returncode == 0, result.stderr
    return load_file(path.parent / "out" / "trace.safetensors")


def meta_trace():
    torch.manual_seed(0)
    lengths = torch.randint(4, (3, 5000))
    offsets = torch.cat([torch.zeros(1, dtype=torch.int64), lengths.flatten().cumsum(0)])
    return torch.randint(2**32 - 1, (int(offsets[-1]),)), offsets, lengths


def per_table(indices, offsets, lengths):
    starts = offsets[:: lengths.shape[1]]
    return (
        list(indices.split(starts.diff().tolist())),
        [torch.cat([torch.zeros(1, dtype=torch.int64), row.cumsum(0)]) for row in lengths],
    )


FORMS = {
    "tuple": lambda i, o, n: (i, o, n),
    "list": lambda i, o, n: [i, o.int(), n.int()],
    "strided": lambda i, o, n: (torch.stack([i, i], 1)[:, 1], o, n.t().contiguous().t()),
    "autoshard": lambda *t: dict(zip(("lS_indices", "lS_offsets"), per_table(*t), strict=True)),
    "neuroshard": lambda *t: {
        key: [x.clone() for x in tensors]
        for key, tensors in zip(("indices", "offsets"), per_table(*t), strict=True)
    },
}


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_every_id_is_imported(tmp_path, form, zipped, protocol):
    path = tmp_path / "痕跡 1.pt"
    trace = meta_trace()
    torch.save(
        FORMS[form](*trace), path, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped
    )
    ours = imported(path)
    for table, (ids, offsets) in enumerate(zip(*per_table(*trace), strict=True)):
        np.testing.assert_array_equal(ours[f"ids.{table}"], ids)
        np.testing.assert_array_equal(ours[f"offsets.{table}"], offsets)


def test_checksums_are_as_documented(tmp_path):
    torch.save(meta_trace(), tmp_path / "t.pt")
    tensors = imported(tmp_path / "t.pt")
    metadata = safe_open(tmp_path / "out" / "trace.safetensors", "np").metadata()
    for name, tensor in tensors.items():
        data, digits = tensor.tobytes(), metadata[f"crc32:{name}"]
        size = -(-len(data) // (len(digits) // 8))
        blocks = (data[at : at + size] for at in range(0, len(data), size))
        assert "".join(f"{zlib.crc32(block):08x}" for block in blocks) == digits


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "uint32", "uint64"])
def test_ids_may_have_any_integer_type(tmp_path, dtype, zipped):
    ids = np.array([9, 0, min(np.iinfo(dtype).max, 2**32 - 2), 5], dtype)
    parts = (ids, np.array([0, 1, 3], dtype), np.array([[1, 2]], dtype))
    indices, offsets, lengths = map(torch.from_numpy, parts)
    trace = (indices[1:], offsets, lengths)
    torch.save(trace, tmp_path / "t.pt", _use_new_zipfile_serialization=zipped)
    assert imported(tmp_path / "t.pt")["ids.0"].tolist() == ids[1:].tolist()


def test_a_trace_may_lack_checksums(tmp_path):
    with config.patch({"save.compute_crc32": False}):
        torch.save(meta_trace(), tmp_path / "t.pt")
    assert {member.CRC for member in zipfile.ZipFile(tmp_path / "t.pt").infolist()} == {0}
    np.testing.assert_array_equal(
        imported(tmp_path / "t.pt")["ids.2"], per_table(*meta_trace())[0][2]
    )


def changed(tensor, position, value):
    tensor = tensor.clone()
    tensor.view(-1)[position] = value
    return tensor


class RunsCodeWhenUnpickled:
    def __reduce__(self):
        return print, ("executed",)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda i, o, n: (changed(i, 5, -1), o, n), "table 0: id -1 at position 5 is negative"),
        (lambda i, o, n: (changed(i, 5, 2**40), o, n), "--max-rows folds ids"),
        (lambda i, o, n: (i, o, changed(n, 5002, 9)), "table 1: sample 2: lengths says 9 ids"),
        (lambda i, o, n: (i, changed(o, 9, 0), n), "table 0: sample 8: the offsets fall"),
        (lambda i, o, n: (i[:-1], o, n), "table 2: its offsets end at"),
        (lambda i, o, n: (changed(i, 5, -1).short(), o, n), "is negative"),
        (lambda i, o, n: (i, o[:-1], n), "but lengths calls for 15001"),
        (lambda i, o, n: (i.float(), o, n), "it must hold integers"),
        (lambda i, o, n: {"weights": i}, "this is not a trace"),
        (lambda i, o, n: (i, o, RunsCodeWhenUnpickled()), "print, which is refused"),
    ],
)
def test_a_wrong_trace_is_refused(tmp_path, corrupt, message):
    torch.save(corrupt(*meta_trace()), tmp_path / "t.pt")
    result = run_import(tmp_path / "t.pt")
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def documented_hash(value):
    """The hash of a categorical value, as autoshard-folder(5) specifies it."""
    x = 0xCBF29CE484222325
    for byte in value.encode():
        x = (x ^ byte) * 0x100000001B3 % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def test_the_stored_rule_maps_a_logs_values_to_the_traces_rows(tmp_path):
    columns = [[f"ü{i % 7}" for i in range(100)], [f"v{i}" for i in range(100)]]
    lines = ["few,many", *map(",".join, zip(*columns, strict=True))]
    (tmp_path / "log.csv").write_text("\n".join(lines), encoding="utf-8")
    trace = imported(tmp_path / "log.csv", "--columns", "few,many", "--max-rows", "20")
    listing = json.loads((tmp_path / "out" / "table_configs.json").read_text())
    few, many = (table["mapping"] for table in listing["tables"])
    known = load_file(tmp_path / "out" / listing["log"]["vocabulary"])[few["tensor"]].tolist()
    assert trace["ids.0"].tolist() == [known.index(documented_hash(v)) for v in columns[0]]
    assert trace["ids.1"].tolist() == [documented_hash(v) % many["modulus"] for v in columns[1]]
