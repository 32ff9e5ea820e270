from tests.clients.checks import PROXY, EveryClient, variables_for_a_url
from tests.clients.programs import GeminiCli


class TestGeminiCli(EveryClient):
    program = GeminiCli()

    async def test_a_wrapped_url_gets_the_users_certificates_and_proxy(self, rig):
        file = rig.directory / "authority.pem"
        file.touch()

        given = await variables_for_a_url(rig, SSL_CERT_FILE=str(file), HTTPS_PROXY=PROXY)

        assert (given["SSL_CERT_FILE"], given["HTTPS_PROXY"]) == (str(file), PROXY)
        assert given["SSL_CERT_DIR"] == ""
