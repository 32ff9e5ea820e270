"""The fault matrix: every scenario under every setup, against one gateway."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Literal

import msgspec

from counterfoil.testing.journal import KitError
from counterfoil.testing.scenarios import Scenario
from counterfoil.testing.trial import Rig, Setup, Statement


class Row(msgspec.Struct, frozen=True, kw_only=True):
    """One trial's result. `counterfoil audit --json` prints these."""

    setup: str
    scenario: str
    verdict: Literal["ok", "duplicate", "untrue", "not run"]
    tickets: int = 0
    duplicates: int = 0
    creates_arrived: int = 0
    told: list[Statement] = []
    truthful: bool = True
    error: str | None = None
    """Why the scenario could not be played to its end."""


def run_audit(rig: Rig, setups: Iterable[Setup], scenarios: Iterable[Scenario]) -> Iterator[Row]:
    """A failure in the first trial is raised: it means that the command itself does not work."""
    for number, (setup, scenario) in enumerate(product(setups, scenarios)):
        try:
            report = scenario.run(rig, setup)
        except KitError as error:
            if number == 0:
                raise
            yield Row(setup=setup.name, scenario=scenario.name, verdict="not run", error=str(error))
            continue
        yield Row(
            setup=setup.name,
            scenario=scenario.name,
            verdict="duplicate" if report.duplicates else "ok" if report.truthful else "untrue",
            tickets=len(report.tickets),
            duplicates=report.duplicates,
            creates_arrived=len(report.arrivals),
            told=report.statements,
            truthful=report.truthful,
        )
