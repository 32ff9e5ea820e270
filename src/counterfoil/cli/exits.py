"""How a command ends: its exit codes, and expected failures shown without a traceback."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import click

from counterfoil.cli.inert import inert
from counterfoil.errors import CounterfoilError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        _discard_output()
        sys.exit(0)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        _discard_output()
        click.echo(f"Error: {error.strerror}, so what was written is incomplete.", err=True)
        sys.exit(Exit.FAILED)


def _discard_output() -> None:
    """Python would try to flush it again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
