"""The `eqsat` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import os
import signal
import sys

import click

from eqsat.cli.extract import extract
from eqsat.cli.optimize import optimize
from eqsat.cli.rules import rules
from eqsat.errors import EqsatError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="eqsat")
def eqsat() -> None:
    """An equality-saturation optimizer for neural-network graphs."""


for command in (optimize, extract, rules):
    eqsat.add_command(command)


def main() -> None:
    # Leaving by an exception lets scratch files be removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    # numpy's thread pool takes longer to start than our few products take to run.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        eqsat(prog_name="eqsat")
    except EqsatError as error:
        sys.exit(f"eqsat: {error}")
    except MemoryError:
        sys.exit("eqsat: out of memory")
