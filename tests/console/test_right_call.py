"""A decision applies to the call that the person is looking at, and the page tells the truth."""

import asyncio
import contextlib
import json
import signal
import sys

import pytest
from playwright.async_api import expect

from tests.support.console import (
    LOST,
    TO_APPROVE,
    damage,
    desk_gateway,
    held_after_commit,
    running_console,
    stopped_and_repeated,
    store,
)
from tests.support.gateway import operation_of, running_gateway
from tests.support.sdk import eventually
from tests.support.tracker_rig import Tracker

URGENT = "urgent__create_plain_ticket"


async def confirm(page, label):
    """Press the open call's button, then the dialog's."""
    await page.locator("#detail").get_by_role("button", name=label).click()
    await page.locator("#decision-confirm").click()
    await expect(page.locator("#decision")).to_be_hidden()


async def released(console):
    rows = (await console.get("api/operations")).json()["operations"]
    return [row["gist"] for row in rows if row["released"]]


async def test_no_way_of_moving_about_decides_on_another_call(page, ledger):
    await store(ledger, TO_APPROVE, ["delta", "gamma", "beta", "alpha"])
    press, arguments = page.keyboard.press, page.get_by_label("Arguments")
    rows, dialog, search = page.locator("#rows li"), page.locator("#decision"), "[name=text]"
    async with running_console(ledger) as console:
        await page.goto(console.address)
        await expect(arguments).to_contain_text("alpha")

        # The search is slow, and the person is quick.
        answer = asyncio.Event()

        async def slowly(route):
            await answer.wait()
            await route.continue_()

        await page.route(lambda url: "text=" in url, slowly)
        await page.fill(search, "beta")
        await press("Enter")
        await press("a")
        await expect(dialog).to_be_hidden()
        await expect(arguments).to_have_count(0)
        answer.set()
        await expect(arguments).to_contain_text("beta")
        await expect(page.locator(".row:focus")).to_contain_text("beta")
        await press("a")
        await expect(dialog).to_contain_text("beta")
        await press("Enter")
        await expect(rows).to_have_count(0)
        assert await released(console) == ['"title": "beta"']

        # Back leaves neither a dialog nor the focus on the call that is no longer open.
        await page.fill(search, "")
        await rows.filter(has_text="gamma").click()
        await rows.filter(has_text="delta").click()
        await expect(arguments).to_contain_text("delta")
        await press("a")
        await expect(dialog).to_contain_text("delta")
        await page.go_back()
        await expect(dialog).to_be_hidden()
        await expect(arguments).to_contain_text("gamma")
        await expect(page.locator(".row:focus", has_text="delta")).to_have_count(0)

        # A key that is pressed on another row opens that row, and decides nothing.
        await page.locator(".row", has_text="alpha").focus()
        await press("a")
        await expect(arguments).to_contain_text("alpha")
        await expect(dialog).to_be_hidden()

        # With another row ticked, the open call's own buttons are out of reach.
        await page.get_by_role("checkbox", name="delta").check()
        await expect(page.get_by_role("button", name="Approve", exact=True)).to_have_count(0)
        await press("a")
        await expect(dialog).to_contain_text("delta")
        await press("Enter")
        await expect(rows).to_have_count(2)
        assert await released(console) == ['"title": "beta"', '"title": "delta"']
        await page.unroute_all(behavior="ignoreErrors")


async def test_back_takes_the_search_away_while_the_cursor_is_in_it(page, ledger):
    await store(ledger, LOST, ["toner", "printer"])
    rows, search = page.locator("#rows li"), page.get_by_role("searchbox")
    async with running_console(ledger) as console:
        await page.goto(console.address)
        await page.get_by_role("link", name="Operations").click()
        await search.press_sequentially("toner")
        await expect(rows).to_have_count(1)
        await page.go_back()
        await expect(search).to_have_value("")
        await page.locator("#detail").click()
        await expect(rows).to_have_count(2)
        await expect(page.locator(".top [aria-current]")).to_have_text("Operations")
        assert "text=" not in page.url


