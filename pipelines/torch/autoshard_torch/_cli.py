"""Option parsing and exiting, so that the package's commands behave like the C ones."""

from __future__ import annotations

import argparse
import atexit
import os
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any, NoReturn

VERSION = metadata.version("autoshard_torch")


def checked(
    convert: Callable[[str], Any], what: str, accepts: Callable[[Any], object]
) -> Callable[[str], Any]:
    """Returns an argparse type that converts a value and refuses it unless `accepts` holds."""

    def read(text: str) -> Any:
        try:
            if accepts(value := convert(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {what}")

    return read


COUNT = checked(int, "a whole number from 1 to 2^31-1", lambda n: 1 <= n < 2**31)
UNSIGNED = checked(int, "a whole number from 0 to 2^64-1", lambda n: 0 <= n < 2**64)


class Parser(argparse.ArgumentParser):
    """An ArgumentParser that never abbreviates names and reports wrong usage in one line.

    - and _ are interchangeable in names. `separator` is the one that the names are declared with.
    """

    def __init__(self, name: str, about: str, epilog: str | None = None, separator: str = "-"):
        super().__init__(name, description=about, epilog=epilog, allow_abbrev=False)
        self._separator = separator
        self.add_argument("--version", action="version", version=f"{name} (autoshard) {VERSION}")

    def add(
        self,
        names: str,
        kind: Any,
        about: str,
        default: object = None,
        group: argparse._MutuallyExclusiveGroup | None = None,
        metavar: str | None = None,
    ) -> None:
        """Adds an option. `kind` is an argparse type, the choices, or None for a flag."""
        about += "" if default is None else f" (default {default})"
        add = (group or self).add_argument
        if kind is None:
            add(*names.split(), action="store_true", help=about)
        elif callable(kind):
            metavar = metavar or ("TEXT" if kind is str else "N")
            add(*names.split(), type=kind, default=default, metavar=metavar, help=about)
        else:
            add(*names.split(), choices=kind, default=default, help=about)

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        end = arguments.index("--") if "--" in arguments else len(arguments)
        return self.parse_args([*map(self._normalize, arguments[:end]), *arguments[end:]])

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")

    def _normalize(self, word: str) -> str:
        if not word.startswith("--"):
            return word
        name, equals, value = word[2:].partition("=")
        return (
            f"--{name.replace('-', self._separator).replace('_', self._separator)}{equals}{value}"
        )


def discard_stdout() -> None:
    """Call this after a failed write, so that the flush at exit does not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def exit_rank(status: int = 0) -> NoReturn:
    """Runs the exit handlers and exits, skipping the interpreter's finalization.

    Gloo's threads outlive destroy_process_group while anything refers to the group, as PyTorch's
    own default arguments do. They need the interpreter in order to release a collective's tensors,
    and a thread that tries this during finalization aborts the process.
    """
    atexit._run_exitfuncs()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os._exit(status)
