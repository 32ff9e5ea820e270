from tests.clients.checks import EveryClient
from tests.clients.programs import GeminiCli


class TestGeminiCli(EveryClient):
    program = GeminiCli()