async def test_what_the_page_says_comes_next_is_what_happens(page, desk, tmp_path, ledger):
    standing, toast = page.locator(".standing"), page.locator("#toast")
    dialog = page.locator("#decision")
    async with desk_gateway(desk, tmp_path, ledger) as gateway, running_console(ledger) as console:

        async def show(operation_id):
            await page.goto(f"{console.address}#op={operation_id}")
            await expect(page.locator(".facts dd").first).to_have_text(operation_id)

        # An approval links to its run. That run is stopped and released, and must ask again.
        await show(operation_of(await gateway.call(URGENT, {"title": "page"}))["id"])
        await confirm(page, "Approve")
        await expect(toast).to_contain_text("will run once")
        request = await held_after_commit(desk, gateway, URGENT, "page")
        await standing.get_by_role("link").click()
        await confirm(page, "Stop")
        run = operation_of(await gateway.reply(request))["id"]
        await expect(page.locator(".facts dd").first).to_have_text(run)
        await confirm(page, "Release")
        await expect(toast).to_contain_text("will need approval again")
        await expect(standing).to_contain_text("will need approval again")
        asked = operation_of(await gateway.call(URGENT, {"title": "page"}))
        assert (asked["outcome"], len(desk.tickets("page"))) == ("not_executed", 1)
        await expect(page.locator(".timeline").get_by_role("link")).to_have_text(asked["id"])

        # A wrong finding is corrected, and then it stops the repeat.
        plain = "desk__create_plain_ticket"
        await show(await stopped_and_repeated(desk, gateway, plain, "wrong"))
        for button, finding in (("Resolve", "It did not"), ("Correct", "It took effect")):
            await page.get_by_role("button", name=button).click()
            await dialog.get_by_text(finding).click()
            await dialog.get_by_label("How do you know?").fill(f"{finding}, I saw")
            await page.keyboard.press("Enter")
            await expect(dialog).to_be_hidden()
        await expect(page.locator(".step", has_text="A person resolved it")).to_contain_text(
            ["not executed · It did not, I saw", "executed · It took effect, I saw"]
        )
        assert operation_of(await gateway.call(plain, {"title": "wrong"}))["outcome"] == "executed"
        assert len(desk.tickets("wrong")) == 1

        # Arguments that cannot be shown are warned of, and Enter does not pass the warning.
        await show(operation_of(await gateway.call(URGENT, {"title": "x" * 1_200_000}))["id"])
        await expect(standing).not_to_contain_text("Read its arguments")
        await page.keyboard.press("a")
        await expect(dialog).to_contain_text("You cannot see what you approve")
        await page.keyboard.press("Enter")
        await expect(dialog).to_be_hidden()
        await expect(page.locator("#detail .pill")).to_have_text("To approve")


async def test_a_recipes_match_can_be_checked_and_corrected(page, tmp_path):
    tracker, config, call = Tracker(tmp_path), tmp_path / "mcp.json", {"title": "Toner"}
    config.write_text(json.dumps(tracker.config()))
    tracker.fault("create_issue", "silence", times=0)
    async with running_gateway(config, tracker.ledger) as gateway:
        gateway.send_call("create_issue", call)
        await eventually(lambda: "create_issue" in tracker.called())
        await gateway.kill()
    tracker.add("Toner")  # Someone else's, which the recipe cannot tell from ours.
    async with running_console(tracker.ledger) as console:
        await page.goto(console.address)
        await page.get_by_role("button", name="Look up").click()
        grounds = page.get_by_label("What the recipe went by")
        await expect(grounds).to_contain_text("list_issues: a new record matches the call")
        await expect(grounds).to_contain_text("issue 1 https://tracker.example/1")
        await page.get_by_role("button", name="Correct").click()
        await page.locator("#decision").get_by_text("It did not").click()
        await page.get_by_label("How do you know?").fill("Issue 1 is Bob's")
        await page.keyboard.press("Enter")
        await expect(page.locator("#toast")).to_contain_text("will run when it is next made")
    async with running_gateway(config, tracker.ledger) as gateway:
        await gateway.call("create_issue", call)
    assert tracker.titles() == ["Toner", "Toner"]


