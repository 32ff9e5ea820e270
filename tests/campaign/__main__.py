"""Kill real gateways under load, and count what that did at the ticket desk."""

import argparse
import asyncio
import json
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.campaign.report import run_campaign
from tests.support.postgres import PostgresServer
from tests.support.programs import postgres_directory


def main():
    parser = argparse.ArgumentParser("python -m tests.campaign", description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--ledger", choices=["sqlite", "postgres"], default="sqlite")
    parser.add_argument("--seed", type=int, default=1, help="fixes the choices, not the timing")
    parser.add_argument("--seconds", type=float, help="stop killing after this long")
    parser.add_argument("--unprotected", action="store_true", help="the control: it should fail")
    options = parser.parse_args()
    directory = Path(tempfile.mkdtemp(prefix="counterfoil-campaign-"))
    with ExitStack() as stack:
        location = str(directory / "ledger.db")
        if options.ledger == "postgres":
            location = stack.enter_context(PostgresServer(postgres_directory())).new_database()
        run = run_campaign(
            directory,
            location,
            options.kills,
            options.seed,
            seconds=options.seconds,
            protected=not options.unprotected,
        )
        report = asyncio.run(run)
    print(json.dumps(report, indent=2))
    if any(report["faults"].values()):
        sys.exit(f"Faults were found. The desk, and a SQLite ledger, are kept in {directory}.")
    shutil.rmtree(directory)


main()
