"""Company networks: proxies, private authorities, cookies and compression, all on loopback."""

import asyncio
import datetime
import gzip
import json
import os
import ssl
import sys
from contextlib import AsyncExitStack

import brotli
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

from counterfoil.connectors.catalog import load_catalog
from counterfoil.credentials.transport import oauth_http_client
from counterfoil.gateway.http.keys import KeySet
from counterfoil.wire import network
from counterfoil.wire.http import HttpClient, HttpError, single_request

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

KEY = ec.generate_private_key(ec.SECP256R1())
# A key set and a connector catalog cannot share a document, so the path chooses.
PAGES = {
    "/keys": {"keys": [ECAlgorithm.to_jwk(KEY.public_key(), as_dict=True) | {"kid": "one"}]},
    "/catalog": {"connectors": []},
}
PACKERS = {"br": brotli.compress, "zstd": zstd.compress, "gzip": gzip.compress}


@pytest.fixture(autouse=True)
def _plain_network(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in network.AUTHORITY_VARIABLES:
            monkeypatch.delenv(name)


class Site:
    """A server with a private authority's certificate, and a proxy that leads only to it."""

    def __init__(self, directory):
        self.requests, self.tunnels, self.encoding = [], [], None
        name = x509.Name.from_rfc4514_string("CN=desk.invalid")
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        hosts = x509.SubjectAlternativeName([*map(x509.DNSName, ("desk.invalid", "localhost"))])
        builder = x509.CertificateBuilder(name, name, KEY.public_key(), 1, now - day, now + day)
        certificate = builder.add_extension(hosts, critical=False).sign(KEY, hashes.SHA256())
        pem, self.authority = serialization.Encoding.PEM, directory / "authority.pem"
        self.authority.write_bytes(certificate.public_bytes(pem))
        key = KEY.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        (directory / "key.pem").write_bytes(key)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(self.authority, directory / "key.pem")

    async def answer(self, request):
        self.requests.append(request.headers)
        body = json.dumps(PAGES.get(request.path, "hello")).encode()
        headers = {"Set-Cookie": "AWSALB=a/b+c=="}
        if self.encoding:
            body, headers["Content-Encoding"] = PACKERS[self.encoding](body), self.encoding
        return web.Response(body=body, headers=headers)

    async def tunnel(self, reader, writer):
        """Speaks SOCKS5 or HTTP's CONNECT."""
        if await reader.readexactly(1) == b"\x05":
            await reader.read(100)
            writer.write(b"\x05\x00")
            self.tunnels.append(await reader.read(100))
            writer.write(b"\x05\x00\x00\x01" + bytes(6))
        else:
            self.tunnels.append(await reader.readuntil(b"\r\n\r\n"))
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.tls_port)
        await asyncio.gather(
            pump(reader, far_writer), pump(far_reader, writer), return_exceptions=True
        )


async def pump(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
    finally:
        writer.close()


@pytest.fixture
async def site(tmp_path):
    site = Site(tmp_path)
    async with AsyncExitStack() as stack:
        plain = await stack.enter_async_context(RawTestServer(site.answer))
        secure = RawTestServer(site.answer)
        await secure.start_server(ssl=site.tls)
        stack.push_async_callback(secure.close)
        proxy = await asyncio.start_server(site.tunnel, "127.0.0.1", 0)
        stack.callback(proxy.close)
        site.port, site.tls_port = plain.port, secure.port
        site.proxy = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        yield site


async def get(url):
    async with single_request("GET", url, {}) as response:
        return json.loads(await response.read())


@pytest.mark.parametrize(
    ("variables", "url", "proxy"),
    [
        ({"ALL_PROXY": "http://p:1"}, "https://desk.invalid", "http://p:1"),
        ({"all_proxy": "socks5h://p"}, "http://desk.invalid", "socks5h://p:1080"),
        ({"ALL_PROXY": "p:1", "https_proxy": "me:pw@q:2"}, "https://a.invalid", "http://me:pw@q:2"),
        ({"HTTPS_PROXY": "p:1"}, "http://desk.invalid", None),
        ({"ALL_PROXY": "p:1"}, "http://localhost:8000", None),
        ({"ALL_PROXY": "p:1", "NO_PROXY": "*"}, "http://desk.invalid", None),
        ({"ALL_PROXY": "p:1", "no_proxy": "a, .invalid"}, "http://desk.invalid:81", None),
        ({"ALL_PROXY": "p:1", "NO_PROXY": "a,192.0.2.0/24"}, "http://192.0.2.7", None),
        ({"ALL_PROXY": "p:1", "NO_PROXY": "2001:db8::/32"}, "http://[2001:db8::1]", None),
        ({"ALL_PROXY": "p:1", "NO_PROXY": "192.0.2.0/30"}, "http://192.0.2.7", "http://p:1"),
    ],
)
def test_the_proxy_is_chosen_as_curl_chooses_it(monkeypatch, variables, url, proxy):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert network.proxy_for(url) == proxy


@pytest.mark.parametrize(("prefix", "encoding"), [("me:pw@", "br"), ("socks5h://", "zstd")])
async def test_every_kind_of_request_takes_the_proxy_and_trusts_the_authority(
    site, monkeypatch, prefix, encoding
):
    monkeypatch.setenv("ALL_PROXY", prefix + site.proxy)
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(site.authority))
    site.encoding, origin = encoding, "https://desk.invalid"

    assert await get(origin) == "hello"
    assert await load_catalog(f"{origin}/catalog") == {}
    assert await KeySet(f"{origin}/keys", 60).find("one", "ES256") is not None
    async with oauth_http_client() as client:
        assert (await client.post(origin, data={"a": "b"})).json() == "hello"

    assert [b"desk.invalid" in opening for opening in site.tunnels] == [True] * 4
    assert (b"Basic bWU6cHc=" in site.tunnels[0]) == (prefix == "me:pw@")
    assert site.requests[0]["Accept-Encoding"] == "identity"


@pytest.mark.parametrize("proxy", ["ftp://me:pw1@{}", "me:pw1@{}x", "socks5h://{}", "me:pw1@{}"])
async def test_a_proxy_that_cannot_be_used_is_named_and_nothing_is_sent(monkeypatch, proxy):
    async with await asyncio.start_server(print, "127.0.0.1", 0) as closed:
        address = f"127.0.0.1:{closed.sockets[0].getsockname()[1]}"
    monkeypatch.setenv("ALL_PROXY", proxy.format(address))
    with pytest.raises(HttpError, match="proxy that the environment names") as caught:
        await get("http://desk.invalid")
    assert (caught.value.sent, "pw1" in str(caught.value)) == (False, False)


@pytest.mark.parametrize("variable", network.AUTHORITY_VARIABLES)
async def test_a_private_authority_is_trusted_only_when_named(site, monkeypatch, variable, caplog):
    url = f"https://localhost:{site.tls_port}"
    monkeypatch.setenv(variable, f"{site.authority}.gone")
    with pytest.raises(HttpError, match=r"not trusted.*NODE_EXTRA_CA_CERTS"):
        await get(url)
    assert "authority.pem.gone cannot be read" in caplog.text
    monkeypatch.setenv(variable, str(site.authority))
    assert await get(url) == "hello"


async def test_a_cookie_goes_back_unchanged_to_an_ip_address(site):
    client = HttpClient(url := f"http://127.0.0.1:{site.port}/mcp")
    for _ in range(2):
        with await client.send("POST", url, {}, b"{}") as response:
            await response.finish()
    await client.close()
    assert [each.get("Cookie") for each in site.requests] == [None, "AWSALB=a/b+c=="]
