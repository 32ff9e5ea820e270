"""A bar for long work, on stderr if that is a terminal."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TimeElapsedColumn

Item = TypeVar("Item")


@contextmanager
def progress(doing: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields the function that counts what is done."""
    console = Console(stderr=True)
    open_ended = (doing, BarColumn(), TimeElapsedColumn())
    with Progress(
        *(Progress.get_default_columns() if total else open_ended),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as shown:
        task = shown.add_task(doing, total=total)
        yield lambda count: shown.advance(task, count)


async def with_progress(items: AsyncIterable[Item], doing: str, total: int) -> AsyncIterator[Item]:
    with progress(doing, total) as advance:
        async for item in items:
            yield item
            advance(1)
