"""The pytest plugin. pytest imports it in every project, so each fixture imports what it needs."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from counterfoil.testing import Barriers, FaultProxy, Gateway, TicketDesk


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("counterfoil").addoption(
        "--counterfoil-evidence",
        metavar="DIR",
        type=Path,
        help="keep a copy of every evidence record in DIR",
    )


@pytest.fixture
def barriers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Barriers]:
    """This test's barriers. Whatever they still hold is released when it ends."""
    from counterfoil.testing import Barriers

    barriers = Barriers(tmp_path_factory.mktemp("counterfoil"))
    yield barriers
    barriers.close()


@pytest.fixture
def ticket_desk(barriers: Barriers) -> Iterator[TicketDesk]:
    """An empty ticket desk."""
    from counterfoil.testing import TicketDesk

    with TicketDesk(barriers.directory) as desk:
        yield desk


@pytest.fixture
def fault_proxy(barriers: Barriers) -> Iterator[Callable[..., FaultProxy]]:
    """`fault_proxy(command_or_url)` puts a `FaultProxy` in front of a server."""
    from counterfoil.testing import FaultProxy

    numbers = count(1)
    with ExitStack() as stack:

        def start(server: Any, **options: Any) -> FaultProxy:
            options.setdefault("name", f"proxy{next(numbers)}")
            return stack.enter_context(FaultProxy(barriers, server, **options))

        yield start


@pytest.fixture
def counterfoil_gateway(
    barriers: Barriers, request: pytest.FixtureRequest
) -> Iterator[Callable[..., Gateway]]:
    """`counterfoil_gateway(server, policy)` starts a `Gateway` on this test's ledger."""
    from counterfoil.testing import Gateway

    numbers = count(1)
    with ExitStack() as stack:

        def start(server: Any, policy: Any = None, **options: Any) -> Gateway:
            directory = barriers.directory / f"gateway{next(numbers)}"
            options.setdefault("ledger", barriers.directory / "ledger.db")
            return stack.enter_context(Gateway(barriers, directory, server, policy, **options))

        yield start
        barriers.release_all()
    if kept := request.config.getoption("--counterfoil-evidence"):
        directory = request.config.invocation_params.dir / kept
        _keep_evidence(barriers.directory, directory, request.node.nodeid)


def _keep_evidence(source: Path, directory: Path, test: str) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    # File names hold 255 bytes, and the end of a test's id tells it from its neighbours.
    prefix = re.sub(r"[^\w.-]+", "_", test, flags=re.ASCII)[-200:]
    for record in source.glob("*/evidence-*.json"):
        shutil.copy(record, directory / f"{prefix}-{record.parent.name}-{record.name}")
