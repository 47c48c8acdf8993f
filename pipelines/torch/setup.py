"""Builds the library and the commands from the source tree around this folder, for the wheel.

Both find their files two levels above themselves, so the wheel installs two prefixes:

    autoshard_torch/_native   lib/libautoshard.so, and the licences of the bundled libraries
    the environment's own     bin/as-*, and share/man

Each also gets share/autoshard, and the bundled libraries in lib/autoshard.
"""

import functools
import os
import re
import shlex
import shutil
import subprocess
import warnings
from collections.abc import Iterable
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py
from setuptools.command.install_scripts import install_scripts

HERE = Path(__file__).resolve().parent
TOP = HERE.parent.parent
BUILD = os.environ.get("AS_BUILD", "build")
LINKED = TOP / BUILD / "wheel"
COMMANDS = sorted(source.stem for source in TOP.glob("cmd/as-*.c"))
ON_EVERY_HOST = re.compile(r"lib(c|m|dl|pthread|rt|gcc_s|stdc\+\+)\.")

Files = dict[str, bytes]  # by their paths under a prefix


def version() -> str:
    header = TOP / "lib/core/core.h"
    if not header.exists():
        raise SystemExit(f"there is no {header}; build this folder inside autoshard's source tree")
    return str(re.findall(r'#define AS_VERSION "(.*)"', header.read_text())[0])


def output_of(*command: str | Path) -> str:
    """What the command prints. That is nothing if it is not installed."""
    if not shutil.which(command[0]):
        return ""
    return subprocess.run(command, capture_output=True, text=True).stdout


@functools.cache
def bundled_libraries() -> dict[str, Path]:
    """Runs make, and returns the libraries that its products need to start, by soname."""
    subprocess.run(["make", "-C", TOP, "wheel-files", f"BUILD={BUILD}"], check=True)
    programs = [LINKED / name for name in ("libautoshard.so", *COMMANDS)]
    listing = subprocess.check_output(["ldd", *programs], text=True)
    if missing := re.search(r"(\S+) => not found", listing):
        raise SystemExit(f"cannot bundle {missing[1]}; add its folder to LD_LIBRARY_PATH")
    found = re.findall(r"\t(lib\S+) => (.+) \(0x", listing)
    return {name: Path(path).resolve() for name, path in found if not ON_EVERY_HOST.match(name)}


def private_name(soname: str) -> str:
    """A process loads each soname once, so a bundled copy must not answer to the host's name.

    The new name is as long as the old one, and can replace it in place in an ELF file.
    """
    return "as_" + soname.removeprefix("lib")


@functools.cache
def read_binary(path: Path) -> bytes:
    sonames = bundled_libraries()
    data = path.read_bytes()
    for soname in sonames:
        data = data.replace(f"\0{soname}\0".encode(), f"\0{private_name(soname)}\0".encode())
    return data


def runtime_files() -> Files:
    libraries = bundled_libraries().items()
    files = {f"lib/autoshard/{private_name(name)}": read_binary(path) for name, path in libraries}
    for path in (*TOP.glob("data/sample/*"), *TOP.glob("data/hardware/*.json")):
        files[f"share/autoshard/{path.parent.name}/{path.name}"] = path.read_bytes()
    return files


def find_licences(libraries: Iterable[Path]) -> Iterable[tuple[Path, str, list[Path]]]:
    """Each library with its package's name and version, and its licence files, from dpkg or rpm."""
    owners = output_of("dpkg-query", "--search", *(f"*/{path.name}" for path in libraries))
    debs = {Path(path).resolve(): deb for deb, path in re.findall(r"(?m)^(\S+): (/.+)", owners)}
    for library in libraries:
        if deb := debs.get(library):
            package = output_of("dpkg-query", "-Wf", "${source:Package} ${source:Version}", deb)
            texts = [Path("/usr/share/doc", deb.partition(":")[0], "copyright")]
            notice = texts[0].read_text(errors="replace") if texts[0].exists() else ""
            texts += map(Path, re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice))
        else:
            package = output_of("rpm", "-qf", "--qf", "%{SOURCERPM}", library)
            texts = list(map(Path, output_of("rpm", "-qf", "--licensefiles", library).split("\n")))
        yield library, package, [text for text in texts if text.is_file()]


def licence_files() -> Files:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    linked_in = Path(output_of(*compiler, "-print-file-name=libarchive.so").strip()).resolve()
    files = {}
    for library, package, texts in find_licences({linked_in, *bundled_libraries().values()}):
        if not texts:
            warnings.warn(f"found no licence of {library}; add it to a shared wheel", stacklevel=1)
            continue
        folder = f"share/licenses/{library.name}"
        files[f"{folder}/SOURCE"] = f"Built from the distribution's package {package}\n".encode()
        files |= {f"{folder}/{text.name}": text.read_bytes() for text in texts}
    return files


def write(prefix: Path, files: Files, mode: int = 0o644) -> None:
    for name, data in files.items():
        path = prefix / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(mode)


class BuildWithLibrary(build_py):
    def run(self) -> None:
        super().run()
        library = {"lib/libautoshard.so": read_binary(LINKED / "libautoshard.so")}
        prefix = (HERE if self.editable_mode else Path(self.build_lib)) / "autoshard_torch/_native"
        shutil.rmtree(prefix, ignore_errors=True)
        write(prefix, library | runtime_files() | licence_files())


class InstallCommands(install_scripts):
    """Also installs the commands' data, because an editable build does not run install_data."""

    def run(self) -> None:
        super().run()
        install = self.get_finalized_command("install")
        commands = {name: read_binary(LINKED / name) for name in COMMANDS}
        pages = {f"share/man/man{p.suffix[1:]}/{p.name}": p.read_bytes() for p in TOP.glob("man/*")}
        write(Path(str(install.install_scripts)), commands, 0o755)
        write(Path(str(install.install_data)), runtime_files() | pages)


class WithNativeFiles(Distribution):
    def has_ext_modules(self) -> bool:
        return True

    def has_scripts(self) -> bool:
        return True


class ForAnyPython(bdist_wheel):
    """Tags the wheel for any Python 3, since ctypes loads the library, and for the oldest glibc."""

    def get_tag(self) -> tuple[str, str, str]:
        platform = super().get_tag()[2]
        own = (LINKED / name for name in ("libautoshard.so", *COMMANDS))
        binaries = map(read_binary, (*own, *bundled_libraries().values()))
        minors = [int(n) for data in binaries for n in re.findall(rb"\0GLIBC_2\.(\d+)", data)]
        if minors and platform.startswith("linux_"):
            platform = f"manylinux_2_{max(17, *minors)}_{platform.removeprefix('linux_')}"
        return "py3", "none", platform


setup(
    version=version(),
    cmdclass={
        "build_py": BuildWithLibrary,
        "install_scripts": InstallCommands,
        "bdist_wheel": ForAnyPython,
    },
    scripts=[],  # InstallCommands adds them, since setuptools takes only text files here
    distclass=WithNativeFiles,
)