async def test_a_person_says_whether_a_changed_server_is_a_new_destination(page, tmp_path):
    tracker, config = Tracker(tmp_path), tmp_path / "mcp.json"
    config.write_text(json.dumps(tracker.config()))

    @contextlib.asynccontextmanager
    async def serving(database):
        env = {"DATABASE_URL": f"postgresql://{database}/issues"}
        async with running_gateway(config, tracker.ledger, env=env) as gateway:
            yield lambda key: gateway.call("create_issue", {"title": "Toner"}, key=key)

    async with serving("staging") as create:
        first = operation_of(await create("caller-key-17"))["id"]
    async with running_console(tracker.ledger) as console:
        await page.set_viewport_size({"width": 360, "height": 740})
        await page.goto(f"{console.address}#op={first}")
        async with serving("production") as create:
            await create("caller-key-17")
            assert len(tracker.titles()) == 1
            await expect(page.locator(".standing")).to_contain_text("the variable DATABASE_URL")
            await confirm(page, "New destination")
            await expect(page.locator(".timeline")).to_contain_text("leads to a new destination")
            second = operation_of(await create("caller-key-17"))["id"]
            assert len(tracker.titles()) == 2
        # The key has another digest at each destination now, and is found under all of them.
        async with serving("staging") as create:
            await create("other")
        found = (await console.get("api/operations?text=caller-key-17")).json()["operations"]
        assert [row["id"] for row in found] == [second, first]


async def test_a_request_for_approval_expires_with_no_gateway_running(page, ledger):
    (old,) = await store(ledger, TO_APPROVE, ["old"], age_s=25 * 3600)
    async with running_console(ledger) as console:
        await page.goto(console.address)
        await expect(page.locator(".standing")).to_contain_text("has expired")
        await expect(page.locator("#detail button")).to_contain_text(["Deny"])
        await expect(page.locator("#detail button")).to_have_count(1)
        asked = {"action": "approve", "seen": "not_executed"}
        refused = await console.post(f"api/operations/{old}/decisions", json=asked)
        assert (refused.status_code, "has expired" in refused.text) == (409, True)


async def test_the_person_who_asked_cannot_approve_where_the_policy_says_so(page, tmp_path):
    tracker, config = Tracker(tmp_path), tmp_path / "mcp.json"
    grant = {"allow": {"*": ["*"]}, "approve": {"*": ["*"]}, "self_approval": False}
    policy = {"access": {"principals": {"local": grant}}}
    config.write_text(json.dumps(tracker.config() | {"counterfoil": policy}))
    async with running_gateway(config, tracker.ledger, env={"LOGNAME": "on-call"}) as gateway:
        await gateway.call("create_issue", {"title": "Toner"})
    async with running_console(tracker.ledger) as console:
        await page.goto(console.address)
        await expect(page.locator(".standing")).to_contain_text("someone other than on-call")
        await page.locator("#detail").get_by_role("button", name="Approve").click()
        await page.locator("#decision-confirm").click()
        await expect(page.locator("#decision-error")).to_contain_text("needs someone else")
        assert await released(console) == []


async def test_a_damaged_record_is_named_and_the_rest_is_shown(page, ledger):
    damaged, _ = await store(ledger, LOST, ["damaged", "whole"])
    damage(ledger, damaged)
    async with running_console(ledger) as console:
        await page.goto(console.address)
        await expect(page.locator("#rows li")).to_contain_text(["whole"])
        await expect(page.locator("#unreadable")).to_contain_text(damaged)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
async def test_a_frozen_console_is_not_taken_for_a_quiet_one(page, ledger):
    await store(ledger, LOST, ["before"])
    async with running_console(ledger) as console:
        await page.goto(console.address)
        await expect(page.locator("#rows li")).to_have_count(1)
        console.process.send_signal(signal.SIGSTOP)
        try:
            await expect(page.locator("#trouble")).to_contain_text("out of date")
            await expect(page.locator("#live.lost")).to_be_visible()
        finally:
            console.process.send_signal(signal.SIGCONT)
        await store(ledger, TO_APPROVE, ["after"])
        await expect(page.locator("#rows li")).to_have_count(2)
        await expect(page.locator("#trouble")).to_be_hidden()
