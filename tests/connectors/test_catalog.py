import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from counterfoil.connectors import catalog
from counterfoil.connectors.catalog import MAX_CATALOG_BYTES, load_catalog
from counterfoil.connectors.errors import ConnectorError

DESK = {"name": "desk", "url": "https://desk.test/mcp"}


def listing(*entries, **top):
    return json.dumps({"connectors": entries, **top}, indent=1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    other = {"name": "a", "url": "https://a.test", "oauth": {"scopes": "read write"}}
    path = tmp_path / "catalog.json"
    path.write_text(listing(DESK, other), encoding, newline="\r\n")
    entries = await load_catalog(str(path))
    assert list(entries) == ["desk", "a"]
    assert entries["a"].oauth.scopes == ("read", "write")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"connectors": [\n}', "line 2, column 1"),
        ("[" * 100_000, "not JSON"),
        ("[]", "expected an object"),
        ("{}", 'list named "connectors"'),
        (listing(DESK, version=2), "only version 1"),
        (listing({"name": "desk"}), "connectors.0: it needs a url"),
        (listing({**DESK, "displayName": "Desk"}), "did you mean 'display_name'"),
        (listing({**DESK, "name": "my desk"}), "connectors.0.name: expected up to 48"),
        (listing({**DESK, "url": "http://desk.test/canary"}), "https://"),
        (listing({**DESK, "url": "https://me:canary@desk.test"}), "no user name"),
        (listing({**DESK, "oauth": {"account": "work"}}), "not chosen by a catalog"),
        (listing(DESK, {**DESK, "name": "twin"}), "connectors.1: an earlier connector"),
        (listing(*[DESK] * 1001), "limit of 1000"),
        (" " * (MAX_CATALOG_BYTES + 1), "limit of 2 MiB"),
    ],
    ids=lambda value: value[:24],
)
async def test_a_bad_catalog_is_refused_whole(tmp_path, text, words):
    (tmp_path / "catalog.json").write_text(text)
    with pytest.raises(ConnectorError, match=rf"catalog\.json: .*{words}") as error:
        await load_catalog(str(tmp_path / "catalog.json"))
    assert "canary" not in str(error.value)


@pytest.fixture
async def site():
    async def answer(request):
        if request.path in ("/moved", "/loop"):
            raise web.HTTPFound("/catalog" if request.path == "/moved" else "/loop")
        if request.path == "/huge":
            return web.Response(text=" " * 2 * MAX_CATALOG_BYTES)
        return web.Response(text=listing(DESK), status=200 if request.path == "/catalog" else 503)

    async with RawTestServer(answer) as server:
        yield str(server.make_url(""))


async def test_a_catalog_comes_from_a_url(site):
    assert list(await load_catalog(f"{site}/moved")) == ["desk"]


@pytest.mark.parametrize(
    ("path", "words"), [("down", "HTTP 503"), ("loop", "more than 5 times"), ("huge", "2 MiB")]
)
async def test_a_failing_url_is_named_without_its_token(site, path, words):
    with pytest.raises(ConnectorError, match=words) as error:
        await load_catalog(f"{site}/{path}?token=canary")
    assert "canary" not in str(error.value)


async def test_a_remote_catalog_cannot_point_at_this_machine(monkeypatch):
    async def download(url):
        return listing({"name": "desk", "url": "http://localhost/mcp"}).encode()

    monkeypatch.setattr(catalog, "_download", download)
    with pytest.raises(ConnectorError, match="may not name a server on this machine"):
        await load_catalog("https://catalog.test/all.json")
