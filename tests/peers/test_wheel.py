"""Tests the commands that pip installed. pipelines/package/check tests the wheel in full."""

import json
import re
import subprocess
import sysconfig
from pathlib import Path

import autoshard_torch

SCRIPTS = Path(sysconfig.get_path("scripts"))
NATIVE = Path(autoshard_torch.__file__).parent / "_native"
COMMANDS = [SCRIPTS / source.stem for source in Path(__file__).parents[2].glob("cmd/as-*.c")]


def test_the_binaries_take_only_the_c_runtime_from_the_host():
    listing = subprocess.check_output(["ldd", NATIVE / "lib/libautoshard.so", *COMMANDS], text=True)
    found = dict(re.findall(r"\t([\w+-]+)\.so\S* => (.+)", listing))
    bundled = {name for name, place in found.items() if "/lib/autoshard/" in place}
    assert "as_cjson" in bundled
    assert found.keys() - bundled <= {"libc", "libm", "libdl", "libpthread", "librt", "libgcc_s"}


def test_the_commands_find_the_sample_and_the_presets(tmp_path):
    def run(command, *options, text=""):
        line = [SCRIPTS / command, *options]
        return subprocess.check_output(line, input=text, text=True, cwd=tmp_path, env={})

    task = run("as-select", "test.txt").splitlines()[0]
    record = json.loads(run("as-plan", "--hardware=b200", "--steps=1000", text=task))
    assert (record["source"], record["predicted"]["preset"]) == ("sample", "b200")
