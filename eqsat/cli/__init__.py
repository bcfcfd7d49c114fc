"""The `eqsat` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import gc
import importlib
import os
import signal
import sys

import click

from eqsat.support import scratch
from eqsat.support.errors import EqsatError

COMMANDS = ("optimize", "compare", "explain", "show", "edit", "strip", "restore", "rules", "extract")


class _Commands(click.Group):
    """Each command is the function of its name in the module of its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(importlib.import_module(f"eqsat.cli.{cmd_name}"), cmd_name) if cmd_name in COMMANDS else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="eqsat")
def eqsat() -> None:
    """An equality-saturation optimizer for neural-network graphs."""


def _leave(number: int, frame: object) -> None:
    """Leaving by an exception ends the child processes. A closed terminal sends a second signal, which cuts in."""
    scratch.remove_all()
    sys.exit(128 + number)


def main() -> None:
    for number in scratch.ENDINGS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, _leave)
    # numpy's thread pool takes longer to start than our few products take to run.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # importing makes many objects and no garbage
    try:
        eqsat(prog_name="eqsat")
    except EqsatError as error:
        sys.exit(f"eqsat: {error}")
    except MemoryError:
        sys.exit("eqsat: out of memory")
    finally:
        gc.freeze()  # spares the collection at exit
