import pytest
from playwright.async_api import async_playwright, expect

from tests.support.programs import chromium

expect.set_options(timeout=30_000)


@pytest.fixture
async def page():
    path, errors = chromium(), []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path)
        page = await browser.new_page(viewport={"width": 1300, "height": 900})
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Policy" in line.text and errors.append(line.text))
        yield page
        await browser.close()
    assert errors == []


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.db"
