"""Takes the console's pictures from real calls: `python -m tests.console.screenshots DIRECTORY`."""

import asyncio
import sys
import tempfile
from pathlib import Path

from playwright.async_api import async_playwright

from counterfoil.testing import TicketDesk
from tests.support.console import (
    desk_gateway,
    held_after_commit,
    running_console,
    stopped_and_repeated,
)
from tests.support.programs import chromium

KEYED, PLAIN = "desk__create_ticket", "desk__create_plain_ticket"


async def make_calls(desk, gateway):
    for number in range(12):
        await gateway.call(KEYED, {"title": f"Renew the badge of visitor {number}"})
    await gateway.call(KEYED, {})
    for title in ("Order toner for floor 3", "VPN drops every hour"):
        gateway.cancel(await held_after_commit(desk, gateway, PLAIN, title))
    await gateway.call("urgent__create_plain_ticket", {"title": "Page the database on-call"})
    await stopped_and_repeated(desk, gateway, PLAIN, "Replace laptop battery")
    await gateway.call("urgent__create_plain_ticket", {"title": "Revoke a contractor's access"})
    desk.switch_lookup(on=False)
    await stopped_and_repeated(desk, gateway, KEYED, "Printer on fire")


async def take(address, target):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium())
        page = await browser.new_page()
        for name, width, scheme, view in [
            ("console", 1360, "light", "attention"),
            ("dark", 1360, "dark", "operations"),
            ("activity", 1360, "dark", "activity"),
            ("narrow-activity", 390, "light", "activity"),
            ("narrow", 390, "light", "attention"),
        ]:
            await page.set_viewport_size({"width": width, "height": 860})
            await page.emulate_media(color_scheme=scheme)
            await page.goto(f"{address}#view={view}")
            await page.wait_for_timeout(900)
            await page.screenshot(path=target / f"{name}.png")
        await page.locator("#rows li").first.click()
        await page.wait_for_timeout(500)
        await page.screenshot(path=target / "narrow-detail.png")
        await page.keyboard.press("r")
        await page.screenshot(path=target / "narrow-resolve.png")
        await page.keyboard.press("Escape")
        for name, width in (("narrow-many", 390), ("many", 1360)):
            await page.set_viewport_size({"width": width, "height": 860})
            await page.goto(f"{address}#view=attention&last=between")
            await page.reload()
            await page.get_by_label("Select all").click()
            await page.get_by_role("button", name="Resolve 4").wait_for()
            await page.screenshot(path=target / f"{name}.png")
            await page.keyboard.press("r")
            await page.screenshot(path=target / f"{name}-resolve.png")


async def main(target):
    with tempfile.TemporaryDirectory() as name, TicketDesk(Path(name) / "desk") as desk:
        desk.serve()
        ledger = Path(name) / "ledger.db"
        async with desk_gateway(desk, Path(name), ledger) as gateway:
            await make_calls(desk, gateway)
            async with running_console(ledger) as console:
                await take(console.address, target)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
