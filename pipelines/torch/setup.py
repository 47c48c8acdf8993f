"""Builds libautoshard.so from the source tree around this folder, and puts it in the wheel."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

HERE = Path(__file__).resolve().parent
TOP = HERE.parent.parent


def version() -> str:
    header = TOP / "lib/core/core.h"
    if not header.exists():
        raise SystemExit(f"there is no {header}; build this folder inside autoshard's source tree")
    return str(re.findall(r'#define AS_VERSION "(.*)"', header.read_text())[0])


class BuildWithLibrary(build_py):
    def run(self) -> None:
        super().run()
        build = os.environ.get("AS_BUILD", "build")
        subprocess.run(["make", "-C", str(TOP), "library", f"BUILD={build}"], check=True)
        packages = HERE if self.editable_mode else Path(self.build_lib)
        prefix = packages / "autoshard_torch/_native"
        shutil.copytree(TOP / build / "share/autoshard", prefix / "share/autoshard", dirs_exist_ok=True)
        (prefix / "lib").mkdir(exist_ok=True)
        shutil.copy(TOP / build / "lib/libautoshard.so", prefix / "lib")


class ForThisPlatform(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class ForAnyPython(bdist_wheel):
    """Tags the wheel for any Python 3, because ctypes loads the library."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    version=version(),
    cmdclass={"build_py": BuildWithLibrary, "bdist_wheel": ForAnyPython},
    distclass=ForThisPlatform,
)
