"""After an outage: filtering, selecting and settling many calls in the browser."""

import time
from datetime import datetime

from playwright.async_api import expect

from tests.support.console import (
    LOST,
    TO_APPROVE,
    crashed_under,
    desk_gateway,
    running_console,
    store,
)

PHONE = {"width": 360, "height": 740}
WIDEST = """Math.max(
    ...[...document.querySelectorAll("html, #listing, dialog")].map((pane) => pane.scrollWidth)
)"""


def titles(word, number):
    return [f"{word} {each}" for each in range(number)]


async def test_every_loaded_row_stays_fresh(page, ledger):
    ids = await store(ledger, TO_APPROVE, titles("call", 260))
    rows = page.locator("#rows li")

    async def deny_elsewhere(operation_id):
        asked = {"action": "deny", "seen": "not_executed"}
        await console.post(f"api/operations/{operation_id}/decisions", json=asked)

    async def show_all(view):
        await page.goto(f"{console.address}#view={view}")
        for loaded in range(50, 260, 50):
            await expect(rows).to_have_count(loaded)
            await page.get_by_role("button", name="Show older").click()
        await expect(rows).to_have_count(260)

    async with running_console(ledger) as console:
        await show_all("operations")
        await deny_elsewhere(ids[0])
        await expect(rows.last.locator(".pill")).to_have_text("Not executed")
        await store(ledger, TO_APPROVE, ["new"])
        await expect(rows).to_have_count(261)
        await show_all("attention")
        await deny_elsewhere(ids[1])
        await expect(rows).to_have_count(259)
        await expect(rows.last).to_contain_text('"call 2"')


async def test_sixty_calls_are_filtered_and_resolved_at_once_on_a_phone(page, ledger):
    await store(ledger, LOST, ["last week"], age_s=6 * 86400, principal="ann")
    outage = await store(ledger, LOST, titles("outage", 60), age_s=7200, principal="ann")
    await store(ledger, TO_APPROVE, ["to approve"], age_s=7200, principal="ann")
    await store(ledger, LOST, ["bob's"], age_s=7200, principal="bob")
    await store(ledger, LOST, ["mail"], age_s=7200, principal="ann", server="mail")
    await store(ledger, LOST, ["close"], age_s=7200, principal="ann", tool="close")
    await store(ledger, LOST, ["just now"], principal="ann")
    rows, dialog = page.locator("#rows li"), page.locator("#decision")
    await page.set_viewport_size(PHONE)
    async with running_console(ledger) as console:
        await page.goto(console.address)
        await page.get_by_label("Time").select_option("Last hour")
        await expect(rows).to_contain_text(["just now"])
        await expect(rows).to_have_count(1)
        await page.get_by_label("Time").select_option("between")
        for label, hours in (("From", 3), ("To", 1)):
            moment = datetime.fromtimestamp(time.time() - hours * 3600)
            await page.get_by_label(label, exact=True).fill(f"{moment:%Y-%m-%dT%H:%M}")
        for label, name in (("Server", "desk"), ("Tool", "create"), ("Principal", "ann")):
            await page.get_by_label(label, exact=True).fill(name)
        await expect(rows.first).to_contain_text("to approve")
        await page.get_by_label("Select all").click()
        await expect(page.locator("#selected")).to_have_text("61 selected")
        await page.get_by_role("button", name="Resolve 60").click()
        await expect(dialog).to_contain_text("It does not apply to 1 more")
        assert await page.evaluate(WIDEST) <= PHONE["width"]

        # While the dialog is open, someone else settles one of them, and another call joins them.
        finding = {"action": "resolve", "seen": "unconfirmed", "outcome": "executed", "why": "Seen"}
        await console.post(f"api/operations/{outage[0]}/decisions", json=finding)
        await store(ledger, LOST, ["unseen"], age_s=7200, principal="ann")
        await dialog.get_by_text("It did not").click()
        await dialog.get_by_label("How do you know?").fill("The desk was down")
        await dialog.get_by_label("Type 60 to confirm").fill("6")
        await page.keyboard.press("Enter")
        await expect(dialog.locator("input:invalid")).to_have_count(1)
        await dialog.get_by_label("Type 60 to confirm").fill("60")
        await page.keyboard.press("Enter")
        await expect(dialog).to_contain_text("Done for 59 of 60.")
        await expect(dialog).to_contain_text(f"{outage[0]} has changed")
        await dialog.get_by_role("button", name="Close").click()
        await expect(rows).to_contain_text(["unseen", "to approve"])
        await expect(rows).to_have_count(2)
        summary = (await console.get("api/summary")).json()
        assert summary["reasons"] == {"unconfirmed": 6, "approval": 1}
        assert (await console.get(f"api/operations/{outage[0]}")).json()["outcome"] == "executed"


async def test_the_calls_that_a_crash_left_are_looked_up_at_once(page, desk, tmp_path, ledger):
    async with desk_gateway(desk, tmp_path, ledger) as gateway:
        await crashed_under(desk, gateway, "desk__create_ticket", titles("crash", 10))
    desk.barriers.release_all()
    async with running_console(ledger) as console:
        await page.goto(console.address)
        await expect(page.locator("#rows li")).to_have_count(10)
        await page.get_by_label("Select all").click()
        await page.get_by_role("button", name="Look up 10").click()
        await page.keyboard.press("Enter")
        await expect(page.locator("#toast")).to_have_text("Done for 10 of 10. Now 10 executed.")
        await expect(page.get_by_text("Nothing needs attention.")).to_be_visible()
    assert [len(desk.arrivals(title)) for title in titles("crash", 10)] == [1] * 10
