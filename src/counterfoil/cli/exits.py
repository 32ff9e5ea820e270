"""How a command ends: its exit codes, and expected failures shown without a traceback."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import click

from counterfoil.cli.inert import inert
from counterfoil.errors import CounterfoilError


class Exit(IntEnum):
    """Scripts rely on these, so they never change. click itself gives 2 for wrong usage."""

    FAILED = 1
    UNSETTLED = 3
    INTERRUPTED = 130


@contextmanager
def reporting_errors() -> Iterator[None]:
    """End the process with a message and its exit code on a failure that is no bug of ours."""
    try:
        yield
    except CounterfoilError as error:
        click.echo(f"Error: {inert(str(error), keep_lines=True)}", err=True)
        sys.exit(Exit.FAILED)
    except KeyboardInterrupt:
        sys.exit(Exit.INTERRUPTED)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(0)
