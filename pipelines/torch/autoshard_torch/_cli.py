"""What the package's commands share, so that they behave as the C ones do."""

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
    """A reader of an option's value."""

    def read(text: str) -> Any:
        try:
            if accepts(value := convert(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not {what}")

    return read


COUNT = checked(int, "a whole number from 1 to 2^31-1", lambda n: 1 <= n < 2**31)
WHOLE = checked(int, "a whole number from 0 to 2^64-1", lambda n: 0 <= n < 2**64)


class Parser(argparse.ArgumentParser):
    """Names are never abbreviated, - and _ are alike in them, and wrong usage gets one line.

    `joiner` is the one of the two that the names are declared with.
    """

    def __init__(self, name: str, about: str, epilog: str | None = None, joiner: str = "-"):
        super().__init__(name, description=about, epilog=epilog, allow_abbrev=False)
        self._joiner = joiner
        self.add_argument("--version", action="version", version=f"{name} (autoshard) {VERSION}")

    def add(
        self,
        names: str,
        kind: Any,
        about: str,
        default: object = None,
        to: Any = None,
        word: str | None = None,
    ) -> None:
        """`kind` is a reader, the choices, or None for a flag. `word` stands for the value."""
        about += "" if default is None else f" (default {default})"
        add = (to or self).add_argument
        if kind is None:
            add(*names.split(), action="store_true", help=about)
        elif callable(kind):
            metavar = word or ("TEXT" if kind is str else "N")
            add(*names.split(), type=kind, default=default, metavar=metavar, help=about)
        else:
            add(*names.split(), choices=kind, default=default, help=about)

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        end = arguments.index("--") if "--" in arguments else len(arguments)
        return self.parse_args([*map(self._respell, arguments[:end]), *arguments[end:]])

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")

    def _respell(self, word: str) -> str:
        if not word.startswith("--"):
            return word
        name, equals, value = word[2:].partition("=")
        return f"--{name.replace('-', self._joiner).replace('_', self._joiner)}{equals}{value}"


def abandon_output() -> None:
    """After a write has failed, so that the flush at exit does not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def end_rank(status: int = 0) -> NoReturn:
    """Exits after the exit handlers, but before Python takes itself apart.

    Gloo's threads outlive destroy_process_group while anything refers to the group, as PyTorch's
    own default arguments do. They need the interpreter to let go of a collective's tensors, and
    one that gets to it only as Python ends aborts the process.
    """
    atexit._run_exitfuncs()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os._exit(status)
