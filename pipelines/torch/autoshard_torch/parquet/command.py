"""as-import-parquet."""

from __future__ import annotations

import logging
import re
import subprocess
import sys

from autoshard_torch._cli import Parser
from autoshard_torch.parquet.importer import UsageError, find_as_import, import_parquet

NAME = "as-import-parquet"
NOT_FOR_PARQUET = (
    "--bins-batch-size",
    "--no-header",
    "--delimiter",
    "--data",
    "--help",
    "--version",
)
OWN_HELP = {
    "--columns": "the categorical columns (default: those in --table-configs or the Merlin schema, "
    "or else all that hold integers or text, except labels and times)",
    "--row-ids": "the columns whose values are already row numbers, or all, or none (default: "
    "those that hold integers, unless these are negative or huge and have no stated size)",
    "--value-separator": "character between the values in one string, or none (default: those of "
    "TorchEasyRec, and |)",
}


def _make_parser() -> Parser:
    """Takes the options from as-import's help, so that the two commands cannot drift apart."""
    parser = Parser(NAME, "Make a data folder from Parquet files.", f"The manual: man {NAME}")
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a file, or a folder of them")
    text = subprocess.check_output([find_as_import(), "--help"], text=True)
    entries = re.findall(
        r"(?m)^  (?:(-\w),|   ) (--\S+) (\S*) +(.*)", re.sub(r"\n {7,}", " ", text)
    )
    for letter, name, placeholder, about in entries:
        if name not in NOT_FOR_PARQUET:
            about = OWN_HELP.get(name, about).replace("%", "%%")
            parser.add(f"{letter} {name}", str if placeholder else None, about, metavar=placeholder)
    return parser


def main() -> None:
    logging.basicConfig(format=f"{NAME}: %(message)s", level=logging.INFO)
    try:
        options = vars(_make_parser().read(sys.argv[1:]))
        import_parquet(**{name: value for name, value in options.items() if value is not False})
    except KeyboardInterrupt:
        sys.exit(130)
    except (ValueError, OSError, ImportError) as error:
        print(f"{NAME}: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
