"""The page in Chromium, beside a real gateway. Effects are counted at the desk."""

import re

from playwright.async_api import expect

from tests.console.large_ledger import fill
from tests.support.console import (
    desk_gateway,
    held_after_commit,
    running_console,
    stopped_and_repeated,
)
from tests.support.gateway import operation_of

WIDEST = """Math.max(
    ...[...document.querySelectorAll("html, #detail, #activity")].map((pane) => pane.scrollWidth)
)"""


async def test_a_person_settles_each_kind_of_operation_by_keyboard(page, desk, tmp_path):
    ledger, press = tmp_path / "ledger.db", page.keyboard.press
    rows, status = page.locator("#rows li"), page.locator("#detail header .pill")

    async def confirm(key):
        await press(key)
        await press("Enter")
        await expect(page.locator("#decision")).to_be_hidden()

    async def open_the_only_row(pill):
        await expect(rows.locator(".pill")).to_have_text([pill])
        await press("j")
        await expect(status).to_have_text(pill)

    async with desk_gateway(desk, tmp_path, ledger) as gateway, running_console(ledger) as console:
        await page.goto(console.address)
        await expect(page.get_by_text("Nothing needs attention.")).to_be_visible()

        plain = "desk__create_plain_ticket"
        await stopped_and_repeated(desk, gateway, plain, "released")
        await open_the_only_row("Held")
        await expect(page).to_have_title("(1) counterfoil")
        await expect(page.locator(".step.caller", has_text="Stopped waiting")).to_be_visible()
        await expect(page.locator(".step.worker", has_text="cancellation")).to_be_visible()
        await confirm("e")
        await gateway.call(plain, {"title": "released"})
        assert len(desk.tickets("released")) == 2

        await press("r")
        await press("Space")
        await press("Enter")
        await expect(page.locator("#decision")).to_be_visible()  # It has no reason yet.
        await page.keyboard.type("Both tickets are there")
        await press("Enter")
        resolved = page.locator(".step.destination.executed")
        await expect(resolved).to_contain_text("Both tickets are there · by on-call")
        await expect(rows).to_have_count(0)

        for key, tickets in (("d", 0), ("a", 1)):
            await gateway.call("urgent__create_plain_ticket", {"title": key})
            await expect(rows.locator(".gist")).to_have_text([f'"title": "{key}"'])
            await open_the_only_row("To approve")
            await confirm(key)
            await expect(rows).to_have_count(0)
            again = await gateway.call("urgent__create_plain_ticket", {"title": key})
            assert len(desk.tickets(key)) == tickets
            if not tickets:
                path = f"api/operations/{operation_of(again)['id']}/decisions"
                await console.post(path, json={"action": "deny", "seen": "not_executed"})

        request = await held_after_commit(desk, gateway, plain, "stopped")
        await press("2")
        await press("/")
        await page.keyboard.type("stopped")
        await expect(rows).to_have_count(1)
        await press("Enter")
        await open_the_only_row("Running")
        await confirm("s")
        assert operation_of(await gateway.reply(request))["outcome"] == "unconfirmed"
        await expect(status).to_have_text("Unconfirmed")

        await held_after_commit(desk, gateway, "desk__create_ticket", "crashed")
        await gateway.kill()
        await press("1")
        await rows.filter(has_text="crashed").click()
        await expect(page.get_by_text("The process that held the call ended")).to_be_visible()
        await page.get_by_role("button", name="Look up").click()
        await expect(status).to_have_text("Executed")
        await expect(page.get_by_label("What the lookup returned")).to_contain_text("crashed")
    await expect(page.locator("#trouble")).to_contain_text("cannot be reached")


async def test_text_stays_text_and_every_view_fits_a_phone(page, desk, tmp_path):
    ledger, markup = tmp_path / "ledger.db", '<img src=x onerror="document.title=1">'
    await fill(ledger, 1200)
    async with desk_gateway(desk, tmp_path, ledger) as gateway, running_console(ledger) as console:
        await gateway.call(f"desk__{markup}", {"title": f"{markup}\u202e", "id": 2**63 + 1})
        await page.goto(f"{console.address}#view=operations")
        await expect(page.locator("h1")).to_have_text(markup)
        arguments = page.get_by_label("Arguments")
        await expect(arguments).to_contain_text(str(2**63 + 1))
        await expect(arguments).to_contain_text(re.compile(r"<img src=x.*\\u\{?202e"))
        await expect(page.locator("main img")).to_have_count(0)

        await page.get_by_role("button", name="Show older").click()
        await expect(page.locator("#rows li")).to_have_count(100)
        await page.get_by_label("Tool", exact=True).fill("oldest_tool")
        await expect(page.locator("#rows li")).to_have_count(1)

        await page.set_viewport_size({"width": 360, "height": 700})
        assert await page.evaluate(WIDEST) <= 360
        await page.get_by_role("link", name="Back to the list").click()
        await expect(page.locator("#rows li")).to_be_visible()
        assert "tool=oldest_tool" in page.url
        assert await page.evaluate(WIDEST) <= 360
        await page.get_by_role("link", name="Activity").click()
        await expect(page.locator("#covered")).to_have_text("40 operations in the last 24 hours")
        await expect(page.get_by_role("row").filter(has_text=markup)).to_contain_text("1 ")
        assert await page.evaluate(WIDEST) <= 360
