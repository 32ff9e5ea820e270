"""Times the console's views: `python -m tests.console.measure FILE`, on a `large_ledger`."""

import asyncio
import statistics
import sys
import time

from tests.support.console import running_console


async def timed(console, path):
    """Seconds to the first answer, and to a full page or the ledger's end, as the page asks."""
    began = time.perf_counter()
    page = (await console.get(path)).raise_for_status().json()
    first, rows = time.perf_counter() - began, len(page.get("operations", ()))
    while page.get("before") and rows < 50:
        page = (await console.get(f"{path}&before={page['before']}")).json()
        rows += len(page["operations"])
    return first, time.perf_counter() - began


async def main(ledger):
    async with running_console(ledger) as console:
        rows = (await console.get("api/operations?attention=any")).json()["operations"]
        searches = ["", "attention=any", "outcome=failed", "tool=close_invoice", "text=delivery"]
        searches += [f"text={rows[-1]['id'][:18]}", "tool=oldest_tool", 'text="order 17-a"']
        paths = ["summary", f"operations/{rows[-1]['id']}", "activity?window=24h"]
        for path in [*paths, "activity?window=7d", *(f"operations?{each}" for each in searches)]:
            runs = [await timed(console, f"api/{path}") for _ in range(5)]
            first, whole = (statistics.median(each) * 1000 for each in zip(*runs, strict=True))
            print(f"{first:6.0f} ms first {whole:6.0f} ms whole  {path}")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
